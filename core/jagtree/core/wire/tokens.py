"""Bearer tokens. No error here quotes one."""

import re
from pathlib import Path

from jagtree.core.errors import InvalidArgumentError

HEADER, SCHEME = "authorization", "Bearer "


def check_token(name: str, token: object) -> str:
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]{1,4096}", token):
        raise InvalidArgumentError(f"{name} is not a token; expected printable ASCII and no spaces")
    return token


def read_tokens(path: Path) -> list[str]:
    """One a line. Blank lines and those that start with # are skipped."""
    lines = [line.strip() for line in path.read_text("utf-8-sig", "replace").split("\n")]
    return [
        check_token(f"line {number} of {path}", line)
        for number, line in enumerate(lines, 1)
        if line and not line.startswith("#")
    ]


def first_token(path: Path) -> str:
    if not (tokens := read_tokens(path)):
        raise InvalidArgumentError(f"{path} has no token")
    return tokens[0]
