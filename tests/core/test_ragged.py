"""Ragged, RaggedBatch and Strings: the one place where offsets are checked."""

import pickle

import numpy as np
import pytest
import torch

from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ragged import Ragged, RaggedBatch
from jagtree.core.strings import Strings

X = Ragged.from_lists([[1, 2], [], [3]], [[0.5, 1], [], [2]])
lists = Ragged.from_lists

REFUSALS = {
    "offsets[0] is 1; expected 0": lambda: Ragged([1], [1, 1]),
    "offsets[2] is 1, after 2; offsets never decrease": lambda: Ragged([1], [0, 2, 1]),
    "offsets[1] is 2; expected 1, the number of values": lambda: Ragged([1], [0, 2]),
    "offsets[0][1] is 2; expected 1, the number of lists in offsets[1]": (
        lambda: Ragged([1], [[0, 2], [0, 1]])
    ),
    "offsets[2] is -9223372036854775808, after": lambda: Ragged([1], [0, 2**63 - 1, -(2**63), 1]),
    "offsets has shape (0,); expected [rows + 1]": lambda: Ragged([], []),
    "offsets has dtype float64; expected int32 or int64": lambda: Ragged([1], [0.0, 1.0]),
    "offsets has dtype int16; expected int32 or int64": lambda: Ragged([], np.zeros(1, np.int16)),
    "row 1 has 0 items; min_len is 1": lambda: lists([[1], []], min_len=1),
    "row 0 has 2 items; max_len is 1": lambda: lists([[1, 2]], max_len=1),
    "max_len is 1; expected 2 or more": lambda: lists([], min_len=2, max_len=1),
    "values is a single number; expected shape [total, ...]": lambda: Ragged(1, [0, 1]),
    "values has dtype complex128; expected bool, integers": lambda: Ragged([1j], [0, 1]),
    "values has 1 items; expected 3, where the offsets end": lambda: X.with_values([1]),
    "weights has shape (1,); expected (3,), one per item": lambda: X.with_values(X.values, [1.0]),
    "weights has dtype int64; expected floats": lambda: X.with_values(X.values, X.values),
    "weights must be nested exactly as the rows are": lambda: lists([[1], []], [[], [1.0]]),
    "rows: entry 1 of level 0 is 2; expected a list": lambda: lists([[1], 2]),
    "levels is 0; expected 1 or more": lambda: lists([[1]], levels=0),
    "values[1] is None; expected a number of at most 64 bits": lambda: lists([[1, None]]),
    "values[0] is 18446744073709551616; expected a number": lambda: lists([[2**64]]),
    "values[1] is 9223372036854775808; expected one that fits int64": lambda: lists([[-1, 2**63]]),
    "values[1] is 'a'; expected a number": lambda: lists([[1, "a"]]),
    "values[1] is 1; expected a string": lambda: lists([["a", 1]]),
    "values[1] is 300, which uint8 cannot hold": lambda: lists([[1, 300]], dtype="uint8"),
    "values[0] is 1.5, which int64 cannot hold": lambda: lists([[1.5]], dtype=int),
    "values[0] is 100000.0, which float16 cannot hold": lambda: lists([[1e5]], dtype="float16"),
    "string offsets[1] is 3; expected 2, the number of bytes": lambda: Strings(b"ab", [0, 3]),
    "names has 'a' twice": lambda: RaggedBatch(["a", "a"], [], [0]),
    "names is 'ab'; expected one or more strings": lambda: RaggedBatch("ab", [], [0]),
    "3 rows do not divide among 2 features": lambda: RaggedBatch(["a", "b"], X.values, X.offsets),
    "rows is [1, 1]; expected 2 counts that add up to 3": (
        lambda: RaggedBatch(["a", "b"], X.values, X.offsets, rows=[1, 1])
    ),
    "a RaggedBatch holds one or more Ragged of one dtype": (
        lambda: RaggedBatch.from_features({"a": X, "b": lists([[0.5]])})
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(InvalidArgumentError) as caught:
        REFUSALS[message]()
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("rows", "dtype", "levels"),
    [
        ([], "int64", 1),
        ([[], []], "int64", 1),
        ([[2**63 - 1, -(2**63)]], "int64", 1),
        ([[2**64 - 1, 1]], "uint64", 1),
        ([[True], []], "bool", 1),
        ([[], [[0.5], []]], "float64", 2),
        ([[[["é", ""]], []]], "string", 3),
    ],
)
def test_lists_round_trip(rows, dtype, levels):
    for x in lists(rows), pickle.loads(pickle.dumps(lists(rows))), lists(rows).to("cpu").numpy():
        assert (x.to_lists(), x.dtype, x.levels, len(x)) == (rows, dtype, levels, len(rows))


def test_levels_leaves_the_rest_of_the_nesting_to_the_items():
    assert lists([[[1, 2], [3, 4]], []], levels=1).values.shape == (2, 2)


def test_bfloat16_rounds_as_torch_does():
    values = [0.1, 1 + 2**-8, 1 + 3 * 2**-8, -3e38, float("inf")]
    assert lists([values], dtype=torch.bfloat16).to_lists() == [
        torch.tensor(values).bfloat16().tolist()
    ]


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_values_are_shared_and_offsets_are_not(kind):
    values, offsets = kind([1, 2, 3]), kind([0, 1, 3])
    x = Ragged(values, offsets)
    values[0] = offsets[1] = x.offsets[0][2] = x.lengths[0] = 99
    assert x.to_lists() == [[99], [2, 3]]


def test_offsets_come_back_in_the_type_and_kind_of_the_caller():
    x = Ragged(torch.ones(2), np.array([0, 2], np.int32))
    assert (x.offsets[0].dtype, x.lengths.dtype) == (torch.int32, torch.int32)
    assert x.numpy().offsets[0].dtype == np.int32


def test_big_endian_values_are_read_by_value():
    assert Ragged(np.array([1, 258], ">i4"), np.array([0, 2], ">i8")).to_lists() == [[1, 258]]


@pytest.mark.parametrize("rows", [slice(1, None), slice(None, -1), slice(2, 1), slice(5, 9)])
def test_a_slice_of_rows(rows):
    nested = [[["a"], []], [], [["b", "c"]]]
    assert lists(nested)[rows].to_lists() == nested[rows]
    assert X[rows].weights.tolist() == [w for row in [[0.5, 1], [], [2]][rows] for w in row]


def test_with_values_keeps_the_weights_unless_told():
    assert X.with_values([4, 5, 6]).weights is X.weights
    assert X.with_values(X.weights, None).weights is None


def test_repr_shows_a_little():
    assert repr(X) == "Ragged([[1, 2], [], [3]], rows=3, int64, weighted)"
    assert repr(Ragged(np.empty((2**40, 0)), [0, 2**40])) == "Ragged(..., rows=1, float64)"


def test_a_batch_is_a_mapping_of_views():
    values = np.arange(4)
    batch = RaggedBatch(["a", "b", "c"], values, [0, 1, 1, 4], rows=[2, 0, 1])
    expected = {"a": [[0], []], "b": [], "c": [[1, 2, 3]]}
    for each in batch, RaggedBatch.from_features(dict(batch)), pickle.loads(pickle.dumps(batch)):
        assert {name: x.to_lists() for name, x in each.items()} == expected
    assert np.shares_memory(batch["c"].values, values)
    assert "d" not in batch
    assert [x.to_lists() for x in batch.values()] == list(expected.values())
    assert len(batch.values()) == len(batch.items()) == 3


def test_strings_index_like_a_list():
    words = ["a", "", "né", "\udcff"]
    strings = Strings.from_list(words)
    assert [strings[2], strings[-1]] == [words[2], words[-1]]
    assert (strings[1:3].tolist(), strings[::-2].tolist()) == (words[1:3], words[::-2])
    assert strings[np.array([2, 2, 0])].to_bytes() == [b"n\xc3\xa9", b"n\xc3\xa9", b"a"]
