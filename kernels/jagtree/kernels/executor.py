"""Runs one op. Library calls, pipeline steps and requests all come through here."""

from collections.abc import Callable
from typing import Any, TypeVar

from jagtree.core import ops
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ragged import Ragged
from jagtree.kernels.context import Context
from jagtree.kernels.ops import bmm, cross, dense, ids, moves, positions, structure, tile

R = TypeVar("R")

_RUNNERS: dict[type[ops.Op[Any]], Callable[[Context, Any], Any]] = {
    ops.BmmAdd: bmm.bmm_add,
    ops.Bucketize: ids.bucketize,
    ops.Concat: moves.concat,
    ops.Cross: cross.cross,
    ops.Cutoff: moves.cutoff,
    ops.FromDense: dense.from_dense,
    ops.HashStrings: ids.hash_strings,
    ops.MakeRagged: structure.make_ragged,
    ops.Modulo: ids.modulo,
    ops.Split: moves.split,
    ops.Tile: tile.tile,
    ops.ToDense: dense.to_dense,
    ops.ToSparse: positions.to_sparse,
    ops.TopkIndex: positions.topk_index,
    ops.Unpad: dense.unpad,
    ops.WeightsOf: structure.weights_of,
    structure.CheckOffsets: structure.check_offsets,
    structure.CutToDense: structure.cut_to_dense,
}


def execute(op: ops.Op[R], context: Context | None = None) -> R:
    """Without a context, the op runs where its tensors are and gives the kind that it was given."""
    if type(op) not in _RUNNERS:
        raise InvalidArgumentError(f"{op.op_name} is only for use inside a pipeline")
    result: Any = _RUNNERS[type(op)](context or Context.for_caller(op.device()), op)
    if context is None and op.passes_weights and type(result) is Ragged:
        result = result.copy(values=False)
    return result  # type: ignore[no-any-return]
