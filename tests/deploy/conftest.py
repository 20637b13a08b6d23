from pathlib import Path

import pytest

from jagtree.server.local import LocalServer
from tests.deploy.containers import Uncontained, compose_services


class Stack:
    """The jagtree services of compose.yaml, by their own commands and variables, on loopback."""

    def __init__(self, folder):
        self._folder, self._services = folder, compose_services("compose.yaml")
        self.service("prepare").run()

        # The CPU image has neither, so the server must do all of this without them.
        (absent := folder / "absent").mkdir()
        for library in ("torch", "triton"):
            (absent / f"{library}.py").write_text("raise ImportError('not in the CPU image')")

        jagtree = self.service("jagtree")
        _, _serve, *flags = jagtree.command
        self.trees = Path(jagtree.variables["JAGTREE_TREES"])
        self.token_file = Path(jagtree.variables["JAGTREE_TOKEN_FILE"])
        self.token = self.token_file.read_text().strip()
        self.server = LocalServer(*flags, env=jagtree.variables | {"PYTHONPATH": str(absent)})

    def service(self, name):
        return Uncontained(self._services[name], self._folder)

    def send_traffic(self, seconds):
        traffic = self.service("traffic")
        traffic.command[traffic.command.index("jagtree:50051")] = self.server.address
        traffic.run("--seconds", seconds)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("volumes"))
    with stack.server:
        yield stack
        assert "Traceback" not in stack.server.log
