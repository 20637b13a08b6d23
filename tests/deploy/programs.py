"""Runs outside programs. One that is missing fails the test, and never skips it."""

import re
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager

import pytest

from tests.shared import ROOT

DEPLOY = ROOT / "deploy"


def _found(program, *arguments):
    if shutil.which(program) is None:
        pytest.fail(f"{program} is not on PATH; docs/deploy.md says how to install it")
    return [program, *map(str, arguments)]


def attempt(*command, timeout=120, **options):
    return subprocess.run(
        _found(*command), capture_output=True, text=True, timeout=timeout, **options
    )


def run(*command, **options):
    """The output of a command that must succeed."""
    done = attempt(*command, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done.stdout


@contextmanager
def running(*command):
    """Yields `wait(condition)`, which gives up, with the program's log, if the program ends."""
    with tempfile.TemporaryFile("a+") as log:
        process = subprocess.Popen(_found(*command), stdout=log, stderr=log)

        def wait(condition, seconds=60):
            deadline = time.monotonic() + seconds
            while process.poll() is None and time.monotonic() < deadline:
                try:
                    if result := condition():
                        return result
                except OSError:  # not listening yet
                    pass
                time.sleep(0.2)
            log.seek(0)
            pytest.fail(f"gave up waiting for {command[0]}:\n{log.read()[-4000:]}")

        try:
            yield wait
        finally:
            process.kill()
            process.wait()


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as page:
        return page.read().decode()


def documented(words):
    """The one block of shell commands in docs/deploy.md that has these words."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "deploy.md").read_text(), re.DOTALL)
    [block] = [each for each in blocks if words in each]
    return block


def shell(script, **options):
    return run("bash", "-euo", "pipefail", "-c", script, **options)
