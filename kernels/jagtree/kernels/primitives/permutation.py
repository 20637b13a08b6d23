"""How uniform negatives are drawn, and the table that tells either back end what to draw.

Negative `j` of a row and layer is `p(j)`, where `p` is a pseudorandom permutation of the layer
without the positive, keyed on the call, the row and the layer. So negatives are distinct with no
memory of each other, cost the same however many are asked for, and can be computed in any order.

`p` is a Feistel network. A number splits into low bits and a high part; each round adds a hash of
one to the other, modulo its range. The two ranges multiply to a little more than the count, and a
result beyond it goes through again (cycle walking). Each round multiplies by a key of its own:
with one multiplier, the hashes of neighbours differ alike in every round, and that shows.
"""

import math
import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Indices
from jagtree.core.tdm.sampling import SampleColumns
from jagtree.core.tree import Tree

# Bias takes about 4**_BIAS_BITS draws to reach one standard error.
_BIAS_BITS = 14
_MIN_LOW_BITS = 3


class Block(NamedTuple):
    """One sampled layer: a row of the table."""

    layer: int
    column: int
    """Of the first negative."""
    negatives: int
    start: int
    """The layer's first position."""
    others: int
    """The layer's size less 1."""
    is_range: int
    """Whether the ids are consecutive, in any order. Then ids are drawn, and not looked up."""
    lowest_id: int
    low_bits: int
    high_range: int
    round_pairs: int


def block_table(tree: Tree, columns: SampleColumns) -> Indices:
    """[sampled layers, the fields of Block]"""
    return _block_table(weakref.ref(tree), columns)  # so that the cache keeps no tree alive


@lru_cache(maxsize=256)
def _block_table(tree: Callable[[], Tree], columns: SampleColumns) -> Indices:
    blocks = [_block(tree(), *block) for block in columns.blocks.tolist()]
    return np.array(blocks, np.int64)


def network_for(count: int, drawn: int | None = None) -> tuple[int, int, int]:
    """`low_bits`, `high_range` and `round_pairs` of a permutation of `range(count)`.

    Only its first `drawn` results, by default all, may be used.
    """
    if count < 2:
        return 1, 2, 0
    even_split = max(1, (count - 1).bit_length() // 2)
    needed = ((drawn or count) - 1).bit_length()
    low_bits = min(max(needed, _MIN_LOW_BITS), even_split)
    high_range = max(2, -(-count >> low_bits))
    # Two numbers that share one half keep their difference through a pair of rounds with a chance
    # of 1 in that half's range. If all fit in the low bits, they share those only after a walk,
    # which is `count` times rarer: so few negatives of a large layer take few rounds.
    high_bias = _BIAS_BITS + math.log2(count) / 2
    low_bias = high_bias - math.log2(count) * (needed <= low_bits)
    pairs = max(2, high_bias / math.log2(high_range), low_bias / low_bits)
    return low_bits, high_range, math.ceil(pairs)


def _block(tree: Tree, layer: int, column: int, negatives: int) -> Block:
    lowest, highest = tree.layer_id_bounds[layer].tolist()
    others = tree.layer_sizes[layer] - 1
    return Block(
        layer,
        column,
        negatives,
        tree.layer_offsets[layer],
        others,
        highest - lowest == others,
        lowest,
        *network_for(others, negatives),
    )
