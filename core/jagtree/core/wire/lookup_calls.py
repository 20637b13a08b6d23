"""Both ends of Ancestors, Children and Attributes, side by side."""

from collections.abc import Mapping

from jagtree.core.tdm.lookups import ChildTable, NodeQuery, ancestors_call
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree.columns import Column
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.tree_calls import read_dtype, read_optional, read_unknown
from jagtree.core.wire.writer import WIRE_DTYPES, Writer
from jagtree.v1 import service_pb2 as pb


def write_ancestors(writer: Writer, request: pb.AncestorsRequest, call: Sample) -> None:
    writer.tensor(request.items, call.items)
    request.layers.extend(call.columns.layers)
    request.dtype, request.mask_unknown = WIRE_DTYPES[call.dtype], call.unknown == "mask"


def read_ancestors(
    reader: Reader, request: pb.AncestorsRequest, layer_sizes: tuple[int, ...]
) -> Sample:
    items, layers = reader.host(request.items, "items"), request.layers[:] or None
    return ancestors_call(layer_sizes, items, layers, read_dtype(request), read_unknown(request))


def write_nodes(
    writer: Writer, request: pb.ChildrenRequest | pb.AttributesRequest, query: NodeQuery
) -> None:
    writer.tensor(request.nodes, query.ids.reshape(query.shape))
    request.mask_unknown = query.unknown == "mask"


def read_nodes(
    reader: Reader, request: pb.ChildrenRequest | pb.AttributesRequest, dtype: str = "int64"
) -> NodeQuery:
    return NodeQuery.of(reader.host(request.nodes, "nodes"), read_unknown(request), dtype)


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
