"""Whatever a caller's numbers come in, an id keeps its value or is refused by name."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError
from jagtree.kernels import Ragged, RaggedBatch
from jagtree.trees import build_by_category, insert_items

BIG = 2**53 + 1


@pytest.mark.parametrize("dtype", [None, "int64", "uint64"])
@pytest.mark.parametrize("first", [BIG, 5])
@pytest.mark.parametrize("other", [[0], np.zeros(1, np.int8), torch.zeros(1, dtype=torch.int64)])
def test_unsigned_ids_beside_signed_ones_stay_integers(dtype, first, other):
    x = Ragged.from_lists([np.array([first], np.uint64), other], dtype=dtype)
    assert (x.to_lists(), x.dtype) == ([[first], [0]], dtype or "uint64")


def test_mixed_ids_are_exact_in_every_call():
    assert Ragged.from_lists([np.uint64([BIG]), [-1]]).to_lists() == [[BIG], [-1]]
    assert kernels.to_dense(Ragged([np.uint64([BIG, 1]), [2, 3]], [0, 2]))[0, 0, 0] == BIG
    assert kernels.modulo([np.uint64(BIG), 0], 10).tolist() == [3, 0]
    assert kernels.bucketize([BIG - 1, BIG], [0, np.uint64(BIG)]).tolist() == [1, 2]
    tree = build_by_category([np.uint64(BIG), 0], [0, 0], attributes={"shop": [0, np.uint64(BIG)]})
    assert tree.item_ids.tolist() == [0, BIG]
    assert kernels.attributes(tree, [1])["shop"].tolist() == [BIG]


def test_floats_stay_floats_and_quantities_may_be_given_as_integers():
    assert Ragged.from_lists([[1.0, 2.0**60]]).dtype == "float64"
    assert Ragged.from_lists([[1, 0.5, 2**60]]).to_lists() == [[1, 0.5, 2**60]]
    assert Ragged.from_lists([[2**24 + 1]], dtype="float32").to_lists() == [[2**24]]
    assert np.isnan(Ragged(pa.array([0.5, None]), [0, 2]).values[1])


def inserted(old, new):
    tree = build_by_category([1, 2], [0, 0], attributes={"a": old})
    return insert_items(tree, [3], attributes={"a": new})


REFUSED = {
    rf"values\[1\] is {BIG}, which would be rounded": lambda: Ragged.from_lists([[0.5, BIG]]),
    rf"values\[0\] is {BIG}, which would be": lambda: Ragged.from_lists([[BIG, float("nan")]]),
    f"is {BIG}, which float64 cannot hold": lambda: Ragged.from_lists([[BIG]], dtype="float64"),
    "a float64 too large to tell": lambda: Ragged.from_lists([[float(BIG)]], dtype="int64"),
    "a float32 too large to tell": lambda: Ragged.from_lists([np.float32([2**24])], dtype=int),
    "one that fits int64": lambda: Ragged.from_lists([np.uint64([2**63]), [-1]]),
    r"values\[1\] is None": lambda: Ragged.from_lists([[1, None]]),
    r"values\[1\] is null": lambda: Ragged(pa.array([1, None]), [0, 2]),
    r"x\[2\] is null": lambda: kernels.modulo(pa.chunked_array([[BIG], [1, None]]), 2),
    r"a\[1\] is null": lambda: inserted(pa.array([BIG, None]), [1]),
    r"values\[2\] is null": lambda: Ragged(np.ma.array([1, 2, 3], mask=[0, 0, 1]), [0, 3]),
    r"values\[3\] is null": lambda: Ragged([pa.array([1, 2]), pa.array([3, None])], [0, 2]),
    r"values\[0\] is null": lambda: Ragged(pa.nulls(1, pa.int64()), [0, 1]),
    rf"x\[1\] is {BIG}, which": lambda: kernels.bucketize(pa.table({"a": [0.5], "b": [BIG]}), [1]),
    rf"'a'\[0\] is {BIG}, which float64 cannot": lambda: inserted([0.5, 1], [BIG]),
    r"'a'\[0\] .* may have been rounded": lambda: inserted([1, 2], [float(BIG)]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_change_a_value_is_named(message):
    with pytest.raises(InvalidArgumentError, match=message):
        REFUSED[message]()


@pytest.mark.parametrize("target", [torch.int32, torch.float16, torch.zeros(1, dtype=torch.int8)])
def test_to_takes_a_device_alone(target):
    x = Ragged(torch.tensor([1, 2]), [0, 2], torch.tensor([0.5, 0.25]))
    batch = kernels.sample(build_by_category([1, 2], [0, 0]), [1], 1)
    for holder in (x, batch):
        with pytest.raises(InvalidArgumentError, match="expected one such as 'cpu'"):
            holder.to(target)
    assert x.to("cpu").weights.tolist() == [0.5, 0.25]


def deduplicated(keys, inverse):
    """The methods of a KeyedJaggedTensor. `tests/peers` has the real one."""
    return SimpleNamespace(
        keys=lambda: ["a", "b"],
        values=lambda: torch.arange(4),
        weights_or_none=lambda: torch.arange(4) / 2,
        offsets=lambda: torch.tensor([0, 2, 3, 4]),
        stride_per_key=lambda: [2, 1],
        inverse_indices_or_none=lambda: (keys, torch.tensor(inverse)),
    )


def test_inverse_indices_give_a_row_for_each_example():
    batch = RaggedBatch.from_kjt(deduplicated(["b", "a"], [[0, 0, 0], [1, 0, 1]]))
    assert (batch["a"].to_lists(), batch["b"].to_lists()) == ([[2], [0, 1], [2]], [[3]] * 3)
    assert batch["a"].weights.tolist() == [1, 0, 0.5, 1]
    with pytest.raises(InvalidArgumentError, match=r"inverse_indices\['b'\]\[0\] is 1"):
        RaggedBatch.from_kjt(deduplicated(["a", "b"], [[1], [1]]))
    with pytest.raises(InvalidArgumentError, match="no row for the key 'b'"):
        RaggedBatch.from_kjt(deduplicated(["a"], [[1]]))
