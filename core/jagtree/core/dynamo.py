"""Puts a call into a `torch.compile` graph as one node, which AOTAutograd then traces through.

Dynamo itself cannot follow the NumPy in an op's checks. It imports this module as it first meets a
call, so nothing here is loaded by a program that compiles nothing.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map

from jagtree.core.pytrees import pytree, register_pytrees
from jagtree.core.tracing import state


@pytree
class _Constant:
    """For None and functions, which may be in a pytree's context but not among its leaves."""

    def __init__(self, value: object) -> None:
        self.value = value

    def _to_fields(self) -> tuple[object, ...]:
        return (self.value,)

    @classmethod
    def _from_fields(cls, value: object) -> "_Constant":
        return cls(value)


def _boxed(tree: object) -> Any:
    return tree_map(lambda leaf: _Constant(None) if leaf is None else leaf, tree, _is_opaque)


def _unboxed(tree: object) -> Any:
    return tree_map(lambda leaf: leaf.value if type(leaf) is _Constant else leaf, tree, _is_opaque)


def _is_opaque(value: object) -> bool:
    return not isinstance(value, tuple | list | dict)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _run(call: object) -> tuple[object, list[int]]:
    """Also gives every size that was read from a tensor, as Dynamo must find each in an output."""
    function, args, kwargs = _unboxed(call)
    outer, state.numbers_read = state.numbers_read, []
    try:
        return _boxed(function(*args, **kwargs)), state.numbers_read
    finally:
        state.numbers_read = outer


_node = torch._dynamo.nonstrict_trace(lambda call: _run(call))
register_pytrees()


def call_in_graph(function: Callable[..., object], args: object, kwargs: object) -> Any:
    return _unboxed(_node((_Constant(function), *_boxed((args, kwargs))))[0])
