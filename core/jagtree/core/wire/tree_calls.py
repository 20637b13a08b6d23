"""Both ends of Info and of the calls on a tree, side by side."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from google.protobuf.message import Message

from jagtree.core.arrays import Array
from jagtree.core.limits import Limits
from jagtree.core.tdm import sampling
from jagtree.core.tdm.lookups import ChildTable, NodeQuery, ancestors_call
from jagtree.core.tdm.sampling import Draw, Sample, SampleBatch, as_items, as_step, columns_of
from jagtree.core.tree import TreeInfo
from jagtree.core.tree.columns import Column
from jagtree.core.wire.reader import DTYPE_NAMES, Reader
from jagtree.core.wire.writer import WIRE_DTYPES, Writer
from jagtree.v1 import service_pb2 as pb

_WIRE_DISTRIBUTIONS: dict[str, Any] = {
    name: pb.Distribution.Value(f"DISTRIBUTION_{name.upper()}") for name in sampling.DISTRIBUTIONS
}
_DISTRIBUTION_NAMES = {0: "uniform"} | {n: name for name, n in _WIRE_DISTRIBUTIONS.items()}


@dataclass(frozen=True)
class LoadedVersion:
    """A version of a tree that a server holds in memory."""

    name: str
    version: str
    bytes: int
    idle_seconds: float | None
    """Since its last call. None if it has had none."""
    pruned: bool


@dataclass(frozen=True)
class ServerInfo:
    """What `server_info` gives."""

    release: str
    device: str
    limits: Limits
    trees: dict[str, TreeInfo]
    """The current version of each."""
    loaded: tuple[LoadedVersion, ...] = ()


def write_info(response: pb.InfoResponse, info: ServerInfo) -> None:
    response.release, response.device = info.release, info.device
    response.limits.CopyFrom(pb.Limits(**asdict(info.limits)))
    for name, tree in info.trees.items():
        facts = asdict(tree)
        response.trees.add(id=pb.TreeId(name=name, version=facts.pop("version")), **facts)
    for facts in map(asdict, info.loaded):
        tree_id = pb.TreeId(name=facts.pop("name"), version=facts.pop("version"))
        response.loaded.add(id=tree_id, **facts)


def read_info(response: pb.InfoResponse) -> ServerInfo:
    limits = Limits(**{each.name: getattr(response.limits, each.name) for each in fields(Limits)})
    trees = {tree.id.name: _tree_info(tree) for tree in response.trees}
    loaded = tuple(map(_loaded_version, response.loaded))
    return ServerInfo(response.release, response.device, limits, trees, loaded)


def _tree_info(tree: pb.TreeInfo) -> TreeInfo:
    facts = {each.name: getattr(tree, each.name) for each in fields(TreeInfo)[1:]}
    facts |= {name: tuple(facts[name]) for name in ("layer_sizes", "attributes", "leaf_layers")}
    return TreeInfo(tree.id.version, **facts)


def _loaded_version(each: pb.LoadedVersion) -> LoadedVersion:
    idle = each.idle_seconds if each.HasField("idle_seconds") else None
    return LoadedVersion(each.id.name, each.id.version, each.bytes, idle, each.pruned)


def write_sample(writer: Writer, request: pb.SampleRequest, call: Sample, layers: int) -> None:
    """`layers` is the number that the tree has."""
    writer.tensor(request.items, call.items)
    columns, draw = call.columns, call.draw
    if len(columns.layers) == layers:
        request.negatives.extend(columns.negatives)
    else:
        counts = dict(zip(columns.layers, columns.negatives))
        request.negatives.extend([counts.get(layer, 0) for layer in range(layers)])
        request.layers.extend(columns.layers)
    request.omit_positive = not columns.output_positive
    request.dtype = WIRE_DTYPES[call.dtype]
    request.seed, request.rank, request.stream = draw.seed, draw.rank, draw.stream
    request.step.extend(draw.step)
    request.first_row, request.mask_unknown = call.first_row, call.unknown == "mask"
    if call.distribution != "uniform":
        request.distribution, request.alpha = _WIRE_DISTRIBUTIONS[call.distribution], call.alpha


def read_sample(reader: Reader, request: pb.SampleRequest, layer_sizes: tuple[int, ...]) -> Sample:
    negatives = tuple(request.negatives[:]) or request.negatives_per_layer
    layers = tuple(request.layers[:]) or None
    columns = columns_of(layer_sizes, negatives, not request.omit_positive, layers)
    return Sample(
        as_items(reader.ids(request.items, "items")),
        columns,
        Draw(request.seed, request.rank, as_step(request.step[:] or 0), request.stream),
        read_dtype(request),
        read_unknown(request),
        request.first_row,
        _DISTRIBUTION_NAMES.get(request.distribution) or f"number {request.distribution}",
        request.alpha if request.HasField("alpha") else 1.0,
    )


def read_sampled(reader: Reader, response: pb.SampleResponse, call: Sample) -> SampleBatch:
    depths = read_optional(reader, response, "depths")
    fills = read_optional(reader, response, "fills")
    labels, mask = call.labels_and_mask(reader.device, depths, fills)
    nodes = reader.tensor(response.nodes, "nodes")
    log_q = reader.tensor(response.log_q, "log_q") if call.distribution == "weight" else None
    return SampleBatch(response.version, nodes, labels, mask, call.columns, log_q)


def read_dtype(request: pb.SampleRequest | pb.AncestorsRequest | pb.ChildrenRequest) -> str:
    return DTYPE_NAMES.get(number := request.dtype or WIRE_DTYPES["int64"]) or f"number {number}"


def read_unknown(request: Any) -> str:
    return "mask" if request.mask_unknown else "error"


def read_optional(reader: Reader, response: Message, name: str) -> Array:
    """A tensor on the host, or None if it is absent."""
    return reader.host(getattr(response, name), name) if response.HasField(name) else None


def write_ancestors(writer: Writer, request: pb.AncestorsRequest, call: Sample) -> None:
    writer.tensor(request.items, call.items)
    request.layers.extend(call.columns.layers)
    request.dtype, request.mask_unknown = WIRE_DTYPES[call.dtype], call.unknown == "mask"


def read_ancestors(
    reader: Reader, request: pb.AncestorsRequest, layer_sizes: tuple[int, ...]
) -> Sample:
    items, layers = reader.ids(request.items, "items"), request.layers[:] or None
    return ancestors_call(layer_sizes, items, layers, read_dtype(request), read_unknown(request))


def write_nodes(
    writer: Writer, request: pb.ChildrenRequest | pb.AttributesRequest, query: NodeQuery
) -> None:
    writer.tensor(request.nodes, query.ids.reshape(query.shape))
    request.mask_unknown = query.unknown == "mask"


def read_nodes(
    reader: Reader, request: pb.ChildrenRequest | pb.AttributesRequest, dtype: str = "int64"
) -> NodeQuery:
    return NodeQuery.of(reader.ids(request.nodes, "nodes"), read_unknown(request), dtype)


def write_children(writer: Writer, response: pb.ChildrenResponse, found: ChildTable) -> None:
    for name, column in found._asdict().items():
        if column is not None:
            writer.tensor(getattr(response, name), column)


def read_children(reader: Reader, response: pb.ChildrenResponse) -> ChildTable:
    return ChildTable(*[read_optional(reader, response, name) for name in ChildTable._fields])


def write_columns(
    writer: Writer, response: pb.AttributesResponse, columns: Mapping[str, Column]
) -> None:
    for name, column in columns.items():
        writer.tensor(response.attributes.add(name=name).values, column)


def read_columns(reader: Reader, response: pb.AttributesResponse) -> dict[str, Column]:
    return {each.name: reader.host(each.values, each.name) for each in response.attributes}
