"""Prints the libraries of the image for a device, from the pyproject.toml in the current folder."""

import re
import sys
from pathlib import Path

import tomllib

# A server on the CPU never imports these, and they are most of the size of an image.
GPU_ONLY = re.compile(r"(torch|triton)\b")

[device] = sys.argv[1:]
project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["server"]:
    if device == "cuda" or not GPU_ONLY.match(requirement):
        print(requirement)
