"""Sends all of a request's arrays to the GPU in one transfer, offsets with their values."""

from collections.abc import Iterator

import numpy as np

from jagtree.core.arrays import Chunks, NDArray
from jagtree.core.dtypes import HOST_DTYPES, dtype_name
from jagtree.core.ragged import Features, Layout, Ragged
from jagtree.kernels.context import Context


def stage(context: Context, arguments: object) -> None:
    """The host keeps its own, to check them. An op finds the GPU's as it would upload them."""
    from jagtree.kernels.gpu.transfer import Staged

    if arrays := list({id(each): each for each in _arrays_in(arguments)}.values()):
        context.reserve_pinned(sum([each.nbytes for each in arrays]))
        context.find_staged = Staged(arrays, context.triton).find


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
