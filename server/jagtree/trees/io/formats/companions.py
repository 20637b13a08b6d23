"""Finds the other files of a tree that comes in several."""

from pathlib import Path

from jagtree.core.errors import InvalidArgumentError


def find_companion(given: Path, *names: str) -> Path | None:
    """The file in the same folder that has one of the names, in any letter case."""
    found = [file for file in sorted(given.parent.iterdir()) if file.name.lower() in names]
    if given in found:
        return given
    if len(found) > 1:
        raise InvalidArgumentError(
            f"{given.parent}: the folder holds {found[0].name} and {found[1].name}; "
            "name the one to import"
        )
    return found[0] if found else None


def require_companion(given: Path, *names: str) -> Path:
    if (found := find_companion(given, *names)) is None:
        raise InvalidArgumentError(f"{given}: expected {' or '.join(names)} in the same folder")
    return found
