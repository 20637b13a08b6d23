"""cutoff, concat, split and topk_index against their oracles."""

import numpy as np
import pytest
import torch
from hypothesis import given

from jagtree import kernels
from jagtree.core.dtypes import NUMBERS
from jagtree.kernels import Ragged, RaggedBatch
from tests import oracles
from tests.kernels.cases import (
    ANY_DTYPE,
    SIDES,
    blocks,
    contents,
    repeated,
    rows_of,
    sources,
    type_of,
    value_rows,
)
from tests.kernels.effort import examples

pytestmark = pytest.mark.usefixtures("everywhere")

KEEPS = [0, 1, 2, 4, 11]


def require_cut(source, cut, x, keep, drop, pad):
    kept, dropped, padded = oracles.cutoff(rows_of(x), x.levels, keep, drop, pad)
    assert (rows_of(cut.kept), cut.dropped.tolist(), cut.padded.tolist()) == (kept, dropped, padded)
    assert type_of(cut.kept) == type_of(x)
    assert cut.kept.max_len == (max(keep, default=0) if isinstance(keep, list) else keep)
    if x.dtype == "string":
        return
    source.require_kind(cut.kept.values, cut.kept.weights, cut.dropped, *cut.kept.offsets)
    fill = source.fill(x.dtype)
    widths = [cut.kept.max_len, *oracles.longest(kept, x.levels)[1:]]
    blank = repeated(fill, x.dtype, x.values.shape[1:])
    expected = oracles.to_dense(value_rows(cut.kept), widths, blank, pad=pad)
    assert blocks(cut.to_dense(fill), 1 + x.levels) == expected


@examples(150, 40)
@given(sources())
def test_cutoff(source):
    x = source.ragged()
    options = [source.option(x.rows, choices) for choices in (KEEPS, SIDES, SIDES)]
    require_cut(source, kernels.cutoff(x, *options), x, *options)


@examples(80, 12)
@given(sources())
def test_cutoff_of_many_features(source):
    features = source.features(rows=source.pick([None, 1, 3]))
    given, each = zip(*(source.per_feature(features, choices) for choices in (KEEPS, SIDES, SIDES)))
    cuts = kernels.cutoff(features, *given)
    assert list(cuts) == list(cuts.kept) == list(cuts.dropped) == list(features)
    assert isinstance(cuts.kept, RaggedBatch) or not isinstance(features, RaggedBatch)
    for name, x in features.items():
        require_cut(source, cuts[name], x, *(option[name] for option in each))
        assert rows_of(cuts.kept[name]) == rows_of(cuts[name].kept)
        assert cuts.dropped[name].tolist() == cuts[name].dropped.tolist()
        assert cuts.padded[name].tolist() == cuts[name].padded.tolist()
    if all(x.dtype != "string" for x in features.values()):
        assert contents(cuts.to_dense(1)) == contents({n: c.to_dense(1) for n, c in cuts.items()})


def test_cutoff_takes_options_as_arrays_and_keeps_its_own_copy():
    keep = np.array([1, 2], np.uint8)
    cut = kernels.cutoff(Ragged.from_lists([[1, 2, 3], [4]]), keep, np.array(["left", "right"]))
    keep[:] = 9
    assert (cut.kept.to_lists(), cut.padded.tolist()) == ([[3], [4]], [0, 1])


def test_no_features_give_no_results():
    assert dict(kernels.cutoff({}, 3)) == dict(kernels.to_dense({})) == {}
    assert dict(kernels.tile({}, np.ones((2, 2)), 3)) == {}


def test_arrays_and_tensors_together_give_tensors():
    array, tensor = Ragged([1], [0, 1]), Ragged(torch.tensor([2]), [0, 1], np.ones(1))
    cuts = kernels.cutoff({"array": array, "tensor": tensor}, 1)
    for x in kernels.concat(array, tensor), kernels.cross(array, tensor), *cuts.kept.values():
        assert x.device == torch.device("cpu")
    assert kernels.concat(array, tensor).to_lists() == [[1, 2]]


def two_sides(source):
    rows, levels, prefix = source.count(6), source.count(3, 1), source.count(2)
    kind = *source.item_type(ANY_DTYPE), source.weights_type()
    left = source.filled(source.offsets(rows, levels), *kind)
    return left, source.filled(source.offsets(rows, levels, shortest=prefix), *kind), prefix


@examples(100, 30)
@given(sources())
def test_concat(source):
    left, right, prefix = two_sides(source)
    both = kernels.concat(left, right, prefix)
    assert rows_of(both) == oracles.concat(rows_of(left), rows_of(right), prefix)
    assert type_of(both)[:3] == type_of(left)[:3]
    source.require_kind(both.values, both.weights)


@examples(60, 20)
@given(sources())
def test_concat_with_dense_sides(source):
    rows, prefix, (dtype, item) = source.count(5), source.count(2), source.item_type(NUMBERS)
    sides, expected = [], []
    for is_dense in source.pick([(True, False), (False, True), (True, True)]):
        if is_dense:
            sides.append(source.bits((rows, source.count(4, prefix), *item), dtype))
        else:
            sides.append(source.filled(source.offsets(rows, shortest=prefix), dtype, item))
        expected.append(blocks(sides[-1], 2) if is_dense else rows_of(sides[-1]))
    both = kernels.concat(*sides, prefix=prefix)
    assert rows_of(both) == oracles.concat(*expected, prefix)
    assert all(type_of(both) == type_of(side) for side in sides if isinstance(side, Ragged))
    source.require_kind(both.values)


def test_a_side_without_weights_has_weights_of_one():
    weighted = Ragged(np.array([1, 2]), [0, 1, 2], np.array([0.5, 0.25], np.float16))
    both = kernels.concat(Ragged.from_lists([[7], []]), weighted)
    assert (both.weights.tolist(), both.weights.dtype) == ([1, 0.5, 0.25], np.float16)


@examples(100, 25)
@given(sources())
def test_split(source):
    prefix, fixed = source.count(2), source.count(2)
    offsets = source.offsets(levels=source.count(3, 1), shortest=prefix + fixed)
    x = source.filled(offsets, *source.item_type(ANY_DTYPE), source.weights_type())
    total = np.array(x.lengths.tolist(), np.int64)
    left = source.random.integers(0, total - prefix + 1)
    as_left, as_right = np.cumsum([0, *left]), np.cumsum([0, *total - left])
    sides, lengths = source.pick(
        [
            ({"left": source.given(as_left)}, left),
            ({"right": as_right.tolist()}, left),
            ({"left": Ragged(np.zeros(as_left[-1]), as_left), "right": as_right}, left),
            ({"left": fixed}, [fixed] * x.rows),
            ({"right": fixed + prefix}, total - fixed - prefix),
        ]
    )
    halves = kernels.split(x, prefix=prefix, **sides)
    assert tuple(map(rows_of, halves)) == oracles.split(rows_of(x), lengths, prefix)
    for half in halves:
        assert type_of(half) == type_of(x)
        source.require_kind(half.values, half.weights)


@examples(100, 20)
@given(sources())
def test_topk_index(source):
    x = source.ragged(["int64"], rows=source.count(6, 1), levels=1)
    keep, drop, pad = source.pick(KEEPS), source.side(), source.side()
    cut = kernels.cutoff(x, keep, drop, pad)
    rows = source.pick([None, source.random.integers(0, x.rows, source.count(8))])
    shape = (x.rows if rows is None else len(rows), source.count(5))
    topk = source.random.choice([*range(-2, keep + 2), -(2**63), 2**63 - 1], shape)
    offsets = source.pick([x, x.offsets[0]])
    found = kernels.topk_index(
        offsets, cut.dropped, cut.padded, source.given(topk), rows, drop, pad
    )
    chosen = range(x.rows) if rows is None else rows
    expected = oracles.topk_index(x.lengths.tolist(), keep, drop, pad, topk.tolist(), chosen)
    assert found.to_lists() == expected
    source.require_kind(found.values)


def test_topk_index_after_the_widest_cutoff():
    x = Ragged.from_lists([[5, 6]])
    cut = kernels.cutoff(x, 2**63 - 1, pad="left")
    topk = [[2**63 - 2, -(2**63), 0, 2**63 - 3]]
    assert kernels.topk_index(x, cut.dropped, cut.padded, topk, pad="left").to_lists() == [[1, 0]]
