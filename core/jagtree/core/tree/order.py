"""Sorts millions of ids, numbers or strings, with NumPy alone."""

import numpy as np

from jagtree.core.arrays import Indices, NDArray, first_true
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.strings import Strings
from jagtree.core.tree.columns import Column, show

_WORD_BYTES = 7


def stable_order(keys: NDArray) -> Indices:
    """A stable argsort of keys in [0, 2**32). Sorting packed values is many times faster."""
    packed = keys.astype(np.int64)
    packed <<= 31
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << 31) - 1
    return packed


def sorted_distinct(kind: str, ids: Column) -> Indices:
    """The order that sorts `ids`, none of which may repeat."""
    order, repeat = sort_ids(ids)
    if repeat:
        raise InvalidArgumentError(
            f"{kind} {show(ids, repeat[0])} appears twice, at positions {repeat[0]} and {repeat[1]}"
        )
    return order


def sort_ids(ids: Column) -> tuple[Indices, list[int]]:
    """The order that sorts `ids`, and the first two positions of one that repeats, if any does."""
    keys = _string_ranks(ids) if isinstance(ids, Strings) else ids
    if (keys[1:] > keys[:-1]).all():
        return np.arange(len(keys)), []
    order = np.argsort(keys)
    ascending = keys[order]
    at = first_true(ascending[1:] == ascending[:-1])
    return order, [] if at is None else np.flatnonzero(keys == ascending[at])[:2].tolist()


def _string_ranks(strings: Strings) -> Indices:
    """Each string's rank, by an MSD radix sort: a round compares 7 more bytes of tied strings."""
    padded = np.concatenate([strings.data, np.zeros(8, np.uint8)])
    word_at: NDArray = np.ndarray(len(padded) - 7, ">u8", padded, strides=(1,))
    ranks = np.zeros(len(strings), np.int64)
    tied, done = np.arange(len(strings)), 0
    while len(tied):
        starts = strings.offsets[tied] + done
        lengths = np.minimum(strings.offsets[tied + 1] - starts, _WORD_BYTES).astype(np.uint64)
        # The last byte holds the length, which tells "a" from "a\0".
        words = word_at[starts] & ~(np.uint64(2**64 - 1) >> 8 * lengths) | lengths
        order = np.argsort(words)
        order = order[stable_order(ranks[tied[order]])]
        tied, words = tied[order], words[order]
        before = ranks[tied]
        opens_group = np.r_[True, before[1:] != before[:-1]]
        opens_run = opens_group | np.r_[True, words[1:] != words[:-1]]
        ranks[tied] = before + _latest(opens_run) - _latest(opens_group)
        alone = opens_run & np.r_[opens_run[1:], True]
        tied, done = tied[~alone & (lengths[order] == _WORD_BYTES)], done + _WORD_BYTES
    return ranks


def _latest(flags: NDArray) -> Indices:
    """At each position, the latest one that is flagged."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags)), 0))
