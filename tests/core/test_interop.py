"""Conversions to and from Arrow and nested tensors. Those for torchrec are in tests/peers."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings, strategies as st

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ragged import Ragged, RaggedBatch

ITEMS = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint8(): st.integers(0, 255),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.bool_(): st.booleans(),
    pa.string(): st.text(max_size=3),
    pa.large_string(): st.text(max_size=3),
    pa.string_view(): st.text(max_size=20),
    pa.dictionary(pa.int8(), pa.string()): st.sampled_from(["a", "bc"]),
    pa.list_(pa.int32(), 2): st.lists(st.integers(0, 9), min_size=2, max_size=2),
}
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]


def without_nulls(rows, levels):
    return [without_nulls(row or [], levels - 1) for row in rows] if levels else rows


@settings(max_examples=200)
@given(
    st.data(),
    st.sampled_from(list(ITEMS)),
    st.lists(st.sampled_from(LISTS), min_size=1, max_size=3),
)
def test_sliced_chunked_and_nested_columns(data, kind, levels):
    row = ITEMS[kind]
    for level in levels:
        kind, row = level(kind), st.lists(row, max_size=3) | st.none()
    chunks = data.draw(st.lists(st.lists(row, max_size=5), max_size=3))
    start, stop = data.draw(st.integers(0, 3)), data.draw(st.integers(3, 15))
    expected = without_nulls([row for chunk in chunks for row in chunk][start:stop], len(levels))

    x = Ragged.from_arrow(pa.chunked_array([pa.array(c, kind) for c in chunks], kind)[start:stop])
    assert (x.to_lists(), x.levels) == (expected, len(levels))
    back = x.to_arrow()
    back.validate(full=True)
    assert back.to_pylist() == expected


def test_a_null_row_is_empty_even_if_its_offsets_span_items():
    mask = pa.array([False, True, False])
    column = pa.ListArray.from_arrays([0, 1, 3, 4], [1, None, 3, 4], mask=mask)
    assert column.offsets.to_pylist() == [0, 1, 3, 4]
    assert Ragged.from_arrow(column).to_lists() == [[1], [], [4]]


def test_fixed_size_lists_are_levels_unless_they_are_items():
    rows = pa.array([[0, 0], [1, 2], None, [3, 4]], pa.list_(pa.int8(), 2))[1:]
    assert Ragged.from_arrow(rows).to_lists() == [[1, 2], [], [3, 4]]
    between = pa.array([[[[1], []]]], pa.list_(pa.list_(pa.list_(pa.int8()), 2)))
    assert Ragged.from_arrow(between).levels == 3
    matrices = Ragged(np.arange(12.0).reshape(2, 3, 2), [0, 0, 2])
    assert np.array_equal(Ragged.from_arrow(matrices.to_arrow()).values, matrices.values)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.int16()), pa.large_list(pa.float64()), pa.list_(pa.list_(pa.uint32()))]
)
def test_types_survive_a_round_trip(kind):
    assert Ragged.from_arrow(pa.array([[], None], kind)).to_arrow().type == kind


def test_numbers_and_strings_are_not_copied():
    column = pa.array([[1], [2, 3], [4]])[1:]
    x = Ragged.from_arrow(column)
    assert x.values.ctypes.data == column.values.buffers()[1].address + 8
    assert x.to_arrow().values.buffers()[1].address == x.values.ctypes.data
    column = pa.array([["a"], ["bc"]])[1:]
    x = Ragged.from_arrow(column)
    assert x.values.data.ctypes.data == column.values.buffers()[2].address + 1
    assert x.to_arrow().values.buffers()[2].address == x.values.data.ctypes.data


def test_to_arrow_takes_tensors_views_and_bytes():
    assert Ragged(torch.arange(4)[::2], [0, 2]).to_arrow().to_pylist() == [[0, 2]]
    assert Ragged.from_lists([[b"\xff"]]).to_arrow().to_pylist() == [[b"\xff"]]
    assert Ragged(np.empty((2, 0)), [0, 2]).to_arrow().to_pylist() == [[[], []]]


def test_weights_come_from_a_second_column():
    x = Ragged.from_arrow(pa.array([[1, 2], None]), pa.array([[0.5, 2.0], []]))
    assert (x.to_lists(), x.weights.tolist()) == ([[1, 2], []], [0.5, 2])


def test_a_column_of_empty_lists_is_int64():
    assert Ragged.from_arrow(pa.array([[], []])).dtype == "int64"


@pytest.mark.parametrize("lengths", [[2, 0, 3], [0, 0], []])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_nested_tensors_share_their_values(lengths, dtype):
    values = torch.randn(sum(lengths), 2)
    offsets = torch.tensor([0, *lengths]).cumsum(0).to(dtype)
    x = Ragged.from_nested(torch.nested.nested_tensor_from_jagged(values, offsets))
    nested = x.to_nested()
    assert x.lengths.tolist() == lengths
    assert x.values.data_ptr() == nested.values().data_ptr() == values.data_ptr()
    torch.testing.assert_close(nested.offsets(), offsets)


def test_gradients_pass_through_nested_tensors():
    values = torch.ones(3, 1, requires_grad=True)
    nested = Ragged(values, [0, 1, 3]).to_nested()
    assert [len(row) for row in nested.unbind()] == [1, 2]
    Ragged.from_nested(nested * 2)[1:].values.sum().backward()
    assert values.grad.tolist() == [[0], [2], [2]]


def test_a_nested_tensor_with_holes():
    dense, starts, lengths = torch.arange(8).view(2, 4), torch.tensor([1, 0]), torch.tensor([2, 3])
    nested = torch.nested.narrow(dense, 1, starts, lengths, layout=torch.jagged)
    assert Ragged.from_nested(nested).to_lists() == [[1, 2], [4, 5, 6]]


VECTORS = Ragged(np.ones((3, 2)), [0, 1, 3])
REFUSALS = {
    "row 2 of column has a null item": lambda: Ragged.from_arrow(
        pa.chunked_array([[[[1]]], [[], [[2], [None]]]], pa.list_(pa.list_(pa.int8())))
    ),
    "row 1 of column has a null item": lambda: Ragged.from_arrow(
        pa.array([[[1, 2]], [[3, None]]], pa.list_(pa.list_(pa.int8(), 2)))
    ),
    "row 0 of weights has a null item": lambda: Ragged.from_arrow(
        pa.array([[1]]), pa.array([[None]])
    ),
    "weights must be nested exactly": lambda: Ragged.from_arrow(pa.array([[1]]), pa.array([[]])),
    "column has type int64; expected lists": lambda: Ragged.from_arrow(pa.array([1])),
    "column is [[1]]; expected an Arrow array": lambda: Ragged.from_arrow([[1]]),
    "column holds struct<a: int64>; expected bools": lambda: Ragged.from_arrow(
        pa.array([[{"a": 1}]])
    ),
    "bfloat16, which Arrow lacks": lambda: Ragged.from_lists([[1]], dtype="bfloat16").to_arrow(),
    "expected a nested tensor with layout=torch.jagged": lambda: Ragged.from_nested(torch.ones(2)),
    "expected axis 1 to be the ragged one": lambda: Ragged.from_nested(VECTORS.to_nested().mT),
    "values is a nested or sparse tensor": lambda: Ragged(VECTORS.to_nested(), [0, 2]),
    "x has 2 levels; expected 1": lambda: Ragged.from_lists([[[1]]]).to_nested(),
    "x has dtype string; expected numbers": lambda: Ragged.from_lists([["a"]]).to_nested(),
    "features is 3; expected a KeyedJaggedTensor": lambda: RaggedBatch.from_kjt(3),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(InvalidArgumentError) as caught:
        REFUSALS[message]()
    assert message in str(caught.value)


def test_no_library_is_imported_before_it_is_used():
    script = (
        "import sys, jagtree.core.pipeline;"
        "assert not {'pyarrow', 'torch', 'torchrec'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_from_lengths():
    x = Ragged.from_lengths(torch.arange(4), torch.tensor([3, 0, 1], dtype=torch.int32), max_len=3)
    assert (x.to_lists(), x.offsets[0].dtype, x.max_len) == ([[0, 1, 2], [], [3]], torch.int32, 3)
    assert Ragged.from_lengths([], []).rows == 0
    for lengths, message in (
        ([3, -1, 2], r"lengths\[1\] is -1"),
        ([3, 2], "lengths add up to 5; there are 4 values"),
        ([[4]], "expected \\[rows\\]"),
        ([4.0], "expected integers"),
    ):
        with pytest.raises(InvalidArgumentError, match=message):
            Ragged.from_lengths(np.arange(4), lengths)


def test_rows_that_are_tensors_keep_their_type_and_gradients():
    rows = [torch.ones(2, 3, dtype=torch.bfloat16, requires_grad=True), torch.tensor([]), []]
    x = Ragged.from_lists(rows, levels=1)
    assert (x.dtype, x.values.shape, x.lengths.tolist()) == ("bfloat16", (2, 3), [2, 0, 0])
    (2 * x.values).sum().backward()
    assert rows[0].grad.tolist() == [[2] * 3] * 2
    nested = Ragged.from_lists([torch.arange(4).view(2, 2), torch.arange(3)[None]])
    assert (nested.to_lists(), nested.device.type) == ([[[0, 1], [2, 3]], [[0, 1, 2]]], "cpu")


def test_rows_that_are_tensors_are_converted_exactly():
    large = torch.tensor([2**62 + 1])
    assert Ragged.from_lists([large, torch.ones(1, dtype=torch.int8)]).to_lists() == [
        [2**62 + 1],
        [1],
    ]
    assert Ragged.from_lists([torch.arange(2)], dtype="int8").values.dtype == torch.int8
    with pytest.raises(InvalidArgumentError, match="which int32 cannot hold"):
        Ragged.from_lists([large], dtype="int32")
    with pytest.raises(InvalidArgumentError, match="would be rounded"):
        Ragged.from_lists([large, torch.ones(1) / 2])


def test_nested_tensors_of_the_same_rows_can_be_added():
    values, offsets = torch.ones(3, 2), torch.tensor([0, 1, 3])
    x, theirs = Ragged(values, offsets), torch.nested.nested_tensor_from_jagged(values, offsets)
    alike = [
        x.with_values(values * 1),
        Ragged(values * 1, offsets),
        Ragged.from_nested(theirs),
        kernels.bmm_add(x, torch.eye(2).expand(2, 2, 2)),
        kernels.unpad(kernels.to_dense(x), x),
        kernels.split(kernels.concat(x, x), x).left,
    ]
    assert sum([each.to_nested() for each in alike], theirs).values().tolist() == [[7, 7]] * 3


def test_a_nested_tensor_ignores_offsets_that_were_overwritten():
    x = Ragged(torch.ones(3), offsets := torch.tensor([0, 1, 3]))
    offsets.numpy()[1] = 2
    assert x.to_nested().offsets().tolist() == [0, 1, 3]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_keeps_a_batch(workers):
    batch = RaggedBatch(["a", "b"], torch.arange(3), [0, 2, 2, 3], torch.ones(3), rows=[2, 1])
    [got] = torch.utils.data.DataLoader([batch], batch_size=None, num_workers=workers)
    assert (type(got), got.rows.tolist()) == (RaggedBatch, [2, 1])
    assert (got.packed.to_lists(), got.packed.weights.tolist()) == ([[0, 1], [], [2]], [1] * 3)


@pytest.mark.parametrize(
    "sides", [[True, False], np.array([True, False]), torch.tensor([1, 0]) > 0]
)
def test_sides_as_bools(sides):
    cut = kernels.cutoff(Ragged.from_lists([[1, 2], [3, 4]]), 1, drop=sides)
    assert cut.kept.to_lists() == [[2], [3]]


def test_concat_promotes_under_autocast_alone():
    half, full = Ragged(torch.ones(1, dtype=torch.bfloat16), [0, 1]), torch.full((1, 1), 1.001)
    with torch.autocast("cpu"):
        assert torch.equal(kernels.concat(half, full).values, torch.cat([half.values, full[0]]))
    with pytest.raises(InvalidArgumentError, match="the dtypes of left and right differ"):
        kernels.concat(half, full)
