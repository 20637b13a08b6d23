"""Builds and runs the image with buildah in a chroot, which needs no engine and no registry."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.deploy.programs import attempt, run
from tests.shared import ROOT

BASE = "localhost/debian-minimal"
_MINUTE = 60


class Buildah:
    """Keeps all of its images and containers in `folder`."""

    def __init__(self, folder):
        self._folder = folder
        self.command = ["buildah", "--storage-driver=vfs"]
        self.command += [f"--root={folder}/storage", f"--runroot={folder}/state"]

    def __call__(self, *arguments, timeout=10 * _MINUTE):
        return run(*self.command, *arguments, timeout=timeout).strip()

    def make_base(self):
        container = self("from", "scratch")
        root = self("mount", container)
        run("debootstrap", "--variant=minbase", "bookworm", root, timeout=10 * _MINUTE)
        self("config", "--env=PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
        self("commit", "--rm", container, BASE)

    def build(self, device):
        image = f"localhost/jagtree:{device}"
        self(
            "bud",
            "--isolation=chroot",
            "--format=docker",  # OCI images have no health check
            "--pull-never",
            f"--build-arg=BASE={BASE}",
            f"--build-arg=DEVICE={device}",
            *self._pip_settings(),
            f"--file={ROOT}/deploy/Dockerfile",
            f"--tag={image}",
            ROOT,
            timeout=30 * _MINUTE,
        )
        return image

    def _pip_settings(self):
        """The PIP_* variables as the build's pip.conf, with the files that they name mounted."""
        lines, mounts = ["[global]"], []
        for name, value in os.environ.items():
            if name.startswith("PIP_"):
                words = value.split()
                for at, word in enumerate(words):
                    if word.startswith("/") and Path(word).exists():
                        words[at] = f"/run/host{word}"
                        mounts.append(f"--volume={word}:{words[at]}:ro")
                lines.append(f"{name[4:].lower().replace('_', '-')} = {' '.join(words)}")
        (self._folder / "pip.conf").write_text("\n".join(lines) + "\n")
        return [f"--secret=id=pip,src={self._folder}/pip.conf", *dict.fromkeys(mounts)]


class Container:
    """Runs commands as the image's user, with the image's variables, on this machine's network."""

    def __init__(self, buildah, image):
        self._buildah, self.name = buildah, buildah("from", "--pull-never", image)
        self.root = Path(buildah("mount", self.name))
        self.config = json.loads(buildah("inspect", "--type=image", image))["Docker"]["config"]
        self.options = []

    def _command(self, *command, **variables):
        options = [*self.options, *(f"--env={name}={value}" for name, value in variables.items())]
        start = [*self._buildah.command, "run", "--isolation=chroot"]
        return [*start, *options, self.name, "--", *command]

    def attempt(self, *command, **variables):
        return attempt(*self._command(*command, **variables), timeout=5 * _MINUTE)

    def run(self, *command, **variables):
        return run(*self._command(*command, **variables), timeout=5 * _MINUTE)

    @contextmanager
    def serving(self, **variables):
        """The image's own command, moved to loopback. Leaving sends SIGTERM, as an engine does."""
        loopback = {"JAGTREE_LISTEN": "127.0.0.1:0", "JAGTREE_METRICS": "127.0.0.1:0"}
        command = ["sh", "-c", 'echo $$; exec "$@"', "sh"]
        command += self.config["Entrypoint"] + self.config["Cmd"]
        with (
            tempfile.TemporaryFile("a+") as log,
            subprocess.Popen(
                self._command(*command, **loopback | variables),
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            ) as process,
        ):
            server = Served(int(process.stdout.readline()))
            try:
                server.wait_until_ready(process.stdout, log)
                yield server
            finally:
                with suppress(ProcessLookupError):
                    os.kill(server.pid, signal.SIGTERM)
                server.printed += process.stdout.read()
                server.exit_status = process.wait()


class Served:
    def __init__(self, pid):
        self.pid, self.printed, self.address, self.exit_status = pid, "", None, None

    def wait_until_ready(self, output, log):
        for line in output:
            self.printed += line
            if line.startswith("ready:"):
                self.address = dict(fact.split("=", 1) for fact in line.split()[1:])["listen"]
                return
        log.seek(0)
        raise AssertionError(f"the server did not start:\n{log.read()}")
