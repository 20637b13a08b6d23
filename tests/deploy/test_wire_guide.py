"""Runs the commands of docs/wire.md, and compares what they print with the page."""

import os
import re

import pytest

from tests.deploy.programs import attempt, run
from tests.shared import ROOT

pytestmark = pytest.mark.external

PAGE = (ROOT / "docs" / "wire.md").read_text()
[HELPERS] = re.findall(r"```bash\n(.*?)```", PAGE, re.DOTALL)
# After its prompt, a command goes on over the lines that are indented by two spaces.
EXAMPLES = [
    re.fullmatch(r"\$ (.*\n(?:  .*\n)*)((?s:.*))", block).groups()
    for block in re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL)
]


def as_printed(text):
    """Apart from layout: the page is more compact than grpcurl."""
    return re.findall(r"[\w.+-]+|\S", text)


@pytest.mark.parametrize(
    ("command", "shown"), EXAMPLES, ids=[command.split()[1] for command, _ in EXAMPLES]
)
def test_the_command_prints_what_the_page_shows(stack, command, shown):
    script = (HELPERS + command).replace("localhost:50051", stack.server.address)
    done = attempt("bash", "-c", f"exec 2>&1\n{script}", env=os.environ | {"TOKEN": stack.token})
    assert as_printed(done.stdout) == as_printed(shown), done.stdout


def test_the_page_names_every_method_that_reflection_lists(stack):
    header = f"authorization: Bearer {stack.token}"
    service = "jagtree.v1.JagtreeService"
    methods = run("grpcurl", "-plaintext", "-H", header, stack.server.address, "list", service)
    assert methods
    assert [name for name in methods.split() if f"`{name.rpartition('.')[2]}`" not in PAGE] == []
