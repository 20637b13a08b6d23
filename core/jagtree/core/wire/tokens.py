"""Bearer tokens. No error here quotes one."""

import os
import re
from pathlib import Path

from jagtree.core.errors import InvalidArgumentError

HEADER, SCHEME = "authorization", "Bearer "


def check_token(name: str, token: object) -> str:
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]{1,4096}", token):
        raise InvalidArgumentError(f"{name} is not a token; expected printable ASCII and no spaces")
    return token


def read_secret(path: Path) -> bytes:
    """A refusal names the user, who in a container is seldom the one that made the file."""
    try:
        return path.read_bytes()
    except PermissionError:
        raise PermissionError(
            f"user id {os.geteuid()} may not read {path}; run as its owner (in Docker, with "
            "--user), or give this user access to the file and its folder"
        ) from None


def scan_tokens(path: Path) -> tuple[list[str], InvalidArgumentError | None]:
    """One a line, and the first malformed line's error. Blank lines and comments are skipped."""
    tokens, first_error = [], None
    for number, raw in enumerate(read_secret(path).splitlines(), 1):
        line = raw.decode("utf-8-sig", "replace").strip()
        try:
            if line and not line.startswith("#"):
                tokens.append(check_token(f"line {number} of {path}", line))
        except InvalidArgumentError as error:
            first_error = first_error or error
    return tokens, first_error


def read_tokens(path: Path) -> list[str]:
    tokens, error = scan_tokens(path)
    if error:
        raise error
    return tokens


def first_token(path: Path) -> str:
    if not (tokens := read_tokens(path)):
        raise InvalidArgumentError(f"{path} has no token")
    return tokens[0]
