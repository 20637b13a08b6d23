"""The Context of a call that a server runs on its GPU."""

from collections.abc import Iterator

import numpy as np

from jagtree.core.arrays import Array, Chunks, Device, NDArray, device_of, joined, nbytes_of
from jagtree.core.dtypes import HOST_DTYPES, dtype_name
from jagtree.core.ragged import Features, Layout, Ragged
from jagtree.kernels.budget import Budget
from jagtree.kernels.context import Context
from jagtree.kernels.gpu.transfer import Staged, use_own_stream


class GpuContext(Context):
    """It counts the pinned memory of every transfer, and makes every check on the host."""

    __slots__ = ("_staged",)
    asserts = False  # a failed assertion would end the whole process's use of the GPU

    def __init__(self, gpu: Device, budget: Budget) -> None:
        super().__init__(gpu, budget, gpu)
        self._staged: Staged | None = None
        use_own_stream(gpu)

    def stage(self, arguments: object) -> None:
        """The host keeps its arrays, to check them. `to_backend` finds the GPU's copies."""
        if arrays := list({id(each): each for each in _arrays_in(arguments)}.values()):
            self._reserve_pinned(sum([each.nbytes for each in arrays]))
            self._staged = Staged(arrays, self.triton)

    def to_backend(self, array: Array, dtype: str | None = None) -> Array:
        if device_of(array) is None:
            parts = array.parts if type(array) is Chunks else (array,)
            found = [self._staged and self._staged.find(part) for part in parts]
            if any(part is None for part in found):
                self._reserve_pinned(nbytes_of(array))
            else:
                array = Chunks(found)
        return super().to_backend(array, dtype)

    def download(self, array: Array) -> NDArray:
        self._reserve_pinned((array := joined(array)).nbytes)
        return super().download(array)

    def _reserve_pinned(self, count: int) -> None:
        self.budget.reserve_scratch(1 << (count - 1).bit_length())  # as torch rounds its blocks


def _arrays_in(value: object) -> Iterator[NDArray]:
    if type(value) is np.ndarray:
        if value.size and value.flags.c_contiguous and dtype_name(value.dtype) in HOST_DTYPES:
            yield value
    elif type(value) is Ragged:
        if value.dtype != "string":
            yield from _arrays_in((value.columns, value.layout))
    elif isinstance(value, Layout | Chunks):
        yield from _arrays_in(value.levels if isinstance(value, Layout) else value.parts)
    elif type(value) is Features:
        yield from _arrays_in([*[batch.packed for batch in value.batches], *value.others.values()])
    elif isinstance(value, tuple | list):
        for each in value:
            yield from _arrays_in(each)
