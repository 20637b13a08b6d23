"""Beam search down a tree. The beams are kept on the host; only scoring runs on a device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from jagtree.core.arrays import Array, Device, NDArray, cast, first_true, to_device, to_host
from jagtree.core.coerce import as_int, as_values
from jagtree.core.dtypes import FLOATS, INT32_MAX, dtype_name
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.hints import ArrayLike
from jagtree.core.ragged import Ragged
from jagtree.core.sansio import SansIO
from jagtree.core.tdm.lookups import device_of_history
from jagtree.core.tdm.records import Record, shaped
from jagtree.core.tdm.sampling import as_items, require_kind
from jagtree.core.tree import TreeInfo

Q = TypeVar("Q")
Score = Callable[[Q, Array], object]
"""From the queries and node ids `[queries, n]` to scores of that shape. Higher is better."""


@dataclass(frozen=True)
class Retrieved(Record):
    """The result of `search`. Each array is `[queries, k]`, best first."""

    items: Array
    """String ids are `str` objects in a NumPy array."""
    scores: Array
    mask: Array
    """bool. False where fewer than k were found: there the item is 0 or "", and the score -inf."""


def beam_search(
    children: Callable[[NDArray], object],
    tree: TreeInfo,
    score: Score[Q],
    queries: Q,
    beam: int,
    k: int,
    exclude: Ragged | ArrayLike | None,
) -> SansIO[Retrieved]:
    """Only inner nodes count towards the beam's width.

    A leaf, on any layer, competes for the top k, unless its score is -inf.
    """
    beam, k = as_int("beam", beam, 1), as_int("k", k, 1, INT32_MAX)
    if not callable(score):
        raise InvalidArgumentError(f"score is {short_repr(score)}; expected a function")
    rows, device = _rows_and_device(queries)
    excluded = None if exclude is None else _Excluded(exclude, rows, tree.string_items)
    nothing = np.full((rows, k), "", object) if tree.string_items else np.zeros((rows, k), np.int64)
    lowest = np.full((rows, k), -np.inf, np.float32)
    best = Retrieved(tree.version, nothing, lowest, np.zeros((rows, k), bool))
    nodes, in_beam = np.full((rows, 1), tree.root), np.ones((rows, 1), bool)
    while in_beam.any():
        found = yield children(nodes[in_beam])
        if not found.mask.any():
            break
        filled = _candidate_slots(in_beam, found.mask)
        # Padding is scored too, so it must be a node that the model knows.
        nodes = _scattered(found.nodes[found.mask], filled, found.nodes.flat[found.mask.argmax()])
        is_leaf = _scattered(found.is_leaf[found.mask], filled, False)
        in_beam = filled & ~is_leaf
        if filled.shape[1] <= beam and not is_leaf.any():
            continue  # all stay, whatever their scores
        scores = _as_scores((yield score(queries, to_device(nodes.copy(), device))), nodes, filled)
        if is_leaf.any():
            items = _scattered(found.items[found.mask], filled, nothing[0, 0])
            allowed = is_leaf & (scores > -np.inf)
            if excluded is not None:
                allowed &= ~excluded.among(items)
            best = _merged(best, Retrieved(tree.version, items, scores, allowed))
        nodes, in_beam = _top(beam, scores, in_beam, nodes, in_beam)
    return best.to(device)


def _rows_and_device(queries: object) -> tuple[int, Device]:
    """Those of the first array, if the queries are a tuple or a mapping of arrays."""
    first: Array = queries
    while isinstance(first, tuple | Mapping) and first:
        first = next(iter(first.values() if isinstance(first, Mapping) else first))
    if not isinstance(first, Ragged | list | range) and not getattr(first, "shape", ()):
        raise InvalidArgumentError(
            f"queries is {short_repr(queries)}; expected an array, a list or a Ragged with a row "
            "for each query, or a tuple or a mapping of those"
        )
    return len(first), device_of_history(first)


def _candidate_slots(in_beam: NDArray, is_child: NDArray) -> NDArray:
    """[queries, n] The slots that each query's candidates fill, from the left."""
    counts = _scattered(np.count_nonzero(is_child, axis=1), in_beam, 0).sum(axis=1)
    filled: NDArray = np.arange(counts.max()) < counts[:, None]
    return filled


def _scattered(values: NDArray, filled: NDArray, padding: object) -> NDArray:
    if len(values) == filled.size:
        return values.reshape(filled.shape)
    out = np.full(filled.shape, padding, values.dtype)
    out[filled] = values
    return out


def _as_scores(given: object, nodes: NDArray, filled: NDArray) -> NDArray:
    values = as_values("the result of score", given)
    if tuple(values.shape) != nodes.shape:
        raise InvalidArgumentError(
            f"score gave shape {tuple(values.shape)}; expected {nodes.shape}, that of its nodes"
        )
    is_narrow = dtype_name(values.dtype) in FLOATS[:-1]
    scores = to_host(cast(values, "float32" if is_narrow else "float64"))
    if (at := first_true(np.isnan(scores) & filled)) is not None:
        raise InvalidArgumentError(
            f"score gave NaN for node {nodes.flat[at]} of query {at // nodes.shape[1]}"
        )
    return scores


def _top(count: int, scores: NDArray, valid: NDArray, *tables: NDArray) -> list[NDArray]:
    """Each row's best entries of `tables`. The earlier wins a tie, and invalid ones come last."""
    order = np.argsort(np.where(valid, -scores, np.nan), axis=1, kind="stable")[:, :count]
    return [np.take_along_axis(table, order, axis=1) for table in tables]


def _merged(best: Retrieved, more: Retrieved) -> Retrieved:
    """The top k of both. The sort is stable, so an empty slot keeps its padding from `best`."""
    items = np.hstack([best.items, more.items])
    scores, mask = np.hstack([best.scores, more.scores]), np.hstack([best.mask, more.mask])
    return Retrieved(best.version, *_top(best.mask.shape[1], scores, mask, items, scores, mask))


class _Excluded:
    """Each query's unwanted items. They need not be in the tree."""

    def __init__(self, exclude: Ragged | ArrayLike, rows: int, string_items: bool) -> None:
        lists = exclude if isinstance(exclude, Ragged) else Ragged.from_lists(exclude)
        if lists.rows != rows or lists.levels != 1:
            raise InvalidArgumentError(
                f"exclude has {lists.rows} rows in {lists.levels} levels; expected {rows} flat "
                "lists, one per query"
            )
        items = as_items(lists.values, "exclude")
        require_kind("exclude", items, string_items)
        self._items, codes = np.unique(shaped(items, (-1,), None), return_inverse=True)
        self._pairs = np.sort(
            codes * rows + np.repeat(np.arange(rows), lists.layout.host.lengths())
        )

    def among(self, items: NDArray) -> NDArray:
        """Which of `items`, [queries, n], their query excludes."""
        if not len(self._pairs):
            return np.zeros(items.shape, bool)
        codes, is_listed = _find(items, self._items)
        _, is_paired = _find(codes * len(items) + np.arange(len(items))[:, None], self._pairs)
        excluded: NDArray = is_listed & is_paired
        return excluded


def _find(values: NDArray, ascending: NDArray) -> tuple[NDArray, NDArray]:
    places = np.searchsorted(ascending, values).clip(max=len(ascending) - 1)
    return places, ascending[places] == values
