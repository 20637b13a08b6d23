"""The record of a tree's versions, and the order in which to keep them."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jagtree.core.errors import CorruptTreeError
from jagtree.trees.io.atomic import write_line

_FILE = "history.json"


class Release(NamedTuple):
    """A stored version: when it was last published, in UTC, and the version that it replaced."""

    version: str
    published: str | None = None
    replaced: str | None = None


def read_history(home: Path, stored: Collection[str]) -> list[Release]:
    """The `stored` versions, oldest first. Files that were copied in by hand count as oldest."""
    try:
        logged = [release for release in _logged(home) if release.version in stored]
    except FileNotFoundError:
        logged = []
    except (ValueError, TypeError):
        raise CorruptTreeError(
            f"{_FILE} of tree {home.name!r} is damaged; delete it, and only the order of the "
            "versions is lost"
        ) from None
    return [*map(Release, sorted(set(stored) - {each.version for each in logged})), *logged]


def listed_versions(home: Path) -> set[str] | None:
    """What the history names, with or without a file. None if there is no history to read."""
    with suppress(OSError, ValueError, TypeError):
        return {release.version for release in _logged(home)}
    return None


def _logged(home: Path) -> list[Release]:
    return [Release(**each) for each in json.loads((home / _FILE).read_bytes())]


def add_release(home: Path, earlier: Sequence[Release], newest: Release) -> None:
    write_history(home, [*(each for each in earlier if each.version != newest.version), newest])


def write_history(home: Path, releases: Sequence[Release]) -> None:
    write_line(home / _FILE, json.dumps([each._asdict() for each in releases], indent=1))


def rollback_chain(releases: Sequence[Release], current: str) -> list[str]:
    """`current`, then the versions that one rollback after another would reach."""
    replaced = {release.version: release.replaced for release in releases}
    chain = [current]
    while (version := replaced.get(chain[-1])) and version in replaced and version not in chain:
        chain.append(version)
    return chain


def retention_order(releases: Sequence[Release], current: str) -> list[str]:
    """The rollback chain, then the versions that were rolled back or passed over, newest first."""
    newest_first = [release.version for release in reversed(releases)]
    return list(dict.fromkeys([*rollback_chain(releases, current), *newest_first]))
