"""Both ends of ReadTree. A tree crosses in parts, so no limit or deadline bounds its size."""

from collections.abc import Callable

import numpy as np

from jagtree.core.arrays import NDArray
from jagtree.core.coerce import as_int
from jagtree.core.dtypes import HOST_DTYPES, dtype_name
from jagtree.core.errors import CorruptTreeError, InvalidArgumentError, short_repr
from jagtree.core.limits import MIB
from jagtree.core.sansio import SansIO
from jagtree.core.tree import Tree
from jagtree.core.wire.reader import DTYPE_NAMES
from jagtree.core.wire.writer import WIRE_DTYPES
from jagtree.v1 import service_pb2 as pb

PART_BYTES = 32 * MIB


def write_contents(response: pb.ReadTreeResponse, tree: Tree) -> None:
    response.checksum = tree.checksum
    for name, array in tree.sections().items():
        dtype = WIRE_DTYPES[dtype_name(array.dtype)]
        response.sections.add(name=name, dtype=dtype, shape=array.shape)


def part_of(tree: Tree, request: pb.ReadTreeRequest, most_bytes: int) -> NDArray:
    """A view of the bytes that were asked for."""
    if (section := tree.sections().get(request.section)) is None:
        raise InvalidArgumentError(f"the tree has no section {short_repr(request.section)}")
    start = as_int("start", request.start, 0, section.nbytes)
    return _bytes(section)[start : start + min(most_bytes, PART_BYTES)]


def copy_tree(read: Callable[[str, int], object], version: str) -> SansIO[Tree]:
    """`read(section, start)` gives a ReadTreeResponse and its data."""
    contents, _ = yield read("", 0)
    sections = {}
    for section in contents.sections:
        array = np.empty(tuple(section.shape), HOST_DTYPES[DTYPE_NAMES[section.dtype]])
        sections[section.name], missing = array, _bytes(array)
        while len(missing):
            _, part = yield read(section.name, array.nbytes - len(missing))
            if part is None or not 0 < len(part) <= len(missing):
                raise CorruptTreeError(
                    f"section {short_repr(section.name)} came with the wrong size"
                )
            missing[: len(part)] = part
            missing = missing[len(part) :]
    tree = Tree.from_sections(sections)
    if tree.checksum != contents.checksum or tree.version != version:
        raise CorruptTreeError(f"the copy of version {version} does not match its checksum")
    return tree


def _bytes(array: NDArray) -> NDArray:
    return array.reshape(-1).view(np.uint8)
