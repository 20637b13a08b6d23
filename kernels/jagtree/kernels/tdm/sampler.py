"""sample: each item's ancestors as positives, and other nodes of their layers as negatives."""

from collections.abc import Iterator
from typing import Any

from jagtree.core.arrays import HOST_DTYPES, INT32_MAX, Array, NDArray, device_of, to_device
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.tdm.sampling import (
    Draw,
    Sample,
    SampleBatch,
    as_items,
    as_rank,
    as_seed,
    as_step,
    columns_for,
    fingerprint,
)
from jagtree.core.tracing import compile_disabled
from jagtree.core.tree import Tree
from jagtree.kernels.context import Context
from jagtree.kernels.cpu.sample import paths
from jagtree.kernels.primitives.permutation import block_table
from jagtree.kernels.tdm.items import find_leaves
from jagtree.kernels.tdm.negatives import BY_DISTRIBUTION, Negatives


@compile_disabled
def sample(
    tree: Tree,
    items: Any,
    negatives: Any,
    output_positive: bool = True,
    dtype: Any = "int64",
    *,
    seed: int | None = None,
    step: int | tuple[int, ...] | None = None,
    rank: int | None = None,
    unknown: str = "error",
    layers: Any = None,
    first_row: int = 0,
    distribution: str = "uniform",
    alpha: float = 1.0,
) -> SampleBatch:
    """Per item and layer: its ancestor there, then distinct negatives.

    `negatives` is one count per layer, or one number: that many, or all that a small layer has.
    The draw depends on `seed`, `rank`, `step` and the row alone. They default to fresh entropy, to
    torch.distributed's rank or `RANK`, and to a hash of the items. `first_row` numbers the rows of
    one piece of a batch.

    `distribution` is "uniform" over the layer, "weight" by node weight to the power `alpha`, or
    "siblings", uniform under the positive's parent. Slots that cannot be filled are masked.
    """
    columns = columns_for(require_tree(tree).layer_sizes, negatives, output_positive, layers)
    ids = as_items(items)
    draw = as_draw(seed, rank, (0, fingerprint(ids)) if step is None else step)
    call = Sample(ids, columns, draw, dtype, unknown, first_row, distribution, alpha)
    context = Context.for_caller(device_of(items))
    sampler = Sampler(context, tree, call)
    nodes = context.give(sampler.nodes(0, len(call.items), call.dtype))
    labels_and_mask = columns.labels_and_mask(
        len(nodes), call.dtype, context.device, sampler.depths, sampler.fills
    )
    log_q = None if sampler.log_q is None else to_device(sampler.log_q, context.device)
    return SampleBatch(tree.version, nodes, *labels_and_mask, columns, log_q)


def require_tree(tree: Any) -> Tree:
    if not isinstance(tree, Tree):
        raise InvalidArgumentError(f"tree is of type {type(tree).__name__}; expected a Tree")
    return tree


def as_draw(seed: Any, rank: Any, step: Any) -> Draw:
    return Draw(as_seed(seed), as_rank(rank), as_step(step))


class Sampler:
    """A call that has passed every check, and whose rows can be drawn a piece at a time."""

    depths: NDArray | None
    fills: NDArray | None = None
    """For both, see `Columns.mask`."""
    log_q: NDArray | None = None
    """Of weighted negatives. Its rows are written as `nodes` draws them."""
    _negatives: Negatives | None = None
    """None for uniform ones."""

    def __init__(self, context: Context, tree: Tree, call: Sample) -> None:
        require_fit(tree, call.dtype)
        self._context, self._tree, self._call, self._key = context, tree, call, call.draw.key
        self._leaves, self.depths = find_leaves(tree, call)
        if call.distribution != "uniform":
            # What lasts for the whole call is paid for here; the caller pays for the nodes.
            path = context.host.empty((len(tree.layer_sizes), len(self._leaves)), "int32")
            paths(path, tree, self._leaves)
            self._context = Context()
            self._negatives = BY_DISTRIBUTION[call.distribution](tree, call, path, context.budget)
            self.fills, self.log_q = self._negatives.fills(), self._negatives.log_q

    def nodes(self, start: int, stop: int, dtype: str) -> Array:
        """Rows `start:stop`, where the work was done."""
        context, tree, columns = self._context, self._tree, self._call.columns
        out = context.empty((stop - start, columns.width), dtype)
        if stop == start or not columns.width:
            return out
        if self._negatives is not None:
            self._negatives.draw(out, start)
        else:
            leaves, first_row = self._leaves[start:stop], self._call.first_row + start
            blocks, positive = block_table(tree, columns), columns.output_positive
            context.primitives.sample(out, tree, leaves, blocks, positive, self._key, first_row)
        return out

    def pieces(self, dtype: str, step_bytes: int) -> Iterator[Array]:
        """Every row, in runs of about equal size."""
        rows = len(self._leaves)
        size = rows * self._call.columns.width * HOST_DTYPES[dtype].itemsize
        steps = min(-(-size // step_bytes), rows)
        for step in range(steps):
            yield self.nodes(rows * step // steps, rows * (step + 1) // steps, dtype)


def require_fit(tree: Tree, dtype: str) -> None:
    if dtype == "int32" and not fits_int32(tree):
        extreme = max(tree.layer_id_bounds.reshape(-1).tolist(), key=abs)
        raise InvalidArgumentError(f'dtype is "int32", which cannot hold the node id {extreme}')


def fits_int32(tree: Tree) -> bool:
    """Whether every node that can be sampled has an id of 32 bits."""
    if tree.node_ids.itemsize == 4:
        return True
    bounds = tree.layer_id_bounds
    return bool(bounds.min() >= -INT32_MAX - 1 and bounds.max() <= INT32_MAX)
