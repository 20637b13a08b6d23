"""bmm_add against its oracle."""

import numpy as np
import pytest
from hypothesis import given

from jagtree import kernels
from jagtree.core.dtypes import FLOATS
from jagtree.kernels import Ragged
from tests import oracles
from tests.kernels.cases import blocks, nest, numbers, sources, typed
from tests.kernels.effort import examples

pytestmark = pytest.mark.usefixtures("everywhere")


def expected_items(x, dense, bias):
    rows = oracles.bmm_add(nest(numbers(x.values), x), numbers(dense), bias)
    return [item for row in rows for item in row]


@examples(60, 25)
@given(sources())
def test_whole_numbers_multiply_exactly(source):
    offsets = source.offsets(source.count(3), shortest=source.pick([0, 0, 0, 0, 60]))
    rows, size = len(offsets[0]) - 1, int(offsets[0][-1])
    inner, columns = source.pick([(0, 2), (2, 0), (1, 1), (3, 5), (8, 16), (35, 3), (2, 70)])
    dtypes = source.pick([[source.pick(FLOATS)] * 3, [source.pick(FLOATS) for _ in range(3)]])
    weights = source.pick([None, source.bits((size,), "float32")])
    x = Ragged(source.whole_numbers((size, inner), dtypes[0]), offsets, weights)
    dense = source.whole_numbers((rows, inner, columns), dtypes[1], -1, 1)
    bias = source.pick([None, source.whole_numbers((rows, columns), dtypes[2])])

    out = kernels.bmm_add(x, dense, bias)
    assert (out.dtype, out.values.shape) == (x.dtype, (size, columns))
    assert out.offsets[0].tolist() == offsets[0].tolist()
    biases = [[0] * columns] * rows if bias is None else numbers(bias)
    assert numbers(out.values) == expected_items(x, dense, biases)
    assert weights is out.weights is None or blocks(out.weights) == blocks(weights)
    source.require_kind(out.values, out.weights)


@pytest.mark.parametrize(
    ("dtype", "error"),
    [("float16", 1e-3), ("bfloat16", 8e-3), ("float32", 1e-5), ("float64", 1e-13)],
)
def test_fractions_agree_within_rounding(dtype, error):
    random = np.random.default_rng(0)
    values, dense, bias = (
        typed(random.normal(size=s), dtype) for s in [(9, 70), (3, 70, 5), (3, 5)]
    )
    x = Ragged(values, [0, 2, 2, 9])
    found = numbers(kernels.bmm_add(x, dense, bias).values)
    np.testing.assert_allclose(found, expected_items(x, dense, numbers(bias)), error, error)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_summed_in_float32(dtype):
    x = Ragged(typed([[4096] + [1] * 64 + [-4096]], dtype), [0, 1])
    assert kernels.bmm_add(x, typed(np.ones((1, 66, 1)), dtype)).to_lists() == [[[64]]]


@pytest.mark.filterwarnings("ignore:invalid value")  # from the interpreter's NumPy
def test_a_nan_stays_in_its_own_row():
    dense = np.ones((3, 1, 1))
    dense[1] = np.nan
    out = kernels.bmm_add(Ragged(np.array([[1], [np.inf], [2]]), [0, 1, 2, 3]), dense)
    np.testing.assert_array_equal(out.values, [[1], [np.nan], [2]])
