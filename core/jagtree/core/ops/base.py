"""What all ops share, and how one becomes a function."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar

import numpy as np

from jagtree.core.arrays import Device, device_of
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ops.specs import Spec, Value
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.bundle import Member, Packed, slots_of
from jagtree.core.tracing import compile_disabled

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_PLAIN = frozenset({int, float, str, bool, list, tuple, type(None), np.ndarray})

OPS: "dict[str, type[Op[Any]]]" = {}
"""The ops that a saved pipeline or a request may name."""


class Op(Generic[R]):
    """One call. Making it checks its arguments as far as they are known, and keeps them as checked.

    Arguments are data in a direct call and may be a pipeline's Values in a graph. When the graph
    runs, the op is made again with the data, so one set of checks serves both.
    """

    op_name: ClassVar[str]
    passes_weights: ClassVar[bool] = False
    """Whether the result holds the very weights of `x`, which are copied only for a caller."""
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, public: bool = True) -> None:
        cls.op_name = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
        if public:
            OPS[cls.op_name] = cls

    def result_spec(self) -> Spec | Mapping[str, Spec]:
        """What is known of the result, or of each of its named parts, before there is data."""
        raise NotImplementedError

    def arguments(self) -> dict[str, Any]:
        fields = self.__dataclass_fields__
        return dict(zip(fields, map(self.__dict__.__getitem__, fields)))

    def device(self) -> Device:
        """Where the result belongs. For a call on data, so no argument may be a Value."""
        return device_among(self.__dict__.values())


def device_among(arguments: Iterable[Any]) -> Device:
    """The first GPU that any argument is on; else the CPU, if any is a tensor; else None."""
    found = None
    for argument in arguments:
        kind = type(argument)
        if kind in _PLAIN:
            continue
        if kind is Ragged:
            values, weights = argument.columns
            if type(values) is np.ndarray and weights is None:
                continue
            device = device_of(values) or device_of(weights)
        elif kind is Value:
            raise InvalidArgumentError(f"{argument} is a pipeline's Value; expected data")
        elif kind is Member or isinstance(argument, Packed):
            device = device_among([(argument.batch if kind is Member else argument).packed])
        elif isinstance(argument, Mapping):
            in_use = "torch" in sys.modules
            device = device_among(slots_of(argument).values()) if in_use else None
        else:
            device = device_of(argument)
        if device is not None:
            if device.type != "cpu":
                return device
            found = device
    return found


def function(op: Callable[P, Op[R]], execute: Callable[[Op[R]], R]) -> Callable[P, R]:
    """The op as a function with the dataclass's signature."""

    @compile_disabled
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return execute(op(*args, **kwargs))

    return described_as(op, call)


def described_as(op: Any, call: F, method: bool = False) -> F:
    """Gives `call` the op's name, docstring and signature."""
    call.__name__ = call.__qualname__ = op.op_name
    call.__doc__ = op.__doc__
    parameters = list(inspect.signature(op).parameters.values())
    if method:
        parameters.insert(0, inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY))
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call
