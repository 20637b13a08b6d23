"""A server in a child process, for demos, examples and tests."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping

from jagtree.core.errors import UnavailableError
from jagtree.server.process import ready_line


class LocalServer:
    """Starts `jagtree serve` on free loopback ports, and returns once it is ready.

    `flags` go to that command and override defaults. `JAGTREE_*` variables are not inherited.
    """

    def __init__(
        self, *flags: str | os.PathLike[str], env: Mapping[str, str] | None = None
    ) -> None:
        command = [sys.executable, "-m", "jagtree.cli", "serve"]
        command += ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", *map(str, flags)]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("JAGTREE_")}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=inherited | dict(env or {}),
        )
        try:
            assert self.process.stdout is not None
            if not (fields := ready_line.parse(self.process.stdout.readline())):
                self.process.wait(10)
                raise UnavailableError(f"the server did not start:\n{self.log}")
        except BaseException:
            self.stop()
            raise
        self.address, self.metrics_address = fields["listen"], fields["metrics"]
        self.device = fields["device"]

    @property
    def log(self) -> str:
        """All that the server has logged so far."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.communicate(timeout=30)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.communicate()

    def __enter__(self) -> "LocalServer":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()
        self._log.close()
