"""The tree file: a Tree's sections in safetensors, with a format version and a checksum."""

import json
import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from jagtree.core.arrays import Host
from jagtree.core.errors import CorruptTreeError, NewerFormatError, brief
from jagtree.core.tree import Tree
from jagtree.trees.atomic import replacing

FORMAT_VERSION = 1

_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # as in safetensors
_DTYPES = {"BOOL": "?"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}"
    for kind, sizes in (("I", (1, 2, 4, 8)), ("U", (1, 2, 4, 8)), ("F", (2, 4, 8)))
    for size in sizes
}


def write_tree(tree: Tree, path: Path) -> None:
    metadata = {"format": "jagtree", "format_version": str(FORMAT_VERSION)}
    sections = {name: np.ascontiguousarray(array) for name, array in tree.sections().items()}
    with replacing(path) as draft:
        try:
            save_file(sections, draft, metadata | {"checksum": tree.checksum})
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def read_tree(path: Path) -> Tree:
    """Maps the file read-only. No message names its path, since they can reach a client."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        header_size = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if _LENGTH_BYTES + header_size > min(size, _MAX_HEADER_BYTES):
            raise CorruptTreeError(f"the file has {size:,} bytes, and ends inside its header")
        header = file.read(header_size)
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    data = np.frombuffer(mapped, np.uint8)[_LENGTH_BYTES + header_size :]
    try:
        entries = json.loads(header)
        checksum = _checksum(entries.pop("__metadata__"))
        sections = {name: _section(name, entry, data) for name, entry in entries.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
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


def _section(name: str, entry: dict[str, Any], data: Host) -> Host:
    start, end = entry["data_offsets"]
    if end > len(data):
        raise CorruptTreeError(f"the file ends before the end of section {brief(name)}")
    array: Host = data[start:end].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
    if not array.flags.aligned:
        raise CorruptTreeError(f"section {brief(name)} is not aligned")
    return array
