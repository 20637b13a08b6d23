"""The tree file: a Tree's sections in safetensors, with a format version and a checksum."""

import json
import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from jagtree.core.arrays import NDArray
from jagtree.core.errors import CorruptTreeError, NewerFormatError, short_repr
from jagtree.core.tree import Tree
from jagtree.trees.io.atomic import atomic_write

FORMAT_VERSION = 1

_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # as in safetensors
_BAD_HEADER = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_DTYPES = {"BOOL": "?"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}"
    for kind, sizes in (("I", (1, 2, 4, 8)), ("U", (1, 2, 4, 8)), ("F", (2, 4, 8)))
    for size in sizes
}


def write_tree(tree: Tree, path: Path) -> None:
    """Writes the file atomically."""
    metadata = {"format": "jagtree", "format_version": str(FORMAT_VERSION)}
    sections = {name: np.ascontiguousarray(array) for name, array in tree.sections().items()}
    with atomic_write(path) as draft:
        try:
            save_file(sections, draft, metadata | {"checksum": tree.checksum})
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def read_tree(path: Path) -> Tree:
    """Reads and checks a copy of the file, so that later writes to it cannot change the tree."""
    with path.open("rb") as file:
        contents = np.empty(os.fstat(file.fileno()).st_size, np.uint8)
        return _parse(contents[: file.readinto(contents.data)])


def map_tree(file: BinaryIO) -> Tree:
    """Memory-maps the file. Writing to it changes the tree, and truncating it raises SIGBUS."""
    is_empty = not os.fstat(file.fileno()).st_size  # mmap refuses an empty file
    mapped = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return _parse(np.frombuffer(mapped, np.uint8))


def read_next_id(path: Path) -> int:
    """Reads only `next_id`, with no checksum. 0 if the file is gone, or too damaged to tell."""
    with suppress(OSError, *_BAD_HEADER), path.open("rb") as file:
        header_size = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        entries = json.loads(file.read(min(header_size, _MAX_HEADER_BYTES)))
        file.seek(entries["next_id"]["data_offsets"][0], os.SEEK_CUR)
        return int.from_bytes(file.read(8), "little")
    return 0


def _parse(contents: NDArray) -> Tree:
    """Errors leave out the file's path, since they can reach a client."""
    header_end = _LENGTH_BYTES + int.from_bytes(contents[:_LENGTH_BYTES].tobytes(), "little")
    if header_end > min(len(contents), _MAX_HEADER_BYTES):
        raise CorruptTreeError(f"the file has {len(contents):,} bytes, and ends inside its header")
    contents.flags.writeable = False
    header, data = contents[_LENGTH_BYTES:header_end].tobytes(), contents[header_end:]
    try:
        entries = json.loads(header)
        checksum = _checksum(entries.pop("__metadata__"))
        sections = {name: _section(name, entry, data) for name, entry in entries.items()}
    except _BAD_HEADER:
        raise CorruptTreeError("the file's header is not that of a tree file") from None
    if (spare := len(data) - sum(array.nbytes for array in sections.values())) != 0:
        raise CorruptTreeError(f"the file has {spare:,} bytes that belong to no section")
    tree = Tree.from_sections(sections)
    if tree.checksum != checksum:
        raise CorruptTreeError("the file's contents do not match its checksum")
    return tree


def _checksum(metadata: dict[str, str]) -> str:
    version = int(metadata["format_version"])
    if metadata["format"] != "jagtree" or version < 1:
        raise ValueError(metadata)
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"the file has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade jagtree"
        )
    return metadata["checksum"]


def _section(name: str, entry: dict[str, Any], data: NDArray) -> NDArray:
    start, end = entry["data_offsets"]
    if end > len(data):
        raise CorruptTreeError(f"the file ends before the end of section {short_repr(name)}")
    array: NDArray = data[start:end].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
    if not array.flags.aligned:
        raise CorruptTreeError(f"section {short_repr(name)} is not aligned")
    return array
