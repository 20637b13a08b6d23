"""The types in a Numba intrinsic: it maps argument types to a signature and a code generator."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite.ir import IRBuilder as Builder
from llvmlite.ir import Value
from numba.core.base import BaseContext as Target
from numba.core.types import Type
from numba.core.typing import Context as Typing
from numba.core.typing import Signature

__all__ = ["Builder", "Signature", "Target", "Type", "Typing", "Value"]

Values: TypeAlias = Sequence[Value]
Intrinsic: TypeAlias = (
    tuple[Signature, Callable[[Target, Builder, Signature, Values], Value]] | None
)
