"""Pipeline: a graph of ops, built once and run in process or in one RPC."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import is_tensor, to_host
from jagtree.core.errors import InvalidArgumentError, error_prefix, short_repr
from jagtree.core.ops.base import Op, described_as
from jagtree.core.ops.dense import LONGEST
from jagtree.core.ops.specs import Spec, Value, spec_of
from jagtree.core.ops.window import by_name
from jagtree.core.ragged import Ragged
from jagtree.core.strings import Strings

P = ParamSpec("P")

_TAKE_MANY_FEATURES = (ops.Cutoff, ops.ToDense, ops.Tile)
_PER_FEATURE_OPTIONS = ("keep", "drop", "pad")


def node_label(index: int, op: Op[Any] | type[Op[Any]]) -> str:
    if isinstance(op, ops.Input):
        return f"input {short_repr(op.name)}"
    return f"node %{index} ({op.op_name})"


def _builder(op: Callable[P, Op[Any]]) -> "Callable[Concatenate[Pipeline, P], Any]":
    def build(self: "Pipeline", /, *args: P.args, **kwargs: P.kwargs) -> Any:
        arguments = dict(zip(op.__dataclass_fields__, args), **kwargs)  # type: ignore[attr-defined]
        if op in _TAKE_MANY_FEATURES and isinstance(arguments.get("x"), Mapping):
            return {name: build(self, **each) for name, each in _per_feature(arguments)}  # type: ignore[call-arg]
        with error_prefix(node_label(len(self.nodes), op)):  # type: ignore[arg-type]
            return self.add(_with_fixed_width(op(*args, **kwargs)))

    return described_as(op, build, method=True)


class Pipeline:
    """A graph of ops. Each method adds a node, checks it, and gives a Value to pass on.

    Arguments that are not Values are constants, copied into the graph.
    """

    def __init__(self) -> None:
        self.nodes: list[Op[Any]] = []
        self.specs: list[Spec | Mapping[str, Spec]] = []
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.derived: dict[str, Any] = {}
        """What was worked out from the graph, such as its plan. Emptied by any change."""

    input = _builder(ops.Input)
    make_ragged = _builder(ops.MakeRagged)
    weights_of = _builder(ops.WeightsOf)
    cutoff = _builder(ops.Cutoff)
    cross = _builder(ops.Cross)
    to_dense = _builder(ops.ToDense)
    from_dense = _builder(ops.FromDense)
    unpad = _builder(ops.Unpad)
    to_sparse = _builder(ops.ToSparse)
    tile = _builder(ops.Tile)
    topk_index = _builder(ops.TopkIndex)
    concat = _builder(ops.Concat)
    split = _builder(ops.Split)
    bmm_add = _builder(ops.BmmAdd)
    hash_strings = _builder(ops.HashStrings)
    modulo = _builder(ops.Modulo)
    bucketize = _builder(ops.Bucketize)

    def output(self, name: str, value: Value) -> None:
        """Makes `value` an entry of the result."""
        with error_prefix(f"output {short_repr(name)}"):
            if not isinstance(name, str) or name in self.outputs:
                raise InvalidArgumentError("expected a name that no other output has")
            if type(value) is not Value or value.graph is not self:
                raise InvalidArgumentError(f"{short_repr(value)} is not a Value of this pipeline")
            if isinstance(self.nodes[value.node], ops.Cutoff) and not value.part:
                raise InvalidArgumentError("of a cutoff, pick .kept, .dropped or .padded")
        self.outputs[name] = value
        self.derived = {}

    def add(self, op: Op[Any]) -> Value:
        """Adds an op as it is."""
        op = replace(op, **{name: self._own(name, each) for name, each in op.arguments().items()})
        value = Value(self, len(self.nodes))
        spec = op.result_spec()
        if isinstance(op, ops.Input) and self.inputs.setdefault(op.name, value) is not value:
            raise InvalidArgumentError(f"there is already an input named {short_repr(op.name)}")
        self.nodes.append(op)
        self.specs.append(spec)
        self.derived = {}
        return value

    def pad_cutoff(self, cut: Value, fill: Any) -> Value:
        """`cut.to_dense(fill)`."""
        with error_prefix(node_label(len(self.nodes), ops.ToDense)):
            if cut.part or not isinstance(op := self.nodes[cut.node], ops.Cutoff):
                raise InvalidArgumentError(f"{cut} is not a cutoff; use pipeline.to_dense")
            return self.add(ops.ToDense(cut.kept, spec_of("x", cut.kept).max_len, fill, pad=op.pad))

    def to_bytes(self) -> bytes:
        """A `jagtree.v1.Pipeline` message."""
        from jagtree.core.wire import graphs  # protobuf is not needed to build and run

        if "bytes" not in self.derived:
            self.derived["bytes"] = graphs.encode(self).SerializeToString(deterministic=True)
        return self.derived["bytes"]  # type: ignore[no-any-return]

    def to_json(self) -> str:
        from jagtree.core.wire import graphs

        return graphs.to_json(self)

    @staticmethod
    def from_bytes(data: bytes) -> "Pipeline":
        from jagtree.core.wire import graphs

        return graphs.from_bytes(data)

    @staticmethod
    def from_json(text: str) -> "Pipeline":
        from jagtree.core.wire import graphs

        return graphs.from_json(text)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON if the name ends in `.json`, else as protobuf."""
        Path(path).write_bytes(self.to_json().encode() if _is_json(path) else self.to_bytes())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Pipeline":
        data = Path(path).read_bytes()
        with error_prefix(str(path)):
            if _is_json(path):
                return Pipeline.from_json(data.decode("utf-8-sig", "replace"))
            return Pipeline.from_bytes(data)

    @property
    def digest(self) -> bytes:
        """SHA-256 of `to_bytes()`: the name by which servers remember the plan."""
        if "digest" not in self.derived:
            self.derived["digest"] = hashlib.sha256(self.to_bytes()).digest()
        return self.derived["digest"]  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline.from_bytes, (self.to_bytes(),)

    def _own(self, name: str, argument: Any) -> Any:
        """The argument as the graph keeps it: constants are copied, so that none can change."""
        if type(argument) is Value and argument.graph is not self:
            raise InvalidArgumentError(f"{name} is a Value of another pipeline")
        if isinstance(argument, Mapping):
            raise InvalidArgumentError(f"{name} is a mapping; a node takes one feature")
        if isinstance(argument, list | tuple):
            return tuple(self._own(name, each) for each in argument)
        if isinstance(argument, Ragged):
            values, weights = self._own(name, (argument.values, argument.weights))
            return argument.with_values(values, weights)
        if isinstance(argument, Strings):
            return argument.copy()
        if is_tensor(argument) and argument.requires_grad:
            raise InvalidArgumentError(f"{name} needs a gradient; make it a dense input")
        if is_tensor(argument) or isinstance(argument, np.ndarray):
            return np.array(to_host(argument))
        return argument.item() if isinstance(argument, np.generic) else argument


def _is_json(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".json"


def _with_fixed_width(op: Op[Any]) -> Op[Any]:
    """Settles a default width now, so that nothing found later can change a shape."""
    if not isinstance(op, ops.ToDense):
        return op
    max_len = spec_of("x", op.x).max_len
    default = LONGEST if max_len is None else max_len
    if isinstance(op.widths, tuple) and op.widths[0] is None:
        return replace(op, widths=(default, *op.widths[1:]))
    return replace(op, widths=default) if op.widths is None else op


def _per_feature(arguments: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The arguments of a call on many features, as those of one call on each."""
    named = {
        option: by_name(option, given, arguments["x"])
        for option, given in arguments.items()
        if option in _PER_FEATURE_OPTIONS or isinstance(given, Mapping)
    }
    for feature in arguments["x"]:
        yield feature, arguments | {k: v[feature] for k, v in named.items() if v is not None}
