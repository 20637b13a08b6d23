"""All that is known of a function, for autograd and for `torch.library`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jagtree.core.arrays import Array, is_tensor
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
        kept = list(arguments)
        if not self.reads_inputs:
            kept[: self.differentiable] = [each.shape for each in kept[: self.differentiable]]
        node.places = [at for at, each in enumerate(kept) if is_tensor(each)]
        if node.places:
            node.save_for_backward(*[kept[at] for at in node.places])
        node.arguments = [None if at in node.places else each for at, each in enumerate(kept)]

    def backward(
        self, context: Context, node: Any, wanted: Sequence[bool], gradients: Sequence[Array]
    ) -> Sequence[Array | None]:
        assert self.gradient is not None
        arguments = node.arguments.copy()
        for at, tensor in zip(node.places, node.saved_tensors):
            arguments[at] = tensor
        return self.gradient(context, wanted, *gradients, *arguments)
