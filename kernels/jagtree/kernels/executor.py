"""Runs one op. Library calls, pipeline steps and requests all come through here."""

from collections.abc import Callable
from typing import Any, TypeVar

from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ops import Op, OpType
from jagtree.core.ragged import Features, Ragged
from jagtree.kernels.context import Context

R = TypeVar("R")
Runner = Callable[[Context, Any], Any]
F = TypeVar("F", bound=Runner)

_RUNNERS: dict[OpType, Runner] = {}


def runs(kind: OpType) -> Callable[[F], F]:
    """Registers the function that computes an op."""

    def register(runner: F) -> F:
        _RUNNERS[kind] = runner
        return runner

    return register


def execute(op: Op[R], context: Context) -> R:
    if (runner := _RUNNERS.get(type(op))) is None:
        raise InvalidArgumentError(f"{op.op_name} is only for use inside a pipeline")
    result: R = runner(context, op)
    return result


def call(op: Op[R]) -> R:
    """For the library: runs where the op's tensors are, and gives a result of the caller's own."""
    result: Any = execute(op, Context.for_caller(op.device()))
    if type(result) is Features:
        result = result.to_mapping()
    elif op.shares != "nothing" and type(result) is Ragged:
        result = result.copy(values=op.shares == "everything")
    return result  # type: ignore[no-any-return]
