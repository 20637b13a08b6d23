"""cross, hash_strings, modulo and bucketize against their oracles."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given

from jagtree import kernels
from jagtree.core.dtypes import FLOATS, INTEGERS, dtype_name
from jagtree.core.ops import Cross
from jagtree.kernels import Ragged
from jagtree.kernels.context import Context
from jagtree.kernels.executor import execute
from tests import oracles
from tests.kernels.cases import blocks, host, nest, numbers, sources, typed
from tests.kernels.effort import examples

pytestmark = pytest.mark.usefixtures("everywhere")

MODULI = [1, 2, 3, 1000, 1024, 2**32 - 1, 2**32 + 1, 10**18 + 9, 2**63 - 1, 2**63]


def weighted_rows(x):
    weights = [1] * len(x.values) if x.weights is None else numbers(x.weights)
    return nest(list(zip(x.values.tolist(), weights, strict=True)), x)


def cross_side(source, rows):
    """Ids from the whole range of their type, many of them repeated."""
    x = source.ids(0, rows, source.weights_type())
    pool = host(source.bits((source.pick([1, 4, 60]),), x.dtype))
    return x.with_values(source.given(source.random.choice(pool, len(x.values))))


@examples(150, 20)
@given(sources())
def test_cross(source):
    n, m = source.count(5), source.count(5)
    chosen = source.random.integers(0, n + 1, m)
    mode, x_count, y_count, pairs = source.pick(
        [
            ("equal", n, n, zip(range(n), range(n))),
            ("shortest", n, m, zip(range(n), range(m))),
            ("broadcast", 1, m, zip([0] * m, range(m))),
            ("broadcast", n, 1, zip(range(n), [0] * n)),
            (source.given(chosen), n + 1, m, zip(chosen, range(m))),
        ]
    )
    x, y = cross_side(source, x_count), cross_side(source, y_count)
    duplicates, buckets = source.pick(["sum", "first"]), source.pick([None, source.pick(MODULI)])
    out = kernels.cross(x, y, duplicates, mode, buckets)

    x_rows, y_rows, pairs = weighted_rows(x), weighted_rows(y), list(pairs)
    paired = [x_rows[i] for i, _ in pairs], [y_rows[j] for _, j in pairs]
    expected = oracles.cross(*paired, duplicates, buckets)
    given = {"float32" if w is None else dtype_name(w.dtype) for w in (x.weights, y.weights)}
    dtype = given.pop() if len(given) == 1 else "float64" if "float64" in given else "float32"
    assert (out.dtype, dtype_name(out.weights.dtype)) == ("int64", dtype)
    assert out.to_lists() == [[id_ for id_, _ in row] for row in expected]
    assert numbers(out.weights) == numbers(typed([w for row in expected for _, w in row], dtype))
    source.require_kind(out.values, out.weights)


@pytest.mark.parametrize("length", [3, 130], ids=["compared on a GPU", "sorted on a GPU"])
@pytest.mark.parametrize("repeat", [None, (0, 0), (0, 2), (1, 0), (1, 2)])
def test_weights_stay_off_the_wire_only_if_no_id_repeats(length, repeat):
    sides = [[[1, 2] for _ in range(3)], [list(range(length)) for _ in range(3)]]
    if repeat:
        side, row = repeat
        sides[side][row].append(1)
    op = Cross(*map(Ragged.from_lists, sides))
    op.is_for_reply = True
    assert (execute(op, Context.for_caller(None)).weights is None) == (repeat is None)


def test_cross_gives_the_documented_ids():
    out = kernels.cross(Ragged.from_lists([[1001], [0]]), Ragged.from_lists([[1], [0]]))
    assert out.to_lists() == [[-7808879811642834040], [-225561400196578416]]


@pytest.mark.parametrize("kind", ["murmur", "farm"])
def test_hash_strings_of_every_length(kind):
    random, oracle = np.random.default_rng(0), getattr(oracles, kind)
    strings = [random.bytes(size) for size in [*range(270), 1000, 4096]]
    assert kernels.hash_strings(strings, kind).tolist() == list(map(oracle, strings))
    for alone in strings[:17]:  # with nothing before it in the buffer
        assert kernels.hash_strings([alone], kind).tolist() == [oracle(alone)]


def test_text_is_hashed_as_utf8():
    expected = [[oracles.murmur(b"\xc3\xa9"), 0], []]
    assert kernels.hash_strings(Ragged.from_lists([["é", ""], []])).to_lists() == expected
    assert kernels.hash_strings(np.array(["é", ""])).tolist() == expected[0]


def require_mapped(source, out, x, function):
    """`out` is `x` with `function` of each value."""
    if isinstance(x, Ragged):
        assert [each.tolist() for each in out.offsets] == [each.tolist() for each in x.offsets]
        assert out.weights is x.weights is None or blocks(out.weights) == blocks(x.weights)
        if x.dtype != "string":
            source.require_kind(out.values, out.weights)
        out, x = out.values, x.values
    assert (tuple(out.shape), dtype_name(out.dtype)) == (tuple(x.shape), "int64")
    values = blocks(x) if x.dtype == "string" else numbers(x.reshape(-1))
    assert out.reshape(-1).tolist() == list(map(function, values))


@examples(40, 10)
@given(sources())
def test_hash_strings(source):
    x, kind = source.ragged(["string"]), source.pick(["murmur", "farm"])
    require_mapped(source, kernels.hash_strings(x, kind), x, getattr(oracles, kind))


@examples(100, 40)
@given(sources())
def test_modulo(source):
    x, n = source.ragged(INTEGERS), source.pick([source.pick(MODULI), source.count(2**63, 1)])
    x = source.pick([x, x.values])
    require_mapped(source, kernels.modulo(x, n), x, lambda id_: oracles.modulo(id_, n))


@pytest.mark.parametrize("n", MODULI)
def test_modulo_beside_each_multiple(n):
    multiples = [0, n, 2**63 // n * n, 2**64 // n * n]
    ids = [(multiple + step) % 2**64 for multiple in multiples for step in (-1, 0, 1)]
    assert kernels.modulo(np.array(ids, np.uint64), n).tolist() == [id_ % n for id_ in ids]


@examples(150, 40)
@given(sources())
def test_bucketize(source):
    x, dtype = source.ragged(INTEGERS + FLOATS), source.pick(INTEGERS + FLOATS)
    bounds = numbers(source.bits((source.pick([0, 1, 5, 48, 49, 130]),), dtype))
    if dtype in (x.dtype, "float64"):
        bounds += numbers(x.values.reshape(-1))[:5]
    bounds = typed(sorted(bound for bound in bounds if bound == bound), dtype)
    exact = numbers(bounds)
    if x.dtype in FLOATS[:-1]:
        exact = [oracles.rounded(bound, x.dtype) for bound in exact]
    x = source.pick([x, x.values])
    out = kernels.bucketize(x, source.given(bounds))
    require_mapped(source, out, x, lambda value: oracles.bucketize(value, exact))


@pytest.mark.parametrize(
    ("values", "bounds"),
    [
        (np.array([2**53, 2**53 + 1, 2**63 - 1]), [2**53 + 1, 2**63 - 1]),
        (np.array([-(2**63), 0, 1, 2**63 - 1]), [-math.inf, 0.5, 2.0**63, math.inf]),
        (np.array([0, 2**63, 2**64 - 1], np.uint64), [-1, 2**63 - 1]),
        (np.array([2.0**53, 2.0**63, math.nan]), [2**53 + 1, 2**63 - 1]),
    ],
)
def test_bucketize_compares_exactly_across_types(values, bounds):
    expected = [oracles.bucketize(value, bounds) for value in values.tolist()]
    assert kernels.bucketize(values, bounds).tolist() == expected


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_value_is_in_the_bucket_that_starts_at_it_in_every_float_type(dtype):
    bounds = [tenths / 10 for tenths in range(5, 51)]
    values = torch.tensor(bounds, dtype=getattr(torch, dtype))
    theirs = torch.bucketize(values, values, right=True).tolist()
    assert kernels.bucketize(values, bounds).tolist() == theirs == list(range(1, 47))


def test_a_single_number_gives_a_single_id():
    assert (kernels.modulo(-1, 1000).tolist(), kernels.bucketize(2.5, [1, 3]).tolist()) == (615, 1)
