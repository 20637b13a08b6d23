"""Records an eager call's gradient. torch's dispatcher would cost more than a small op."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.autograd import Function

from jagtree.core.tracing import is_tracing
from jagtree.kernels.context import Context, TracedContext
from jagtree.kernels.functions.declaration import Declaration

Call = tuple[Declaration, Context, Sequence[object]]


class Jagtree(Function):
    @staticmethod
    def forward(node: Any, call: Call, *inputs: Tensor | None) -> Any:
        node.declaration, node.context, rest = call
        node.declaration.save(node, arguments := (*inputs, *rest))
        return node.declaration.run(node.context, *arguments)

    @staticmethod
    def backward(node: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        context = TracedContext(node.context.device) if is_tracing() else node.context
        return None, *node.declaration.backward(context, node, node.needs_input_grad[1:], gradients)


# `Function.apply` only adds what torch.func needs, whose tensors are refused anyway.
_apply: Any = super(Function, Jagtree).apply


def call(declaration: Declaration, context: Context, arguments: Sequence[object]) -> Any:
    count = declaration.differentiable
    inputs = [None if each is None else context.to_caller(each) for each in arguments[:count]]
    return _apply((declaration, context, arguments[count:]), *inputs)
