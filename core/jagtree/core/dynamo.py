"""Puts a call into a `torch.compile` graph as one node, which AOTAutograd then traces through.

Dynamo itself cannot follow the NumPy in an op's checks. It imports this module as it first meets a
call, so nothing here is loaded by a program that compiles nothing.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree

from jagtree.core.pytrees import pytree, register_pytrees
from jagtree.core.tracing import state


@pytree
class _Box:
    """For what a node cannot take or give as it is: None, a function, or a NamedTuple's fields."""

    def __init__(self, constant: Any, *fields: object) -> None:
        self.constant, self.fields = constant, fields

    def _to_fields(self) -> tuple[object, ...]:
        return self.constant, *self.fields

    @staticmethod
    def _from_fields(constant: object, *fields: object) -> "_Box":
        return _Box(constant, *fields)


def _boxed(value: object) -> object:
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _Box(type(value), *[_boxed(each) for each in value])
    return _Box(None) if value is None else _mapped(_boxed, value)


def _unboxed(value: object) -> Any:
    if type(value) is not _Box:
        return _mapped(_unboxed, value)
    return value.constant(*[_unboxed(f) for f in value.fields]) if value.fields else value.constant


def _mapped(function: Callable[[object], object], value: object) -> object:
    if isinstance(value, dict):
        return {key: function(each) for key, each in value.items()}
    return tuple([function(each) for each in value]) if isinstance(value, tuple | list) else value


class _Flattened:
    """A result that is flattened while its call still runs, when sizes are leaves."""

    def __init__(self, result: object) -> None:
        self.parts = _pytree.tree_flatten(result)


_pytree.register_pytree_node(_Flattened, lambda result: result.parts, _pytree.tree_unflatten)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _run(call: object) -> tuple[object, list[int]]:
    """Also gives every size that was read from a tensor, as Dynamo must find each in an output."""
    function, args, kwargs = _unboxed(call)
    outer, state.numbers_read = state.numbers_read, []
    try:
        return _Flattened(_boxed(function(*args, **kwargs))), state.numbers_read
    finally:
        state.numbers_read = outer


_node = torch._dynamo.nonstrict_trace(lambda call: _run(call))
register_pytrees()


def call_in_graph(function: Callable[..., object], args: object, kwargs: object) -> Any:
    return _unboxed(_node((_Box(function), _boxed(args), _boxed(kwargs)))[0])
