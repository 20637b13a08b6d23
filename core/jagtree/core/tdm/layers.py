"""Picks the layers that one batch trains on."""

import math
import random
from collections.abc import Callable

from jagtree.core.coerce import as_choice, as_real
from jagtree.core.tdm.sampling import Draw

# From a layer and the number of layers.
_WEIGHTINGS: dict[str, Callable[[int, int], float]] = {
    "uniform": lambda layer, layers: 1,
    "arithmetic": lambda layer, layers: layer + 1,
    "reciprocal": lambda layer, layers: 1 / (layers - 1 - layer),
}


def draw_layers(
    layers: int, leaf_layers: tuple[int, ...], remain_ratio: object, weighting: str, draw: Draw
) -> list[int]:
    """The last layer, those with a leaf, and `remain_ratio` of the others, in ascending order."""
    share = as_real("remain_ratio", remain_ratio, 0, 1)
    weight = _WEIGHTINGS[as_choice("weighting", weighting, _WEIGHTINGS)]
    kept = {*leaf_layers, layers - 1}
    uniform = random.Random(draw.key % 2**64).random
    # Weighted sampling without replacement (Efraimidis-Spirakis): the smallest Exp(1) / weight win.
    middle = sorted(
        (layer for layer in range(layers) if layer not in kept),
        key=lambda layer: -math.log1p(-uniform()) / weight(layer, layers),
    )
    return sorted([*kept, *middle[: round(share * len(middle))]])
