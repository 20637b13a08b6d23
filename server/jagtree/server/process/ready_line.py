"""The one line that a server prints on standard output, for programs that start it."""


def write(listen: str, metrics: str, device: str) -> None:
    print(f"ready: metrics={metrics} device={device} listen={listen}", flush=True)


def parse(line: str) -> dict[str, str]:
    """The line's fields, or none if it is some other line. Only `listen` may hold spaces."""
    word, *fields = line.rstrip("\n").split(" ", 3)
    return dict(field.split("=", 1) for field in fields) if word == "ready:" else {}
