"""`log_q`: the log of a node's inclusion probability, its chance of being among a row's negatives.

A row of `count` negatives holds `count + 1` distinct nodes. By Rosén's approximation for successive
sampling, a node with the share `q` of its layer is one of them with the chance `1 - exp(-tau q)`,
where `tau` makes those chances add up to `count + 1`. They are then scaled to add up to `count`.

Solving for `count` itself would leave the positive out. That biases a softmax on small or skewed
layers, by more than no correction does where a row holds most of its layer.
"""

import math
from typing import Any

import numpy as np

from jagtree.core.arrays import NDArray
from jagtree.kernels.jit import inlined, kernel

# log(1 - exp(-exp(x))) - x, to interpolate in, which spares each slot two exps and a log.
_LOWEST, _HIGHEST, _STEPS = np.float32(-17), np.float32(3), np.float32(256)
_PLACES = np.arange((_HIGHEST - _LOWEST) * _STEPS + 2, dtype=np.float64)
_X = _LOWEST + _PLACES / _STEPS
_Y = np.log(-np.expm1(-np.exp(_X))) - _X
_DEFICITS = np.column_stack([_Y[:-1] - _PLACES[:-1] * np.diff(_Y), np.diff(_Y)]).astype(np.float32)
"""The intercept and the slope of each step."""

_CERTAIN = 1e30
"""A log tau so large that every node is drawn."""


@kernel
def solve(sizes: NDArray, log_shares: NDArray, count: int) -> tuple[float, float, float]:
    """For a layer with `sizes[i]` nodes of each share, from the highest to the lowest.

    Gives log tau, the log of the scale, and the log share that stands in for a weight of 0.
    """
    drawable = sizes.sum()
    if not count or drawable <= count:
        return _CERTAIN, 0.0, 0.0
    log_scale, rarest = math.log(count / (count + 1)), log_shares[-1]
    if drawable == count + 1:
        return _CERTAIN, log_scale, rarest
    low, high = 0.0, 4 - rarest  # bisection on log tau
    while high - low > 1e-7:
        middle, total = (low + high) / 2, 0.0
        for band in range(len(sizes)):
            total -= sizes[band] * math.expm1(-math.exp(min(middle + log_shares[band], 50.0)))
        low, high = (middle, high) if total < count + 1 else (low, middle)
    return low, log_scale, rarest


@inlined
def log_chance(log_share: Any, log_tau: Any, log_scale: Any) -> Any:
    """All are float32."""
    x = min(log_share + log_tau, _HIGHEST)
    place = (max(x, _LOWEST) - _LOWEST) * _STEPS
    below = np.uint32(np.int32(place))
    deficit = _DEFICITS[below, 0] + place * _DEFICITS[below, 1]
    return min(x + deficit, np.float32(0)) + log_scale
