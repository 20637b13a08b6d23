"""Random inputs for the ops, and their results as the nested lists that the oracles speak."""

import math
from itertools import pairwise

import numpy as np
import torch
from hypothesis import strategies as st

from jagtree.core.dtypes import BFLOAT16, FLOATS, HOST_DTYPES, INTEGERS, NUMBERS, dtype_name
from jagtree.core.strings import Strings
from jagtree.kernels import Ragged, RaggedBatch

ANY_DTYPE = (*NUMBERS, "string")
SIDES = ["left", "right"]
ITEM_SHAPES = [(), (), (), (1,), (3,), (4,), (2, 5), (0,)]
DEVICES = [None, "cpu", *["cuda"] * (4 * torch.cuda.is_available())]
LENGTHS = [0, 0, 1, 2, 3, 5, 9, 37]


def tensor(array, device="cpu"):
    if array.dtype == BFLOAT16:
        return tensor(array.view(np.int16), device).view(torch.bfloat16)
    return torch.from_numpy(array.copy()).to(device)


def typed(numbers, dtype):
    """A NumPy array of `dtype`, which may be bfloat16."""
    if dtype == "bfloat16":
        return host(torch.tensor(np.asarray(numbers, np.float64)).bfloat16())
    return np.asarray(numbers, dtype)


def host(array):
    if not isinstance(array, torch.Tensor):
        return array
    array = array.detach().cpu()
    if array.dtype == torch.bfloat16:
        return array.view(torch.int16).numpy().view(BFLOAT16)
    return array.numpy()


def numbers(array):
    """Nested lists of Python numbers."""
    return tensor(host(array)).tolist()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(bytearray(b"." + array.tobytes()), array.dtype, offset=1).reshape(
        array.shape
    )


ARRAY_FORMS = [
    np.copy,
    read_only,
    unaligned,
    np.asfortranarray,
    lambda array: array.repeat(2, axis=0)[::2],
    lambda array: array[::-1].copy()[::-1],
]
TENSOR_FORMS = [
    tensor,
    lambda array, device: tensor(array.repeat(2, axis=-1), device)[..., ::2],
    lambda array, device: tensor(np.concatenate([array[:1], array]), device)[1:],
]


class Source:
    """Draws one example. Hypothesis picks the counts, and a seed that does the rest."""

    def __init__(self, data):
        self._data, self.random = data, np.random.default_rng(0)
        self.count(2**32)
        self.device = self.pick(DEVICES)
        self.torch = self.device is not None

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def count(self, most, least=0):
        """Reseeds too: Hypothesis likes to vary one draw alone, which would repeat the rest."""
        drawn = self._data.draw(st.integers(least, most))
        self.random = np.random.default_rng([self.random.integers(2**32), drawn])
        return drawn

    def flip(self):
        return self.pick([False, True])

    def side(self):
        return self.pick(SIDES)

    def option(self, rows, choices):
        """One value, or a list of one per row."""
        if self.flip():
            return [self.pick(choices) for _ in range(rows)]
        return self.pick(choices)

    def given(self, array):
        """The array as this example's kind, laid out in memory in one of the ways callers do."""
        if self.torch:
            return self.pick(TENSOR_FORMS)(array, self.device)
        return self.pick(ARRAY_FORMS)(array)

    def bits(self, shape, dtype):
        """Any bits at all, NaN payloads among them."""
        if dtype == "string":
            return [
                self.random.bytes(self.pick(LENGTHS)) for _ in range(shape[0])
            ] or Strings.from_list([])
        kind = HOST_DTYPES[dtype]
        raw = self.random.integers(
            0, 2 if dtype == "bool" else 256, math.prod(shape) * kind.itemsize
        )
        return self.given(raw.astype(np.uint8).view(kind).reshape(shape))

    def whole_numbers(self, shape, dtype, low=-4, high=4):
        """Small enough that every float type holds them."""
        return self.given(typed(self.random.integers(low, high + 1, shape), dtype))

    def offsets(self, rows=None, levels=1, shortest=0):
        count = self.count(7) if rows is None else rows
        lengths = self.pick([LENGTHS] * 5 + [[0]]) if levels == 1 else LENGTHS[:6]
        dtype, offsets = self.pick([np.int32, np.int64]), []
        for _ in range(levels):
            ends = np.cumsum([0, *self.random.choice(lengths, count) + shortest])
            offsets.append(self.given(ends.astype(dtype)))
            count, shortest = ends[-1], 0
        return offsets

    def item_type(self, dtypes):
        dtype = self.pick(dtypes)
        return dtype, () if dtype == "string" else self.pick(ITEM_SHAPES)

    def weights_type(self):
        return self.pick([None, None, None, *FLOATS])

    def ragged(self, dtypes=ANY_DTYPE, rows=None, levels=None):
        offsets = self.offsets(rows, levels or self.count(3, 1))
        return self.filled(offsets, *self.item_type(dtypes), self.weights_type())

    def filled(self, offsets, dtype, item=(), weights=None):
        size = int(offsets[-1][-1])
        return Ragged(
            self.bits((size, *item), dtype), offsets, weights and self.bits((size,), weights)
        )

    def ids(self, high, rows=None, weights=None):
        """One level of integers of any type, from 0 to `high`."""
        offsets = self.offsets(rows)
        size = int(offsets[0][-1])
        values = self.whole_numbers(size, self.pick(INTEGERS), 0, high)
        return Ragged(values, offsets, weights and self.whole_numbers(size, weights, -2, 2))

    def features(self, dtypes=ANY_DTYPE, rows=None):
        """A mapping of mixed types, some sharing offsets, or a RaggedBatch."""
        names = [f"f{index}" for index in range(self.count(5, 1))]
        types = [(self.count(3, 1), *self.item_type(dtypes), self.weights_type()) for _ in range(2)]
        if self.flip():
            counts = [self.count(4) if rows is None else rows for _ in names]
            x = self.filled(self.offsets(sum(counts), types[0][0]), *types[0][1:])
            return RaggedBatch(names, x.values, x.offsets, x.weights, counts)
        features = {}
        for name in names:
            levels, *kind = self.pick(types)
            features[name] = self.filled(self.offsets(rows, levels), *kind)
        x = features["f0"]
        return features | {"twin": x.with_values(self.bits(tuple(x.values.shape), x.dtype))}

    def per_feature(self, features, choices):
        """An option for many features in one of its three forms, and what it is for each."""
        each = {name: self.option(x.rows, choices) for name, x in features.items()}
        form, row_counts = self.count(2), {x.rows for x in features.values()}
        if form == 0:
            return (one := self.pick(choices)), dict.fromkeys(features, one)
        if form == 1 or len(row_counts) > 1:
            return each, each
        each = {name: [self.pick(choices) for _ in range(x.rows)] for name, x in features.items()}
        return np.array(list(each.values())), each

    def fill(self, dtype):
        if dtype in FLOATS:
            return self.pick([0, -0.0, 1.5, -3, math.inf])
        if dtype == "bool":
            return self.pick([0, True])
        return self.pick([0, 7, int(np.iinfo(dtype).max), int(np.iinfo(dtype).min)])

    def require_kind(self, *arrays):
        """Results are of the kind that went in, and can be written to."""
        for array in arrays:
            if array is not None and not isinstance(array, Strings):
                assert type(array) is (torch.Tensor if self.torch else np.ndarray)
                assert array.device.type == self.device if self.torch else array.flags.writeable


def sources():
    return st.builds(Source, st.data())


def blocks(array, axes=1):
    """Nested lists over the first `axes`, of the bytes of what is left."""
    if isinstance(array, Strings):
        return array.to_bytes()
    array = host(array)
    if axes == 1:
        return [array[index : index + 1].tobytes() for index in range(len(array))]
    return [blocks(row, axes - 1) for row in array]


def repeated(fill, dtype, item):
    """The bytes of an item that is all `fill`."""
    return typed([fill], dtype).tobytes() * math.prod(item)


def nest(items, x):
    for offsets in reversed(x.offsets):
        items = [items[start:end] for start, end in pairwise(offsets.tolist())]
    return items


def value_rows(x):
    return nest(blocks(x.values), x)


def rows_of(x):
    """Nested lists of the bytes of each value, paired with those of its weight if there are any."""
    assert int(x.offsets[-1][-1]) == x.values.shape[0]
    return (
        value_rows(x)
        if x.weights is None
        else nest(list(zip(blocks(x.values), blocks(x.weights), strict=True)), x)
    )


def type_of(x):
    weights = None if x.weights is None else dtype_name(x.weights.dtype)
    return x.dtype, tuple(x.values.shape[1:]), x.levels, x.offsets[0].itemsize, weights


def contents(result):
    """Any result as plain data that compares bit for bit."""
    if isinstance(result, Ragged):
        return type_of(result), result.max_len, rows_of(result)
    if isinstance(result, tuple):
        return [contents(part) for part in result]
    if isinstance(result, Strings):
        return result.to_bytes()
    if hasattr(result, "items"):
        return [(name, contents(part)) for name, part in result.items()]
    if hasattr(result, "dtype"):
        return type(result), str(result.dtype), tuple(result.shape), host(result).tobytes()
    return result
