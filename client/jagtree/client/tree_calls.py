"""The calls on one version of a served tree, prepared for either transport."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from jagtree.client.call import PreparedCall
from jagtree.core.arrays import Device, NDArray, device_of
from jagtree.core.sansio import SansIO
from jagtree.core.tdm import lookups
from jagtree.core.tdm.lookups import Ancestors, Attributes, Children, NodeQuery
from jagtree.core.tdm.sampling import Sample, SampleBatch
from jagtree.core.tree import Tree, TreeInfo
from jagtree.core.wire import tree_calls, tree_copy
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.rpcs import RPCS
from jagtree.core.wire.writer import WIRE_DTYPES, Writer
from jagtree.v1 import service_pb2 as pb

R = TypeVar("R")


class TreeCalls(NamedTuple):
    name: str
    tree: TreeInfo

    def sample(self, call: Sample, device: Device) -> PreparedCall[SampleBatch]:
        request, writer = pb.SampleRequest(), Writer()
        tree_calls.write_sample(writer, request, call, len(self.tree.layer_sizes))

        def read(reader: Reader, response: pb.SampleResponse) -> SampleBatch:
            return tree_calls.read_sampled(reader, response, call)

        size = (8 if call.distribution == "weight" else 4) * len(call.items) * call.columns.width
        return self._prepared("Sample", request, writer, read, size, device)

    def ancestors(
        self, history: object, unknown: str, layers: object, dtype: object
    ) -> PreparedCall[Ancestors]:
        call = lookups.ancestors_call(self.tree.layer_sizes, history, layers, dtype, unknown)
        request, writer = pb.AncestorsRequest(), Writer()
        tree_calls.write_ancestors(writer, request, call)

        def read(reader: Reader, response: pb.AncestorsResponse) -> Ancestors:
            depths = tree_calls.read_optional(reader, response, "depths")
            nodes = reader.tensor(response.nodes, "nodes")
            mask = call.columns.mask(len(nodes), depths)
            return Ancestors.of(self.tree.version, history, nodes, mask)

        size, device = 4 * len(call.items) * call.columns.width, lookups.device_of_history(history)
        return self._prepared("Ancestors", request, writer, read, size, device)

    def children(
        self, nodes: object, unknown: str = "error", dtype: object = "int64"
    ) -> PreparedCall[Children]:
        query = NodeQuery.of(nodes, unknown, dtype)
        request, writer = pb.ChildrenRequest(dtype=WIRE_DTYPES[query.dtype]), Writer()
        tree_calls.write_nodes(writer, request, query)

        def read(reader: Reader, response: pb.ChildrenResponse) -> Children:
            found = tree_calls.read_children(reader, response)
            return Children.of(self.tree, found, query, device_of(nodes))

        size = 10 * len(query.ids) * self.tree.layer_sizes[0]
        return self._prepared("Children", request, writer, read, size)

    def attributes(self, nodes: object, names: object, unknown: str) -> PreparedCall[Attributes]:
        wanted = lookups.attribute_names(self.tree.attributes, names)
        query = NodeQuery.of(nodes, unknown)
        request, writer = pb.AttributesRequest(names=wanted), Writer()
        tree_calls.write_nodes(writer, request, query)

        def read(reader: Reader, response: pb.AttributesResponse) -> Attributes:
            columns = tree_calls.read_columns(reader, response)
            return Attributes.of(self.tree.version, columns, query, device_of(nodes))

        size = 16 * len(query.ids) * len(wanted)
        return self._prepared("Attributes", request, writer, read, size)

    def copy(self, send: Callable[[PreparedCall[Any]], object]) -> SansIO[Tree]:
        def read(reader: Reader, response: pb.ReadTreeResponse) -> tuple[object, NDArray | None]:
            return response, tree_calls.read_optional(reader, response, "data")

        def fetch(section: str, start: int) -> object:
            request = pb.ReadTreeRequest(section=section, start=start)
            size = tree_copy.PART_BYTES if section else 0
            return send(self._prepared("ReadTree", request, Writer(), read, size))

        return tree_copy.copy_tree(fetch, self.tree.version)

    def _prepared(
        self,
        rpc: str,
        request: Any,
        writer: Writer,
        read: Callable[[Reader, Any], R],
        reply_bytes: int,
        device: Device = None,
    ) -> PreparedCall[R]:
        request.tree.name, request.tree.version = self.name, self.tree.version
        return PreparedCall(RPCS[rpc], request, writer.payload, read, reply_bytes, device)
