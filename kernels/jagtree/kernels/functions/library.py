"""Each function as a `torch.library` op, `torch.ops.jagtree.NAME`, for tracers and their graphs."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ops.window import is_per_row
from jagtree.core.tracing import state
from jagtree.kernels.context import Context, TracedContext
from jagtree.kernels.functions.declaration import Declaration

_LIBRARY = torch.library.Library("jagtree", "DEF")
_PER_ROW = re.compile(r"(\w+)\|Tensor (\w+)")


class TorchOp:
    """A schema has no unions, so a `bool|Tensor` takes two of its arguments."""

    def __init__(self, declaration: Declaration) -> None:
        self._declaration, self._name = declaration, declaration.run.__name__
        listed = declaration.schema[1 : declaration.schema.index(")")].split(", ")
        self._kinds, self._names = zip(*map(str.split, listed))
        schema = _PER_ROW.sub(r"\1 \2, Tensor? row_\2", declaration.schema)
        _LIBRARY.define(self._name + schema, tags=torch.Tag.pt2_compliant_tag)
        _LIBRARY.impl(self._name, torch.compiler.disable(self._run), "CompositeExplicitAutograd")
        self.overload = getattr(torch.ops.jagtree, self._name).default
        torch.library.register_fake(self.overload, self._fake, lib=_LIBRARY)
        if declaration.differentiable:
            torch.library.register_autograd(
                self.overload, self._backward, setup_context=self._save, lib=_LIBRARY
            )

    def __call__(self, context: Context, arguments: Sequence[Any]) -> Any:
        flat: list[object] = []
        for at, (kind, each) in enumerate(zip(self._kinds, arguments, strict=True)):
            if "|" in kind:
                unused = False if kind.startswith("bool") else 0
                flat += (unused, context.to_caller(each)) if is_per_row(each) else (each, None)
            elif kind.startswith("Tensor") and each is not None:
                tensor = context.to_caller(each)
                has_gradient = at < self._declaration.differentiable
                flat.append(tensor if has_gradient or not tensor.requires_grad else tensor.detach())
            else:
                flat.append(each)
        return self.overload(*flat)

    def _arguments(self, flat: Sequence[Any]) -> Iterator[Any]:
        given = iter(flat)
        for kind in self._kinds:
            value = next(given)
            per_row = next(given) if "|" in kind else None
            yield value if per_row is None else per_row

    def _run(self, *flat: Any) -> Any:
        arguments = list(self._arguments(flat))
        self._check(arguments)
        device = next(each.device for each in flat if isinstance(each, Tensor))
        outer, state.is_in_kernel = state.is_in_kernel, True
        try:
            return self._declaration.run(Context.for_caller(device), *arguments)
        finally:
            state.is_in_kernel = outer

    def _fake(self, *flat: Any) -> Any:
        device = next(each.device for each in flat if isinstance(each, Tensor))
        return self._declaration.run(TracedContext(device), *self._arguments(flat))

    def _check(self, arguments: Sequence[Any]) -> None:
        """What a runner makes sure of, and a graph that was given other inputs may not have."""
        for name, each in zip(self._names, arguments):
            is_index = name.endswith(("offsets", "ends", "indices", "keep"))
            if (
                is_index
                and isinstance(each, Tensor)
                and (each.dtype, each.ndim) != (torch.int64, 1)
            ):
                raise InvalidArgumentError(f"jagtree::{self._name}: {name} must be flat int64")
        for group in self._declaration.sizes(*arguments) if self._declaration.sizes else ():
            if len(set(group) - {None}) > 1 or -1 in group:
                raise InvalidArgumentError(f"jagtree::{self._name}: its arguments differ: {group}")

    def _save(self, ctx: Any, inputs: Sequence[Any], output: object) -> None:
        self._declaration.save(ctx, list(self._arguments(inputs)))

    def _backward(self, ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        wanted, context = ctx.needs_input_grad, TracedContext(gradients[0].device)
        found = self._declaration.backward(context, ctx, wanted, gradients)
        return *found, *[None] * (len(wanted) - len(found))


op_for = functools.cache(TorchOp)


def call(declaration: Declaration, context: Context, arguments: Sequence[object]) -> Any:
    return op_for(declaration)(context, arguments)
