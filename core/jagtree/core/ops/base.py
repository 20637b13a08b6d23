"""What all ops share."""

from collections.abc import Iterable, Mapping
from dataclasses import Field
from enum import Enum
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

import numpy as np

from jagtree.core.arrays import Device, device_of, is_cpu, is_tensor
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ops.specs import Operand, Spec, Value
from jagtree.core.ragged import Features, Layout, Ragged
from jagtree.core.ragged.layout import TensorLayout

R = TypeVar("R", covariant=True)

OpType: TypeAlias = "type[Op[object]]"
OPS: dict[str, OpType] = {}
"""The ops that a saved pipeline or a request may name."""
_NEVER_ON_A_DEVICE = frozenset(
    {int, float, str, bool, list, tuple, type(None), np.ndarray, Layout, Spec}
)


class Work(Enum):
    """Kinds of call. A GPU server measures, for each, the size from which its GPU is faster."""

    COPY = "copy"
    CROSS = "cross"
    PRODUCT = "product"
    SAMPLE = "sample"


class Op(Generic[R]):
    """One call, with the result type `R`. `__post_init__` checks and normalizes its arguments.

    In a pipeline the arguments may be Values, of which only the Spec is known. When the pipeline
    runs, the op is made again with the data, so one set of checks serves both.

    The class attributes are the op's whole policy: no other module lists ops.
    """

    op_name: ClassVar[str]
    """The name of its functions and methods, and its name on the wire and in saved pipelines."""
    rpc: ClassVar[str] = "Run"
    """The RPC that a client sends it by."""
    record: ClassVar[type[tuple[object, ...]] | None] = None
    """The NamedTuple that it returns, if any, which the wire codec then knows by name."""
    shares: ClassVar[Literal["nothing", "weights", "everything"]] = "nothing"
    """The memory that its result may share with its arguments. A caller gets a copy of that."""
    work: ClassVar[Work | None] = Work.COPY
    """None if it launches nothing on a GPU."""
    is_slow: ClassVar[bool] = False
    """Whether it takes much longer than copying its bytes, and so sets a pipeline's pace."""
    is_check: ClassVar[bool] = False
    """Whether it declares a check, and so stays in a pipeline that does not use its result."""
    per_feature: ClassVar[tuple[str, ...]] = ()
    """If it takes many features: that argument, then the options that may differ between them.
    The compiler fuses nodes that agree in all the others."""
    row_wise: ClassVar[tuple[str, ...]] = ()
    """If output row `i` depends only on row `i` of these Ragged: the compiler fuses nodes that
    agree in all the other arguments, by stacking their rows."""
    joins_values: ClassVar[bool] = True
    """False if, when fused, it reads each feature's values in place and concatenates none."""
    copies: ClassVar[tuple[str, ...]] = ()
    """The arguments that its checks copy if they come as arrays, however few rows the rest have."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls, name: str = "", internal: bool = False) -> None:
        cls.op_name = name
        if not internal:
            if not name or name in OPS:
                raise TypeError(f"{cls.__name__} needs a name= of its own")
            OPS[name] = cls

    def result_spec(self) -> Spec | Mapping[str, Spec]:
        """What is known of the result, or of each of its named parts, before there is data."""
        raise NotImplementedError

    @classmethod
    def can_stack(cls, arguments: Mapping[str, Operand]) -> bool:
        """Whether a pipeline's node with these arguments is `row_wise`."""
        specs = [getattr(arguments[name], "spec", None) for name in cls.row_wise]
        return all(isinstance(spec, Spec) and spec.ragged for spec in specs)

    @classmethod
    def part_of(cls, result: object, part: str) -> Operand:
        """A named part of its result, as a pipeline reads it."""
        return getattr(result, part)

    @classmethod
    def copied_rows(cls, arguments: Mapping[str, Operand]) -> int:
        """The entries of those in `copies`, for a server to reserve before it makes the op."""
        return sum([_entries(arguments.get(name)) for name in cls.copies])

    def work_bytes(self, request_bytes: int) -> int:
        """The size by which a server chooses between its CPU and its GPU."""
        return request_bytes

    def arguments(self) -> dict[str, Operand]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def device(self) -> Device:
        """Where the result belongs. For a call on data, so no argument may be a Value."""
        return device_among(self.__dict__.values())


def _entries(argument: Operand) -> int:
    if type(argument) is tuple:
        return sum(map(_entries, argument))
    return argument.size if type(argument) is np.ndarray else 0


def device_among(arguments: Iterable[Operand]) -> Device:
    """The first GPU that any argument is on; else the CPU, if any is a tensor; else None."""
    found = None
    for argument in arguments:
        if (kind := type(argument)) in _NEVER_ON_A_DEVICE:
            continue
        if kind is Ragged:
            values, weights = argument.columns
            device = device_of(values) or (None if weights is None else device_of(weights))
        elif kind is TensorLayout:
            device = argument.levels[0].device
        elif kind is Features:
            examples = [batch.example for batch in argument.batches]
            device = device_among([*examples, *argument.others.values()])
        elif is_tensor(argument):
            device = argument.device
        elif isinstance(argument, Value):
            raise InvalidArgumentError(f"{argument} is a pipeline's Value; expected data")
        elif isinstance(argument, Mapping):
            device = device_among(argument.values())
        else:
            device = device_of(argument)
        if device is not None and not is_cpu(device):
            return device
        found = device or found
    return found
