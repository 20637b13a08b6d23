"""Kernels that move bytes do so in units: the widest access, up to 16 bytes, that all allow."""

import math

import triton.language as tl
from torch import Tensor

from jagtree.kernels.gpu.launch import device_function


def unit_for(item_bytes: int, *tensors: Tensor) -> int:
    return math.gcd(16, item_bytes, *map(Tensor.data_ptr, tensors))


@device_function
def units_at(address: tl.tensor, index: tl.tensor, UNIT: tl.constexpr) -> tl.tensor:
    # [lanes, words] pointers to each lane's unit, which become one access.
    word: tl.constexpr = (
        tl.int8 if UNIT == 1 else tl.int16 if UNIT == 2 else tl.int32 if UNIT == 4 else tl.int64
    )
    first = tl.multiple_of((address + index * UNIT).to(tl.pointer_type(word)), UNIT)
    return first[:, None] + tl.arange(0, 2 if UNIT == 16 else 1)[None, :]
