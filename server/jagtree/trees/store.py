"""A folder of named trees: immutable versions, and a pointer to the current one of each."""

import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from jagtree.core.coerce import as_int
from jagtree.core.errors import (
    CorruptTreeError,
    InvalidArgumentError,
    NewerFormatError,
    NotFoundError,
    brief,
)
from jagtree.core.tree import Tree
from jagtree.trees.atomic import DRAFT_PREFIX, replacing, sync
from jagtree.trees.file import read_tree, write_tree

# Names and versions can come from a remote caller. What matches these cannot leave the folder.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_VERSION = re.compile(r"[0-9a-f]{16}")

_SUFFIX = ".safetensors"
_POINTER = "current"
_HISTORY = "history.json"


class Release(NamedTuple):
    """A stored version: when it was last published, in UTC, and the version that it replaced."""

    version: str
    published: str | None = None
    replaced: str | None = None


class Store:
    """Writers take turns under a lock per name. Readers take none: every change is one rename."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)

    def names(self) -> list[str]:
        found = (pointer.parent.name for pointer in self.folder.glob(f"*/{_POINTER}"))
        return sorted(filter(_NAME.fullmatch, found))

    def current(self, name: str) -> str:
        """Reads one tiny file, so it can be polled."""
        version = self._pointer(name)
        if not _VERSION.fullmatch(version):
            raise CorruptTreeError(
                f"tree {name!r} points to {brief(version)}, which is no version; "
                "publish it again, or roll it back to a version"
            )
        return version

    def previous(self, name: str) -> str:
        """The version that the current one replaced."""
        replaced = {release.version: release.replaced for release in self.history(name)}
        version = replaced.get(self.current(name))
        if version is None or version not in replaced:
            raise NotFoundError(
                f"tree {name!r} has no version from before the current one; "
                f"name one of {brief(list(replaced), 200)}"
            )
        return version

    def versions(self, name: str) -> list[str]:
        """Oldest first."""
        return [release.version for release in self.history(name)]

    def history(self, name: str) -> list[Release]:
        """The stored versions, oldest first. Files that were copied in by hand count as oldest."""
        self._pointer(name)
        return self._releases(name)

    def path(self, name: str, version: str | None = None) -> Path:
        """The file of a version, by default the current one."""
        self._pointer(name)
        version = self.current(name) if version is None else version
        if _matches(_VERSION, version):
            path = self.folder / name / f"{version}{_SUFFIX}"
            if path.is_file():
                return path
        raise self._no_version(name, version)

    def size(self, name: str, version: str | None = None) -> int:
        """Bytes in the file, which is what the loaded tree takes."""
        with self._reading(name, version) as path:
            return path.stat().st_size

    def load(self, name: str, version: str | None = None) -> Tree:
        """Maps a version read-only, and checks its checksum and that its positions are in range."""
        while version is None:
            current = self.current(name)
            try:
                return self.load(name, current)
            except NotFoundError:
                if self.current(name) == current:  # else it was replaced and pruned meanwhile
                    raise
        with self._reading(name, version) as path:
            tree = read_tree(path)
            if tree.version != version:
                raise CorruptTreeError(f"the file holds version {tree.version}")
        return tree

    def publish(self, name: str, tree: Tree, *, replaces: str | None = None) -> str:
        """Stores the tree and makes it current. Returns its version, a hash of its contents.

        Give `replaces` the version that an edit started from, and it cannot undo another's edit.
        """
        require_name(name)
        if not isinstance(tree, Tree):
            raise InvalidArgumentError(f"tree is {brief(tree)}; expected a Tree")
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        sync(self.folder)
        with self._locked(name) as home:
            previous = self._pointer(name) if (home / _POINTER).exists() else None
            if replaces not in (None, previous):
                raise InvalidArgumentError(
                    f"tree {name!r} went from version {replaces} to {previous} meanwhile, so "
                    "nothing was published; make the change again"
                )
            write_tree(tree, home / f"{tree.version}{_SUFFIX}")
            if tree.version != previous:
                now = datetime.now(timezone.utc).isoformat(timespec="seconds")
                releases = [each for each in self._releases(name) if each.version != tree.version]
                releases.append(Release(tree.version, now, previous))
                _write(home / _HISTORY, json.dumps([each._asdict() for each in releases], indent=1))
                _write(home / _POINTER, tree.version)
        return tree.version

    def rollback(self, name: str, version: str | None = None) -> str:
        """Makes a stored version current: by default, the one that the current one replaced."""
        self._pointer(name)
        with self._locked(name) as home:
            version = self.previous(name) if version is None else version
            self.load(name, version)  # a damaged file never becomes current
            _write(home / _POINTER, version)
        return version

    def prune(self, name: str, *, keep: int = 3) -> list[str]:
        """Keeps `keep` versions, the current one and the newest others. Returns those deleted."""
        keep = as_int("keep", keep, 1)
        self._pointer(name)
        with self._locked(name) as home:
            current = self.load(name).version  # if it is damaged, the others are needed
            others = [version for version in self.versions(name) if version != current]
            deleted = others[: max(len(others) - keep + 1, 0)]
            for version in deleted:
                (home / f"{version}{_SUFFIX}").unlink()
        return deleted

    def _pointer(self, name: str) -> str:
        """The pointer's text. Also the check that a tree has this name."""
        try:
            if _matches(_NAME, name):
                return (self.folder / name / _POINTER).read_text("ascii", "replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise CorruptTreeError(f"tree {name!r} cannot be read: {error.strerror}") from None
        names = self.names()
        raise NotFoundError(
            f"no tree is named {brief(name)}; "
            + (f"use one of {brief(names, 200)}, or " if names else "there are none yet: ")
            + "make it with `jagtree tree build` or `jagtree tree import`"
        )

    def _releases(self, name: str) -> list[Release]:
        home = self.folder / name
        stored = set(filter(_VERSION.fullmatch, (path.stem for path in home.glob(f"*{_SUFFIX}"))))
        try:
            logged = [Release(**each) for each in json.loads((home / _HISTORY).read_bytes())]
            logged = [release for release in logged if release.version in stored]
        except FileNotFoundError:
            logged = []
        except (ValueError, TypeError):
            raise CorruptTreeError(
                f"{_HISTORY} of tree {name!r} is damaged; delete it, and only the order of the "
                "versions is lost"
            ) from None
        return [*map(Release, sorted(stored - {each.version for each in logged})), *logged]

    def _no_version(self, name: str, version: str) -> NotFoundError:
        return NotFoundError(
            f"tree {name!r} has no version {brief(version)}: it was pruned, or never published "
            f"here. Publish it again, or move to the current one, {self.current(name)}, with "
            "latest() on a client; its node ids may differ"
        )

    @contextmanager
    def _reading(self, name: str, version: str | None) -> Iterator[Path]:
        path = self.path(name, version)
        subject = f"version {path.stem} of tree {name!r}"
        try:
            yield path
        except FileNotFoundError:
            raise self._no_version(name, path.stem) from None
        except OSError as error:
            raise CorruptTreeError(f"{subject} cannot be read: {error.strerror}") from None
        except (CorruptTreeError, NewerFormatError) as error:
            raise type(error)(f"{subject} cannot be loaded: {error}") from None

    @contextmanager
    def _locked(self, name: str) -> Iterator[Path]:
        home = self.folder / name
        with (home / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                for abandoned in home.glob(f"{DRAFT_PREFIX}*"):  # by a writer that was killed
                    abandoned.unlink()
                yield home
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough after a fork

    def __repr__(self) -> str:
        return f"Store({str(self.folder)!r})"


def require_name(name: str) -> str:
    if not _matches(_NAME, name):
        raise InvalidArgumentError(
            f"a tree cannot be named {brief(name)}; expected up to 128 of A-Z, a-z, 0-9, '_', '.' "
            "and '-', starting with a letter or a digit"
        )
    return name


def _matches(pattern: re.Pattern[str], text: object) -> bool:
    return isinstance(text, str) and pattern.fullmatch(text) is not None


def _write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text + "\n", "ascii")
