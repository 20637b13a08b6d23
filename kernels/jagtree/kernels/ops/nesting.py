"""Carries a move of the outermost items down through lists of lists, and through strings."""

from collections.abc import Callable, Sequence
from functools import partial

from jagtree.core.arrays import Array, Chunks
from jagtree.core.offsets import offsets_of
from jagtree.core.ragged import Layout, Ragged
from jagtree.core.strings import Strings
from jagtree.kernels.context import Context, readable
from jagtree.kernels.functions.rows import copy_rows

Move = Callable[..., Sequence[Array]]
"""From a Context and a column of each source: a column of each result. A gap holds zeros."""
Spans = tuple[Array, Array, Layout]
"""Where each of a result's lists starts and ends in the sources, and their new offsets."""


def move_rows(
    context: Context,
    sources: Sequence[Ragged],
    move: Move,
    outers: Sequence[Layout],
    max_lens: Sequence[int | None],
    keeps_all: bool = False,
) -> list[Ragged]:
    """A Ragged for each of `outers`, which has one level. A gap becomes an empty list."""
    first, layouts = sources[0], outers
    if first.levels > 1:
        layouts, move = _descend(context, sources, move, outers, keeps_all)
    values, weights = [x.columns[0] for x in sources], [None] * len(outers)
    if first.columns[1] is not None:
        weights = list(move(context, *[readable(x.columns[1]) for x in sources]))
    if type(values[0]) is Strings:
        spans = _spans(context, move, [each.offsets for each in values], None, 0)
        data = _copy_lists(spans, context.host, *[each.data for each in values])
        moved = [Strings.unchecked(own, span[2].levels[0]) for own, span in zip(data, spans)]
    else:
        moved = list(move(context, *map(readable, values)))
    return list(map(context.ragged, moved, layouts, weights, max_lens))


def _descend(
    context: Context,
    sources: Sequence[Ragged],
    move: Move,
    outers: Sequence[Layout],
    keeps_all: bool,
) -> tuple[list[Layout], Move]:
    """The results' whole layouts, and the move of their values."""
    placed, results = [context.place(x.layout).levels for x in sources], [[each] for each in outers]
    for level in range(1, depth := len(placed[0])):
        if is_last := level == depth - 1:
            room = sum([readable(x.columns[0]).shape[0] for x in sources])
        else:
            room = sum([levels[level + 1].shape[0] - 1 for levels in placed])
        spans = _spans(
            context, move, [own[level] for own in placed], room if keeps_all else None, room
        )
        for result, (*_, layout) in zip(results, spans):
            result.append(layout)
            if not is_last:  # the next level's offsets must have just this length
                layout.known_size = layout.size
        move = partial(_copy_lists, spans)
    return [
        context.layout([each.levels[0] for each in own], own[0].narrow, own[-1].known_size, room)
        for own in results
    ], move


def _spans(
    context: Context, move: Move, levels: Sequence[Array], size: int | None, room: int
) -> list[Spans]:
    """Moves the bounds of the lists as if they were values."""
    shifted, inner, found = [levels[0]], context.inner, []
    context.budget.reserve_rows(sum([offsets.shape[0] for offsets in levels]))
    for offsets in levels[1:]:
        shifted.append(offsets + shifted[-1][-1])
    all_starts = move(inner, *[offsets[:-1] for offsets in shifted])
    for starts, ends in zip(all_starts, move(inner, *[offsets[1:] for offsets in shifted])):
        context.budget.reserve_rows(starts.shape[0])
        found.append((starts, ends, context.layout([offsets_of(ends - starts)], False, size, room)))
    return found


def _copy_lists(spans: Sequence[Spans], context: Context, *columns: Array) -> list[Array]:
    source = Chunks(columns)
    return [
        copy_rows(context, source, starts, ends, new.levels[0], new.capacity, False, False, 0)
        for starts, ends, new in spans
    ]
