"""Each refusal names the argument, the position and the value, and says what was expected."""

import numpy as np
import pytest
import torch

from jagtree import kernels as k
from jagtree.core.errors import DeviceError, InvalidArgumentError
from jagtree.kernels import Pipeline, Ragged

X = Ragged.from_lists([[1, 2, 3], [4]])
THREE_ROWS = Ragged.from_lists([[1], [], [2]])
FLOATS = Ragged.from_lists([[0.5], []])
WORDS = Ragged.from_lists([["a"], []])
NESTED = Ragged.from_lists([[[1]], []])
VECTORS = Ragged(np.ones((4, 2)), [0, 3, 4])
MANY = {"a": X, "b": X}
TABLE = np.ones((4, 2))

REFUSALS = {
    "x is of type list; expected a Ragged": lambda: k.cutoff([[1]], 1),
    "keep is -1; expected 0 or more": lambda: k.cutoff(X, -1),
    "keep[1] is -2; expected 0 or more": lambda: k.cutoff(X, [1, -2]),
    "keep is 1.5; expected an integer": lambda: k.cutoff(X, 1.5),
    "keep is None; expected an integer": lambda: k.cutoff(X, None),
    "keep has dtype float64; expected integers": lambda: k.cutoff(X, [1.5, 2]),
    "keep has shape (1,); expected one value, or one for each of 2 rows": lambda: k.cutoff(X, [1]),
    "drop is True; expected 'left' or 'right'": lambda: k.cutoff(X, 1, True),
    "pad[1] is 'up'; expected 'left' or 'right'": lambda: k.cutoff(X, 1, pad=["left", "up"]),
    "keep is ambiguous for many features: give one value": lambda: k.cutoff(MANY, [1, 2]),
    "keep['b'] is missing": lambda: k.cutoff(MANY, {"a": 1}),
    "keep['c'] names no feature": lambda: k.cutoff(MANY, {"a": 1, "b": 1, "c": 1}),
    "keep['b'] is -1; expected 0 or more": lambda: k.cutoff(MANY, {"a": 1, "b": -1}),
    "keep['b'][1] is -1; expected 0 or more": lambda: k.cutoff(MANY, np.array([[1, 1], [1, -1]])),
    "x['b'] is of type int; expected a Ragged": lambda: k.cutoff({"a": X, "b": 3}, 1),
    "fill is 2.75, which int64 cannot hold": lambda: k.to_dense(X, fill=2.75),
    "fill is 9223372036854775808, which int64 cannot hold": lambda: k.to_dense(X, fill=2**63),
    "fill is -1, which uint8 cannot hold": lambda: k.from_dense(np.ones((1, 1), np.uint8), -1),
    "fill is 1000000.0, which float16 cannot": lambda: k.from_dense(np.ones((1, 1), "f2"), 1e6),
    "fill is 'a'; expected a number": lambda: k.to_dense(MANY, fill="a"),
    "widths is [1]; expected one width for each of 2 levels": lambda: k.to_dense(NESTED, [1]),
    "widths[1] is -1; expected 0 or more": lambda: k.to_dense(NESTED, [1, -1]),
    "widths['b'] is 0.5; expected an integer": lambda: k.to_dense(MANY, {"a": 1, "b": 0.5}),
    "x has dtype string; expected numbers (hash_strings makes": lambda: k.to_dense(WORDS),
    "dense has shape (3,); expected [rows, width, ...]": lambda: k.from_dense([1, 2, 3]),
    "dense is a Ragged; expected an array [rows, width, ...]": lambda: k.from_dense(X),
    "row 0 of offsets has 3 items, but axis 1 of dense is only 2": lambda: k.unpad(TABLE[:2], X),
    "the rows of dense and offsets differ: 4 and 2": lambda: k.unpad(TABLE, X),
    "x.values[3] is 4; expected an index into the table's 4 rows": lambda: k.tile(X, TABLE, 1),
    "x['b'].values[0] is -1; expected an index into": lambda: k.tile(
        {"a": THREE_ROWS, "b": Ragged([-1], [0, 1])}, TABLE, 1
    ),
    "x has dtype float64; expected integers": lambda: k.tile(FLOATS, TABLE, 1),
    "width['a'] is -1; expected 0 or more": lambda: k.tile(MANY, TABLE, {"a": -1, "b": 1}),
    "y has dtype float64; expected integers": lambda: k.cross(X, FLOATS),
    "y has 2 levels; expected 1": lambda: k.cross(X, NESTED),
    "x has 2 rows and y has 3; rows='equal' expects equal counts": lambda: k.cross(X, THREE_ROWS),
    "rows='broadcast' expects one row on either": lambda: k.cross(X, THREE_ROWS, rows="broadcast"),
    "rows[1] is 2; expected one of the 2 rows of x": lambda: k.cross(X, X, rows=[0, 2]),
    "the length of rows and the rows of y differ: 1 and 2": lambda: k.cross(X, X, rows=[0]),
    "duplicates is 'last'; expected 'sum' or 'first'": lambda: k.cross(X, X, "last"),
    "buckets is 0; expected 1 to 9223372036854775808": lambda: k.cross(X, X, buckets=0),
    "dropped[1] is 2; expected 0 to 1": lambda: k.topk_index(X, [0, 2], [0, 0], [[0], [0]]),
    "padded[0] is -1; expected 0 or more": lambda: k.topk_index(X, [0, 0], [-1, 0], [[0], [0]]),
    "rows[0] is 2; expected one of the 2": lambda: k.topk_index(X, [0, 0], [0, 0], [[0]], [2]),
    "topk has 1 rows and offsets 2; pass rows=": lambda: k.topk_index(X, [0, 0], [0, 0], [[0]]),
    "row 1 of right has 1 items; expected at least the prefix, 2": lambda: k.concat(X, X, 2),
    "the dtypes of left and right differ: 'int64' and 'float64'": lambda: k.concat(X, FLOATS),
    "the rows of left and right differ: 2 and 3": lambda: k.concat(X, THREE_ROWS),
    "the levels of left and right differ: 1 and 2": lambda: k.concat(X, NESTED),
    "the item shapes of left and right differ: () and (2,)": lambda: k.concat(FLOATS, VECTORS),
    "split needs left= or right=": lambda: k.split(X),
    "right takes 2 items of row 1, but x has only 1 there": lambda: k.split(X, right=2),
    "row 0 of x has 3 items; left and right add up to 2": lambda: k.split(X, 1, 1),
    "left[2] is 0, after 1; offsets never decrease": lambda: k.split(X, [0, 1, 0]),
    "row 1 of right has 0 items; expected at least the prefix, 1": lambda: k.split(X, 1, prefix=1),
    "x has items of shape (); expected vectors": lambda: k.bmm_add(FLOATS, np.ones((2, 1, 1))),
    "K in x and dense differ: 2 and 3": lambda: k.bmm_add(VECTORS, np.ones((2, 3, 1))),
    "the rows of x and dense differ: 2 and 1": lambda: k.bmm_add(VECTORS, np.ones((1, 2, 1))),
    "N in dense and bias differ: 1 and 2": lambda: k.bmm_add(
        VECTORS, np.ones((2, 2, 1)), TABLE[:2]
    ),
    "x has dtype int64; expected string": lambda: k.hash_strings(X),
    "x[1] is 2; expected a string": lambda: k.hash_strings(["a", 2]),
    "kind is 'md5'; expected 'murmur' or 'farm'": lambda: k.hash_strings(WORDS, "md5"),
    "n is 2.0; expected an integer": lambda: k.modulo(X, 2.0),
    "bounds[1] is 1, after 2; expected ascending": lambda: k.bucketize(X, [2, 1]),
    "bounds[0] is NaN; expected a number": lambda: k.bucketize(X, [np.nan]),
    "%0 is a pipeline's Value; expected data": lambda: k.modulo(Pipeline().input("x"), 2),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(InvalidArgumentError) as caught:
        REFUSALS[message]()
    assert message in str(caught.value)


def test_tensors_on_other_devices_are_refused():
    with pytest.raises(DeviceError, match="a tensor is on meta; expected the CPU or a CUDA device"):
        k.modulo(torch.empty(2, dtype=torch.int64, device="meta"), 2)
