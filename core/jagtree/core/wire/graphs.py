"""Ops as Node messages, and pipelines as Pipeline messages."""

from collections.abc import Collection
from dataclasses import MISSING
from typing import TypeVar

from google.protobuf import json_format

from jagtree.core.errors import InvalidArgumentError, TooLargeError, error_prefix, short_repr
from jagtree.core.limits import Limits
from jagtree.core.ops import OPS, Graph, Op, OpType, Spec, Value
from jagtree.core.ragged import Features, Layout
from jagtree.core.ragged.features import stacking_cost
from jagtree.core.wire.incoming import Incoming, parse
from jagtree.core.wire.reader import NO_LIMITS, ReadBudget, Reader
from jagtree.core.wire.writer import Writer
from jagtree.v1 import pipeline_pb2, values_pb2

G = TypeVar("G", bound=Graph)
FORMAT = 1


def write_node(writer: Writer, message: pipeline_pb2.Node, op: Op[object]) -> None:
    message.op = op.op_name
    for name, field in op.__dataclass_fields__.items():
        argument = getattr(op, name)
        if type(argument) is not type(field.default) or argument != field.default:
            writer.value(message.arguments.add(name=name).value, argument, name)


def read_node(reader: Reader, message: pipeline_pb2.Node) -> Op[object]:
    if (kind := OPS.get(message.op)) is None:
        raise InvalidArgumentError(
            f"there is no op {short_repr(message.op)}; there are {sorted(OPS)}"
        )
    arguments = reader.entries(message.arguments)
    _require_names(kind, arguments)
    if kind.copies:
        reader.count_rows(kind.copied_rows(arguments))
    if reader.budget and (many := [x for x in arguments.values() if type(x) is Features]):
        reader.budget.reserve_scratch(stacking_cost(many, kind.joins_values)[1])
    op = kind(**arguments)
    for name in arguments:
        if type(layout := getattr(op, name)) is Layout:  # it may have come as a list of arrays
            _require_levels(name, len(layout.levels), reader.limits)
    return op


def _require_names(kind: OpType, arguments: Collection[str]) -> None:
    fields = kind.__dataclass_fields__
    if unknown := set(arguments).difference(fields):
        raise InvalidArgumentError(
            f"{kind.op_name} has no argument {short_repr(min(unknown))}; it takes {list(fields)}"
        )
    for name, field in fields.items():
        if field.default is MISSING and name not in arguments:
            raise InvalidArgumentError(f"{kind.op_name} needs the argument {name!r}")


def encode(pipeline: Graph) -> pipeline_pb2.Pipeline:
    writer, message = Writer(inline=True), pipeline_pb2.Pipeline(format=FORMAT)
    for op in pipeline.nodes:
        write_node(writer, message.nodes.add(), op)
    writer.entries(message.outputs, pipeline.outputs)
    return message


def decode(
    pipeline: G,
    message: pipeline_pb2.Pipeline,
    limits: Limits = NO_LIMITS,
    budget: ReadBudget | None = None,
) -> G:
    """Adds the nodes to an empty graph, so that it passes every check that building does."""
    if message.format != FORMAT:
        cause = "a later release saved it" if message.format else "it may have been cut short"
        raise InvalidArgumentError(
            f"the pipeline's format is {message.format}, not {FORMAT}: {cause}"
        )
    if len(message.nodes) > limits.pipeline_nodes:
        raise TooLargeError(
            f"the pipeline has {len(message.nodes):,} nodes; the limit is {limits.pipeline_nodes:,}"
        )

    def earlier(reference: values_pb2.Reference) -> Value:
        if reference.node >= len(pipeline.nodes):
            raise InvalidArgumentError(
                f"it refers to node %{reference.node}, which is not before it"
            )
        whole = pipeline.results[reference.node]
        return whole.with_part(reference.part) if reference.part else whole

    reader = Reader(Incoming(), limits)
    reader.reference, reader.budget = earlier, budget
    for index, node in enumerate(message.nodes):
        with error_prefix(f"node %{index} ({node.op[:40]})"):
            spec = pipeline.add(read_node(reader, node)).spec
            for part in (spec,) if isinstance(spec, Spec) else spec.values():
                _require_levels("it", part.levels or 0, limits)
    with error_prefix("outputs"):
        outputs = reader.entries(message.outputs)
    for name, value in outputs.items():
        pipeline.output(name, value)
    return pipeline


def _require_levels(name: str, levels: int, limits: Limits) -> None:
    if levels > limits.ragged_levels:
        raise TooLargeError(f"{name} has {levels} levels; the limit is {limits.ragged_levels}")


def from_bytes(
    empty: G, data: bytes, limits: Limits = NO_LIMITS, budget: ReadBudget | None = None
) -> G:
    return decode(empty, parse(pipeline_pb2.Pipeline, data), limits, budget)


def to_json(pipeline: Graph) -> str:
    return json_format.MessageToJson(encode(pipeline), preserving_proto_field_name=True) + "\n"


def from_json(empty: G, text: str) -> G:
    try:
        message = json_format.Parse(text, pipeline_pb2.Pipeline())
    except json_format.ParseError as error:
        raise InvalidArgumentError(f"the text is not a pipeline in JSON: {error}") from None
    return decode(empty, message)
