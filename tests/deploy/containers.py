"""What a container would run, read from the deployment files and tried without an engine."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from unittest import mock

import typer

from jagtree.cli.app import make_app
from tests.deploy.programs import DEPLOY, run

_FOR_STATUS = {"JAGTREE_TLS_CA", "JAGTREE_TLS_SERVER_NAME"}


def instructions(keyword):
    """The text of each of the Dockerfile's instructions of one kind."""
    joined = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")
    return re.findall(rf"^{keyword} (.*)$", joined, re.MULTILINE)


def image_variables(device="cpu"):
    words = shlex.split(" ".join(instructions("ENV")).replace("$DEVICE", device))
    return dict(word.split("=", 1) for word in words if word.startswith("JAGTREE_"))


def health_check():
    [text] = instructions("HEALTHCHECK")
    return json.loads(text.partition(" CMD ")[2])


def installed(command):
    """With its program taken from this virtual environment."""
    return [str(Path(sys.executable).with_name(command[0])), *command[1:]]


def compose_services(*files):
    """As Compose itself reads them, with every profile on."""
    flags = [f"--file={DEPLOY / name}" for name in files]
    config = run("docker-compose", *flags, "--profile=*", "config", "--format=json")
    return json.loads(config)["services"]


def serve_options(arguments, variables):
    """What `jagtree ARGUMENTS` would be given. Fails on a flag, value or variable it won't take."""
    name, *flags = arguments
    command = typer.main.get_command(make_app()).commands[name]
    with mock.patch.dict(os.environ, variables):
        context = command.make_context(name, flags)
    read = {f"{context.auto_envvar_prefix}_{option.name.upper()}" for option in command.params}
    unread = {name for name in variables if name.startswith("JAGTREE_")} - read - _FOR_STATUS
    assert not unread, f"the server would ignore {unread}"
    return context.params


class Uncontained:
    """A compose service on this machine, with a folder for each of its named volumes."""

    def __init__(self, service, folder):
        self._mounts = {
            mount["target"]: folder / mount["source"]  # a bind's source is absolute, and wins
            for mount in service["volumes"]
        }
        variables = image_variables() | service["environment"]
        self.variables = {name: self._here(value) for name, value in variables.items()}
        words = service["entrypoint"] or ["jagtree", *service["command"]]
        self.command = installed([self._here(word) for word in words])

    def _here(self, word):
        for target, source in self._mounts.items():
            if Path(word).is_relative_to(target):
                return str(source / Path(word).relative_to(target))
        assert not word.startswith("/"), f"{word} is in none of the service's volumes"
        return word

    def run(self, *more):
        return run(*self.command, *more, env=os.environ | self.variables)
