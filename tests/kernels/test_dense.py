"""to_dense, from_dense, unpad, to_sparse and tile against their oracles."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given

from jagtree import kernels
from jagtree.core.dtypes import FLOATS, NUMBERS, dtype_name
from jagtree.kernels import Ragged, RaggedBatch
from tests import oracles
from tests.kernels.cases import (
    ITEM_SHAPES,
    SIDES,
    blocks,
    host,
    numbers,
    repeated,
    rows_of,
    sources,
    typed,
    value_rows,
)
from tests.kernels.effort import examples

pytestmark = pytest.mark.usefixtures("everywhere")

WIDTHS = [None, None, "longest", 0, 1, 2, 4, 11]


def require_dense(source, dense, x, widths, fill, drop, pad):
    longest = oracles.longest(value_rows(x), x.levels)
    widths = widths if isinstance(widths, list) else [widths] + [None] * (x.levels - 1)
    widths = [n if width in (None, "longest") else width for width, n in zip(widths, longest)]
    item = x.values.shape[1:]
    assert (dense.shape, dense.dtype) == ((x.rows, *widths, *item), x.values.dtype)
    expected = oracles.to_dense(value_rows(x), widths, repeated(fill, x.dtype, item), drop, pad)
    assert blocks(dense, 1 + x.levels) == expected
    source.require_kind(dense)


def widths_for(source, x):
    return source.pick([source.pick(WIDTHS), [source.pick(WIDTHS) for _ in range(x.levels)]])


@examples(200, 60)
@given(sources())
def test_to_dense(source):
    x = source.ragged(NUMBERS)
    sides = source.option(x.rows, SIDES), source.option(x.rows, SIDES)
    options = widths_for(source, x), source.fill(x.dtype), *sides
    require_dense(source, kernels.to_dense(x, *options), x, *options)


@examples(80, 25)
@given(sources())
def test_to_dense_of_many_features(source):
    features = source.features(NUMBERS, rows=source.pick([None, 1, 3]))
    (drop, drops), (pad, pads) = (source.per_feature(features, SIDES) for _ in range(2))
    each = {name: widths_for(source, x) for name, x in features.items()}
    widths, fill = source.pick([each, source.pick(WIDTHS)]), source.count(1)
    dense = kernels.to_dense(features, widths, fill, drop, pad)
    assert list(dense) == list(features)
    for name, x in features.items():
        own = each[name] if widths is each else widths
        require_dense(source, dense[name], x, own, fill, drops[name], pads[name])


def test_the_default_width_is_the_declared_max_len():
    x = Ragged.from_lists([[1], [2, 3]], max_len=4)
    assert kernels.to_dense(x).tolist() == [[1, 0, 0, 0], [2, 3, 0, 0]]
    assert kernels.to_dense({"x": x})["x"].shape == (2, 4)
    assert kernels.to_dense(RaggedBatch.from_features({"x": x}))["x"].shape == (2, 4)
    assert kernels.to_dense(x, "longest").shape == (2, 2)


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_int64_max_stays_exact_as_a_fill(kind):
    top = 2**63 - 1
    dense = kernels.to_dense(Ragged(kind([top - 1, 5]), [0, 1, 1, 2]), 2, fill=top)
    assert dense.tolist() == [[top - 1, top], [top, top], [5, top]]
    assert kernels.from_dense(dense, fill=top).to_lists() == [[top - 1], [], [5]]


@examples(120, 40)
@given(sources())
def test_from_dense(source):
    dtype, item = source.item_type(NUMBERS)
    fill = source.pick([source.fill(dtype), math.nan]) if dtype in FLOATS else source.fill(dtype)
    others = [0.0, -0.0, math.nan, -math.nan, math.inf, 2] if dtype in FLOATS else [0, 1]
    shape = (source.count(5), source.pick([0, 1, 4, 70, 150]), *item)
    picks = source.random.integers(1, 1 + len(others), shape)
    picks *= source.random.random(shape) < source.pick([0, 0.02, 0.4])
    dense = source.given(typed([fill, *others], dtype)[picks])

    def is_fill(value):
        if isinstance(value, list):
            return all(map(is_fill, value))
        return value == fill or (value != value and fill != fill)

    lengths = map(len, oracles.from_dense(numbers(dense), is_fill))
    x = kernels.from_dense(dense, fill)
    assert rows_of(x) == [row[:length] for row, length in zip(blocks(dense, 2), lengths)]
    assert (x.dtype, x.values.shape[1:]) == (dtype, item)
    source.require_kind(x.values)


@examples(100, 40)
@given(sources())
def test_unpad(source):
    like, pad, (dtype, item) = source.ragged(["int8"]), source.side(), source.item_type(NUMBERS)
    widths = [n + source.count(2) for n in oracles.longest(rows_of(like), like.levels)]
    dense = source.bits((like.rows, *widths, *item), dtype)
    x = kernels.unpad(dense, source.pick([like, like.offsets]), pad)
    expected = oracles.unpad(blocks(dense, 1 + like.levels), rows_of(like), like.levels, pad)
    assert (rows_of(x), x.dtype, x.values.shape[1:]) == (expected, dtype, item)
    source.require_kind(x.values)


@examples(80, 20)
@given(sources())
def test_to_sparse(source):
    x = source.ragged()
    sparse = kernels.to_sparse(x)
    places = list(map(tuple, sparse.indices.T.tolist()))
    assert list(zip(places, blocks(sparse.values), strict=True)) == oracles.to_sparse(value_rows(x))
    assert sparse.shape == (x.rows, *oracles.longest(rows_of(x), x.levels), *x.values.shape[1:])
    assert sparse.weights is x.weights is None or blocks(sparse.weights) == blocks(x.weights)
    if x.dtype != "string":
        source.require_kind(sparse.indices, sparse.values, sparse.weights)


def test_a_sparse_result_is_a_coalesced_torch_tensor():
    coo = kernels.to_sparse(Ragged.from_lists([[[0, 2]], [], [[], [3]]])).to_torch()
    assert coo.is_coalesced()
    assert coo.values().tolist() == [0, 2, 3]
    assert coo.to_dense().tolist() == [[[0, 2], [0, 0]], [[0, 0], [0, 0]], [[0, 0], [3, 0]]]


def require_tiled(source, out, x, table, width, pad):
    zero = repeated(0, dtype_name(table.dtype), table.shape[1:])
    assert (out.shape, out.dtype) == ((x.rows, width, *table.shape[1:]), table.dtype)
    assert blocks(out, 2) == oracles.tile(x.to_lists(), blocks(table), width, zero, pad)
    source.require_kind(out)


def table_for(source):
    return source.bits((source.count(9, 1), *source.pick(ITEM_SHAPES)), source.pick(NUMBERS))


@examples(100, 30)
@given(sources())
def test_tile(source):
    table = table_for(source)
    x = source.ids(len(table) - 1)
    width, pad = source.count(7), source.option(x.rows, SIDES)
    require_tiled(source, kernels.tile(x, table, width, pad), x, table, width, pad)


@examples(60, 12)
@given(sources())
def test_tile_of_many_features(source):
    table = table_for(source)
    features = {f"f{index}": source.ids(len(table) - 1) for index in range(source.count(5, 1))}
    features["again"] = features["f0"]
    widths = {name: source.count(5) for name in features}
    pad, pads = source.per_feature(features, SIDES)
    out = kernels.tile(features, table, widths, pad)
    assert list(out) == list(features)
    for name, x in features.items():
        require_tiled(source, out[name], x, table, widths[name], pads[name])


def test_tiled_features_lie_end_to_end_in_one_buffer():
    batch = RaggedBatch(["a", "b"], [0, 1, 1], [0, 2, 2, 3], rows=[2, 1])
    out = kernels.tile(batch, np.array([10, 20]), {"a": 1, "b": 2})
    assert out.packed.tolist() == [10, 0, 20, 0]
    assert all(np.shares_memory(host(out[name]), out.packed) for name in out)


def test_an_empty_table_serves_empty_rows():
    assert kernels.tile(Ragged.from_lists([[]]), np.ones((0, 1)), 2).tolist() == [[[0], [0]]]
