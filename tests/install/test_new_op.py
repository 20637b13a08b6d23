"""Follows "Add an op" in CONTRIBUTING.md on a copy of the source, and uses the op everywhere."""

import ast
import os
import re
import shutil
import subprocess
import sys
from textwrap import indent

import pytest

from tests.shared import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

FOLDERS = ["proto", "core", "kernels", "server", "client"]
STEPS = re.findall(
    r"^```python\n# (\S+?)(?:, in (\w+))?\n(.*?)^```",
    (ROOT / "CONTRIBUTING.md").read_text(),
    re.DOTALL | re.MULTILINE,
)
USE = """
import asyncio, torch
from jagtree import kernels
from jagtree.client import AsyncRaggedClient, Pipeline, Ragged, RaggedClient
from jagtree.server.local import LocalServer

x, expected = Ragged.from_lists([[1.0, 2.0], [], [3.0]]), [2, 0, 3]
p = Pipeline()
p.output("last", p.last_item(p.cutoff(p.input("x"), 5).kept))
p = Pipeline.from_json(p.to_json())
assert kernels.last_item(x).tolist() == kernels.run(p, {"x": x})["last"].tolist() == expected

values = torch.ones(3, requires_grad=True)
kernels.last_item(x.with_values(values)).sum().backward()
assert values.grad.tolist() == [0, 1, 1]

compiled = torch.compile(kernels.last_item, fullgraph=True, backend="aot_eager")
assert compiled(x.to("cpu")).tolist() == expected

on_triton = "--device", "cuda", "--gpu-threshold", "0"
for flags, env in ((("--device", "cpu"), {}), (on_triton, {"TRITON_INTERPRET": "1"})):
    with LocalServer(*flags, env=env) as server:
        ops = RaggedClient(server.address)
        assert ops.last_item(x).tolist() == ops.run(p, {"x": x})["last"].tolist() == expected
        assert asyncio.run(AsyncRaggedClient(server.address).last_item(x)).tolist() == expected
"""


def insert(file, class_name, code):
    """At the end of the class, or of the file."""
    lines = file.read_text().splitlines(keepends=True)
    nodes = ast.parse("".join(lines)).body
    ends = {node.name: node.end_lineno for node in nodes if isinstance(node, ast.ClassDef)}
    at = ends[class_name] if class_name else len(lines)
    lines[at:at] = "\n", indent(code, "    " if class_name else "")
    file.write_text("".join(lines))


def test_the_example_op_takes_four_files_and_works_everywhere(tmp_path):
    for folder in [*FOLDERS, "tests"]:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pyc*"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for path, class_name, code in STEPS:
        insert(tmp_path / path, class_name, code)
    assert len({path for path, *_ in STEPS}) == 4

    env = os.environ | {"PYTHONPATH": os.pathsep.join(str(tmp_path / each) for each in FOLDERS)}
    signatures = "-m", "pytest", "tests/api/test_signatures.py", "-k", "last_item"
    (tmp_path / "script.py").write_text("from jagtree.kernels import last_item\n")
    for arguments in (("-c", USE), signatures, ("-m", "mypy", "script.py")):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
