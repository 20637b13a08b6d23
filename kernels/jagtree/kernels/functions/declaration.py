"""All that is known of a function, for autograd and for `torch.library`."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jagtree.core.arrays import Array
from jagtree.kernels.context import Context


@dataclass(eq=False)
class Declaration:
    run: Callable[..., Any]
    """Takes a Context, then the arguments of `schema`. In a TracedContext it fills nothing."""
    schema: str
    """As `torch.library` writes one. `bool|Tensor` is one value, or a tensor with one a row."""
    differentiable: int = 0
    """How many of the first arguments have gradients."""
    reads_inputs: bool = True
    """Whether `gradient` needs those arguments, and not just their shapes."""
    gradient: Callable[..., Sequence[Array | None]] | None = None
    """Takes a Context, which gradients are wanted, the outputs' gradients, then the arguments."""
    sizes: Callable[..., Sequence[Sequence[object]]] | None = None
    """From the arguments: groups of sizes or types that must be equal, for a direct torch call."""

    def save(self, node: Any, arguments: Sequence[Any]) -> None:
        """Keeps what `backward` needs on an autograd node."""
        kept, places, tensor = list(arguments), [], sys.modules["torch"].Tensor
        for at, each in enumerate(arguments):
            if at < self.differentiable and not self.reads_inputs:
                kept[at] = each.shape
            elif isinstance(each, tensor):
                kept[at] = None
                places.append(at)
        if places:
            node.save_for_backward(*[arguments[at] for at in places])
        node.kept = kept, places

    def backward(
        self, context: Context, node: Any, wanted: Sequence[bool], gradients: Sequence[Array]
    ) -> Sequence[Array | None]:
        assert self.gradient is not None
        arguments, places = node.kept
        if places:
            arguments = arguments.copy()
            for at, tensor in zip(places, node.saved_tensors):
                arguments[at] = tensor
        return self.gradient(context, wanted, *gradients, *arguments)
