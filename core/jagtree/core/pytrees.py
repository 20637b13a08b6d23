"""Makes jagtree's containers torch pytrees, so that they pass into and out of traced code."""

import ast
import functools
from typing import Any, Protocol, TypeVar

from jagtree.core.tracing import is_dynamo_compiling, state


class Node(Protocol):
    def _to_fields(self) -> tuple[object, ...]:
        """All of its state. The class's `_from_fields` makes it again."""


N = TypeVar("N", bound=type[Node])
_CLASSES: list[Any] = []
_CHILD = "<child>"


def pytree(kind: N) -> N:
    _CLASSES.append(kind)
    if register_pytrees.cache_info().currsize:
        _register(kind)
    return kind


@functools.cache
def register_pytrees() -> None:
    """Called wherever a container first gets a tensor, since torch may be imported late."""
    for kind in _CLASSES:
        _register(kind)


def _register(kind: Any) -> None:
    from torch.utils import _pytree

    def unflatten(children: Any, context: tuple[object, ...]) -> object:
        rest = iter(children)
        return kind._from_fields(*[next(rest) if each == _CHILD else each for each in context])

    def flatten_with_keys(node: Node) -> tuple[list[Any], object]:
        children, context = _flatten(node)
        return [(_pytree.SequenceKey(at), child) for at, child in enumerate(children)], context

    _pytree.register_pytree_node(
        kind,
        _flatten,
        unflatten,
        serialized_type_name=f"jagtree.{kind.__name__}",
        to_dumpable_context=repr,
        from_dumpable_context=ast.literal_eval,
        flatten_with_keys_fn=flatten_with_keys,
    )


def _flatten(node: Node) -> tuple[list[object], tuple[object, ...]]:
    """Constants go in the context, so that a caller's leaves are arrays alone."""
    fields = node._to_fields()
    context = tuple([each if _is_constant(each) else _CHILD for each in fields])
    return [each for each in fields if not _is_constant(each)], context


def _is_constant(field: object) -> bool:
    if isinstance(field, tuple):
        return all(_is_constant(each) for each in field)
    if type(field) is int:
        # A compiled call is run several times, and a size may be a symbol in only some of them.
        return not is_dynamo_compiling() and state.numbers_read is None
    return field is None or isinstance(field, bool | str) or callable(field)
