"""A folder of named trees: immutable versions, and a pointer to the current one of each."""

import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path

from jagtree.core import errors
from jagtree.core.coerce import as_int
from jagtree.core.errors import CorruptTreeError, InvalidArgumentError, NotFoundError, short_repr
from jagtree.core.tree import Tree
from jagtree.trees.io.atomic import DRAFT_PREFIX, sync, write_line
from jagtree.trees.io.tree_file import map_tree, read_next_id, read_tree, write_tree
from jagtree.trees.store import history
from jagtree.trees.store.history import Release, add_release, read_history, write_history

# Names and versions can come from a remote caller. These patterns rule out path traversal.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_VERSION = re.compile(r"[0-9a-f]{16}")

_TREE, _PINNED, _STAGED = ".safetensors", ".pinned", ".staged"  # suffixes of a version
_POINTER = "current"
_ID_FLOOR = "id_floor"


class Store:
    """A folder of named trees, each with immutable versions of which one is current.

    Writers hold a file lock per name. Readers need none, since every change is one atomic rename.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)

    def names(self, *, staged: bool = False) -> list[str]:
        """The trees that have a current version; with `staged`, also those that are only staged."""
        patterns = [f"*/{_POINTER}", f"*/*{_STAGED}"][: 1 + staged]
        found = {file.parent.name for pattern in patterns for file in self.folder.glob(pattern)}
        return sorted(filter(_NAME.fullmatch, found))

    def current(self, name: str) -> str:
        """The current version. It reads one tiny file, so it can be polled."""
        if (version := self._pointer(name)) is None:
            raise NotFoundError(
                f"tree {name!r} has no current version; promote one of "
                f"{short_repr(self._versions_with(name, _TREE), 200)}"
            )
        if not _VERSION.fullmatch(version):
            raise CorruptTreeError(
                f"tree {name!r} points to {short_repr(version)}, which is no version; "
                "publish it again, or roll it back to a version"
            )
        return version

    def previous(self, name: str) -> str:
        """The version that the current one replaced."""
        earlier = history.rollback_chain(self.history(name), self.current(name))[1:]
        if not earlier:
            raise NotFoundError(
                f"tree {name!r} has no version from before the current one; "
                f"name one of {short_repr(self.versions(name), 200)}"
            )
        return earlier[0]

    def versions(self, name: str) -> list[str]:
        """The stored versions, oldest first."""
        return [release.version for release in self.history(name)]

    def history(self, name: str) -> list[Release]:
        """The stored versions with their times, oldest first. Files copied in count as oldest."""
        self._pointer(name)
        return self._releases(name)

    def pinned(self, name: str) -> list[str]:
        """The versions that `pin` keeps from being pruned, oldest first."""
        return self._stored_with(name, _PINNED)

    def staged(self, name: str) -> list[str]:
        """The versions that await `promote`, oldest first."""
        return self._stored_with(name, _STAGED)

    def path(self, name: str, version: str | None = None) -> Path:
        """The file of a version, by default the current one."""
        self._pointer(name)
        version = self.current(name) if version is None else version
        if _matches(_VERSION, version) and (path := self._file(name, version, _TREE)).is_file():
            return path
        raise self._no_version(name, version)

    def size(self, name: str, version: str | None = None) -> int:
        """The bytes in a version's file, which is also the memory that the loaded tree takes."""
        with self._reading(name, version) as path:
            return path.stat().st_size

    def load(self, name: str, version: str | None = None, *, mmap: bool = False) -> Tree:
        """Reads a version, and checks its checksum and that its positions are in range.

        With `mmap`, the processes of a machine share one copy, but the file must then never be
        written to. Edits of the loaded tree avoid every node id that any version has used.
        """
        while version is None:
            current = self.current(name)
            try:
                return self.load(name, current, mmap=mmap)
            except NotFoundError:
                if self.current(name) == current:  # else it was replaced and pruned meanwhile
                    raise
        tree = self.load_with(_map_tree if mmap else read_tree, name, version)
        return tree.with_id_floor(self._id_floor(name))

    def load_with(self, read: Callable[[Path], Tree], name: str, version: str) -> Tree:
        """Loads a version through `read(path)`, so that the caller chooses the memory for it."""
        with self._reading(name, version) as path:
            tree = read(path)
            if tree.version != version:
                raise CorruptTreeError(f"the file holds version {tree.version}")
        return tree

    def publish(
        self,
        name: str,
        tree: Tree,
        *,
        replaces: str | None = None,
        renumber: bool = False,
        current: bool = True,
    ) -> str:
        """Stores the tree and makes it current. Returns its version, a hash of its contents.

        A tree that moves existing items, or uses an id again, is refused unless `renumber` is set.
        With `current=False` it is only staged, for `promote`, and may move items. `replaces` is a
        compare-and-swap: the call fails unless that version is still the current one.
        """
        require_name(name)
        if not isinstance(tree, Tree):
            raise InvalidArgumentError(f"tree is {short_repr(tree)}; expected a Tree")
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        sync(self.folder)
        with self._locked(name) as home:
            previous = self._pointer(name) if (home / _POINTER).exists() else None
            _require_unchanged(name, replaces, previous, "make the change again")
            if not renumber and previous not in (None, tree.version):
                from jagtree.trees.store.renumbering import require_same_numbering  # needs PyArrow

                stored, id_floor = self._intact(name), self._id_floor(name)
                require_same_numbering(name, tree, stored, id_floor, is_staged=not current)
            is_new = not (path := self._file(name, tree.version, _TREE)).exists()
            # A good file is never replaced: over NFS, that breaks those who have it open.
            if is_new or not self._load_if_intact(name, tree.version):
                write_tree(tree, path)
            if current:
                self._make_current(name, tree.version)
            elif tree.version != previous:
                write_line(self._file(name, tree.version, _STAGED), replaces or "")
                if is_new:
                    add_release(home, self._releases(name), Release(tree.version, _now()))
        return tree.version

    def promote(self, name: str, version: str | None = None, *, force: bool = False) -> str:
        """Makes a version current: by default, the one that is staged.

        If it was staged with `replaces` and that is no longer current, `force` is needed.
        """
        self._pointer(name)
        with self._locked(name):
            staged = self.staged(name)
            if version is None and len(staged) != 1:
                raise InvalidArgumentError(
                    f"tree {name!r} has staged {short_repr(staged, 200)}; name a version to promote"
                )
            version = staged[0] if version is None else version
            self.load_with(read_tree, name, version)  # a damaged file never becomes current
            if not force and version in staged:
                replaces = self._file(name, version, _STAGED).read_text("ascii", "replace").strip()
                advice = "make the change again, or undo the other with force=True (--force)"
                _require_unchanged(name, replaces or None, self._pointer(name), advice)
            self._make_current(name, version)
        return version

    def rollback(self, name: str, version: str | None = None) -> str:
        """Makes a stored version current: by default, the one that the current one replaced."""
        self._pointer(name)
        with self._locked(name) as home:
            version = self.previous(name) if version is None else version
            if version in self._versions_with(name, _STAGED):
                raise InvalidArgumentError(f"version {version} is staged; promote it instead")
            self.load_with(read_tree, name, version)  # a damaged file never becomes current
            write_line(home / _POINTER, version)
        return version

    def pin(self, name: str, version: str | None = None) -> str:
        """Keeps a version, by default the current one, from being pruned."""
        self._pointer(name)
        with self._locked(name):
            version = self.path(name, version).stem
            write_line(self._file(name, version, _PINNED), _now())
        return version

    def unpin(self, name: str, version: str | None = None) -> str:
        """Lets `prune` delete a version that was pinned or staged."""
        self._pointer(name)
        with self._locked(name) as home:
            version = self.path(name, version).stem
            for mark in (_PINNED, _STAGED):
                self._file(name, version, mark).unlink(missing_ok=True)
            sync(home)
        return version

    def prune(self, name: str, *, keep: int = 3, dry_run: bool = False) -> list[str]:
        """Deletes all but `keep` versions, and returns the deleted ones. `dry_run` deletes none.

        It keeps the current version, then those that rollbacks would reach, then the newest others.
        Pinned and staged versions stay as well.
        """
        keep = as_int("keep", keep, 1)
        self._pointer(name)
        if dry_run:
            return self._prunable(name, keep)
        with self._locked(name) as home:
            if deleted := self._prunable(name, keep):
                write_line(home / _ID_FLOOR, str(self._id_floor(name)))  # outlives the versions
            for version in deleted:
                self._file(name, version, _TREE).unlink()
            write_history(home, self._releases(name))  # which tells a server pruned from missing
        return deleted

    def _prunable(self, name: str, keep: int) -> list[str]:
        current = self.load(name).version  # if it is damaged, the others are needed
        releases, protected = self._releases(name), {*self.pinned(name), *self.staged(name)}
        by_priority = history.retention_order(releases, current)[1:]
        others = [each for each in by_priority if each not in protected]
        return [each.version for each in releases if each.version in others[keep - 1 :]]

    def _make_current(self, name: str, version: str) -> None:
        home, previous = self.folder / name, self._pointer(name)
        if version != previous:
            add_release(home, self._releases(name), Release(version, _now(), previous))
            write_line(home / _POINTER, version)
        self._file(name, version, _STAGED).unlink(missing_ok=True)

    def _id_floor(self, name: str) -> int:
        """Above every node id that a version has used, be it stored or pruned."""
        files = [self._file(name, each, _TREE) for each in self._versions_with(name, _TREE)]
        stored = list(map(read_next_id, files))
        with suppress(OSError, ValueError):  # read last, since a prune writes it first
            stored.append(int((self.folder / name / _ID_FLOOR).read_bytes()))
        return max(stored, default=0)

    def _intact(self, name: str) -> Iterator[Tree]:
        """The versions that can be loaded, one at a time, the current one first."""
        versions = history.retention_order(self._releases(name), self._pointer(name) or "")
        return filter(None, (self._load_if_intact(name, version) for version in versions))

    def _load_if_intact(self, name: str, version: str) -> Tree | None:
        with suppress(CorruptTreeError, NotFoundError):
            return self.load_with(read_tree, name, version)
        return None

    def _pointer(self, name: str) -> str | None:
        """The pointer's text, or None if there are only versions. Refuses an unknown name."""
        try:
            if _matches(_NAME, name):
                return (self.folder / name / _POINTER).read_text("ascii", "replace").strip()
        except (FileNotFoundError, NotADirectoryError):
            if self._versions_with(name, _TREE):
                return None
        except OSError as error:
            raise CorruptTreeError(f"tree {name!r} cannot be read: {error.strerror}") from None
        names = self.names()
        raise NotFoundError(
            f"no tree is named {short_repr(name)}; "
            + (f"use one of {short_repr(names, 200)}, or " if names else "there are none yet: ")
            + "make it with `jagtree tree build` or `jagtree tree import`"
        )

    def _file(self, name: str, version: str, suffix: str) -> Path:
        return self.folder / name / f"{version}{suffix}"

    def _versions_with(self, name: str, suffix: str) -> list[str]:
        """The versions that have a file with this suffix."""
        files = (self.folder / name).glob(f"*{suffix}")
        return sorted(filter(_VERSION.fullmatch, (file.stem for file in files)))

    def _stored_with(self, name: str, suffix: str) -> list[str]:
        return [each for each in self.versions(name) if self._file(name, each, suffix).exists()]

    def _releases(self, name: str) -> list[Release]:
        return read_history(self.folder / name, set(self._versions_with(name, _TREE)))

    def _no_version(self, name: str, version: str) -> NotFoundError:
        advice = "Publish it again"
        with suppress(CorruptTreeError, NotFoundError):
            advice += (
                f", or move to the current one, {self.current(name)}, with latest() on a client; "
                "its node ids may differ"
            )
        return NotFoundError(
            f"tree {name!r} has no version {short_repr(version)}: it was pruned, or never "
            f"published here. {advice}"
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
        except (CorruptTreeError, errors.NewerFormatError) as error:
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
            f"a tree cannot be named {short_repr(name)}; expected up to 128 of A-Z, a-z, 0-9, '_', "
            "'.' and '-', starting with a letter or a digit"
        )
    return name


def _matches(pattern: re.Pattern[str], text: object) -> bool:
    return isinstance(text, str) and pattern.fullmatch(text) is not None


def _require_unchanged(name: str, replaces: str | None, current: str | None, advice: str) -> None:
    if replaces not in (None, current):
        raise InvalidArgumentError(
            f"tree {name!r} went from version {replaces} to {current} meanwhile, so nothing was "
            f"published; {advice}"
        )


def _map_tree(path: Path) -> Tree:
    with path.open("rb") as file:
        return map_tree(file)


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")
