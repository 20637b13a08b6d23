"""Sends a function's call to its primitive: directly, through autograd, or through a tracer."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

from jagtree.kernels.context import Context
from jagtree.kernels.functions.declaration import Declaration

F = TypeVar("F", bound=Callable[..., Any])
DECLARATIONS: dict[Callable[..., Any], Declaration] = {}


def function(schema: str, **policy: Any) -> Callable[[F], F]:
    """Declares a function, whose arguments are positional. `policy` has fields of Declaration."""

    def declare(run: F) -> F:
        declaration = Declaration(run, schema, **policy)
        count = declaration.differentiable

        @functools.wraps(run)
        def call(context: Context, *arguments: object) -> Any:
            if context.is_traced:
                return _torch_library().call(declaration, context, arguments)
            if count and context.needs_gradient(*arguments[:count]):
                return _autograd().call(declaration, context, arguments)
            return run(context, *arguments)

        DECLARATIONS[call] = declaration
        return cast(F, call)

    return declare


def gradient_of(declared: Callable[..., Any]) -> Callable[[F], F]:
    """A gradient is made of functions too, and so has a gradient of its own."""

    def attach(gradient: F) -> F:
        DECLARATIONS[declared].gradient = gradient
        return gradient

    return attach


def _torch_library() -> ModuleType:
    from jagtree.kernels.functions import library

    return library


@functools.cache
def _autograd() -> ModuleType:
    from jagtree.kernels.functions import autograd

    return autograd
