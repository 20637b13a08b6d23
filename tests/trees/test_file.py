import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from jagtree.core.errors import CorruptTreeError, JagtreeError
from jagtree.trees.io.tree_file import NewerFormatError, read_tree, write_tree
from tests.trees.plain import uneven_tree

GOLDEN = Path(__file__).with_name("format1.safetensors")


def test_a_released_format_1_file_opens_whole():
    tree = read_tree(GOLDEN)
    assert tree.version == "edd8d04b15cffdbc"
    assert tree.node_ids.tolist() == [0, 1, 2, 3, 4, 5]
    assert tree.layer_offsets.tolist() == [1, 3, 6]
    assert tree.parents.tolist() == [-1, 0, 0, 1, 2, 2]
    assert tree.child_ranges.tolist() == [[1, 2], [3, 1], [4, 2], [6, 0], [6, 0], [6, 0]]
    assert tree.id_order.tolist() == [0, 1, 2, 3, 4, 5]
    assert tree.item_ids.tolist() == ["fig", "kale", "pêche"]
    assert tree.item_leaves.tolist() == [3, 5, 4]
    assert tree.node_items.tolist() == [-1, -1, -1, 0, 2, 1]
    assert tree.next_id == 6
    assert tree.weights.tolist() == [7, 1, 6, 1, 4, 2]
    assert list(tree.attributes) == ["kind", "price", "size"]
    assert tree.attributes["kind"].tolist() == ["fruit"] * 5 + ["leaf"]
    assert tree.attributes["price"].dtype == np.float32
    assert tree.attributes["price"].tolist() == [3, 1, 4, 1, 6, 2]
    assert tree.attributes["size"].tolist() == [[1, 2], [1, 2], [3, 4], [1, 2], [5, 6], [3, 4]]


def test_every_type_is_mapped_aligned_and_read_only(tmp_path):
    dtypes = ["?", "i1", "u1", "i2", "u2", "f2", "i4", "u4", "f4", "i8", "u8", "f8"]
    attributes = {dtype: np.arange(31).astype(dtype) for dtype in dtypes} | {"blank": [""] * 31}
    tree = uneven_tree(0, 31, strings=True, attributes=attributes)
    write_tree(tree, tmp_path / "tree")
    plain = load_file(tmp_path / "tree")
    for name, array in read_tree(tmp_path / "tree").sections().items():
        np.testing.assert_array_equal(array, tree.sections()[name], strict=True)
        np.testing.assert_array_equal(array, plain[name], strict=True)
        if name != "next_id":
            assert array.flags.aligned
            assert not array.flags.writeable
            assert not array.flags.owndata


def test_the_mode_follows_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        write_tree(uneven_tree(0), tmp_path / "tree")
    finally:
        os.umask(before)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o640]


def test_a_file_cut_short_at_any_byte_or_too_long_is_refused(tmp_path):
    whole = GOLDEN.read_bytes()
    for data in [*(whole[:size] for size in range(len(whole))), whole + b"\0"]:
        (tmp_path / "tree").write_bytes(data)
        with pytest.raises(CorruptTreeError, match=r"ends|no section"):
            read_tree(tmp_path / "tree")


def test_no_flipped_bit_gives_another_tree(tmp_path):
    whole, opened = GOLDEN.read_bytes(), []
    for at in range(len(whole)):
        (tmp_path / "tree").write_bytes(
            whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
        )
        with suppress(JagtreeError):
            opened.append(read_tree(tmp_path / "tree").checksum)
    assert set(opened) <= {read_tree(GOLDEN).checksum}
    assert len(opened) < 8  # of an attribute's number, only the order matters


def test_a_newer_format_says_to_upgrade(tmp_path):
    save_file({"new": np.ones(1)}, tmp_path / "tree", {"format": "jagtree", "format_version": "2"})
    with pytest.raises(NewerFormatError, match=r"format version 2.*upgrade"):
        read_tree(tmp_path / "tree")
