"""Matches the column names that a user gives with those in a file."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from jagtree.core.errors import InvalidArgumentError, short_repr


def select(names: Sequence[str], wanted: str) -> list[int]:
    """The columns of a name, a pattern (`e*`) or a range (`e1..e32`). Letter case is ignored."""
    if wanted in names:
        return [at for at, name in enumerate(names) if name == wanted]
    plain = [_plain(name) for name in names]
    if same := [at for at, name in enumerate(plain) if name == _plain(wanted)]:
        return same
    if "*" in wanted:
        return [at for at, name in enumerate(plain) if fnmatchcase(name, _plain(wanted))]
    first, _, last = map(_plain, wanted.partition(".."))
    if last and first in plain and last in plain:
        return list(range(plain.index(first), plain.index(last) + 1))
    return []


def require_columns(names: Sequence[str], wanted: Sequence[str], hint: str = "") -> None:
    for name in wanted:
        if not select(names, name):
            raise InvalidArgumentError(
                f"no column is named {short_repr(name)}; the columns are "
                f"{short_repr(list(names), 200)}{hint}"
            )


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()
