"""Info, and the calls on a tree."""

import math
from time import monotonic

from jagtree.core import RELEASE
from jagtree.core.limits import Limits
from jagtree.core.ops import Work
from jagtree.core.tdm.lookups import attribute_names
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.core.wire import tree_calls, tree_copy
from jagtree.kernels.context import Context
from jagtree.kernels.tdm.nodes import attribute_columns, child_table
from jagtree.kernels.tdm.sampler import Drawn, draw, fits_int32
from jagtree.server.catalog.catalog import Catalog
from jagtree.server.catalog.shared_trees import Usage
from jagtree.server.handlers.request import Handler, RequestContext
from jagtree.server.placement import Placement
from jagtree.v1 import service_pb2 as pb


class TreeHandlers:
    def __init__(self, catalog: Catalog, placement: Placement, limits: Limits) -> None:
        self._catalog, self._placement, self._limits = catalog, placement, limits

    def by_rpc(self) -> dict[str, Handler]:
        return {
            "Info": self.info,
            "Sample": self.sample,
            "Ancestors": self.ancestors,
            "Children": self.children,
            "Attributes": self.attributes,
            "ReadTree": self.read_tree,
        }

    def info(
        self, call: RequestContext, request: pb.InfoRequest, response: pb.InfoResponse
    ) -> None:
        call.decoded(0)
        if request.HasField("tree"):
            trees, usage = dict([self._find(call, request.tree)]), []
        else:
            trees, usage = self._catalog.current, self._catalog.usage()
        facts = {name: tree.info() for name, tree in trees.items()}
        loaded = tuple(map(_loaded_version, usage))
        info = tree_calls.ServerInfo(RELEASE, self._placement.name, self._limits, facts, loaded)
        tree_calls.write_info(response, info)

    def sample(
        self, call: RequestContext, request: pb.SampleRequest, response: pb.SampleResponse
    ) -> None:
        tree = self._find(call, request.tree)[1]
        sample = tree_calls.read_sample(call.reader, request, tree.layer_sizes)
        drawn = self._draw(call, tree, sample, response)
        if drawn.fills is not None:
            call.writer.tensor(response.fills, drawn.fills)
        if drawn.log_q is not None:
            call.writer.tensor(response.log_q, drawn.log_q)

    def ancestors(
        self, call: RequestContext, request: pb.AncestorsRequest, response: pb.AncestorsResponse
    ) -> None:
        tree = self._find(call, request.tree)[1]
        positives = tree_calls.read_ancestors(call.reader, request, tree.layer_sizes)
        self._draw(call, tree, positives, response)

    def children(
        self, call: RequestContext, request: pb.ChildrenRequest, response: pb.ChildrenResponse
    ) -> None:
        tree = self._find(call, request.tree)[1]
        query = tree_calls.read_nodes(call.reader, request, tree_calls.read_dtype(request))
        call.decoded(len(query.ids))
        response.version = tree.version
        found = call.meter.compute(child_table, Context(None, call.meter), tree, query)
        tree_calls.write_children(call.writer, response, found)

    def attributes(
        self, call: RequestContext, request: pb.AttributesRequest, response: pb.AttributesResponse
    ) -> None:
        tree = self._find(call, request.tree)[1]
        names = attribute_names(tuple(tree.attributes), request.names[:] or None)
        query = tree_calls.read_nodes(call.reader, request)
        call.decoded(len(query.ids))
        response.version = tree.version
        columns = call.meter.compute(
            attribute_columns, Context(None, call.meter), tree, query, names
        )
        tree_calls.write_columns(call.writer, response, columns)

    def read_tree(
        self, call: RequestContext, request: pb.ReadTreeRequest, response: pb.ReadTreeResponse
    ) -> None:
        tree = self._find(call, request.tree)[1]
        call.decoded(0)
        response.version = tree.version
        if not request.section:
            tree_copy.write_contents(response, tree)
            return
        part = tree_copy.part_of(tree, request, self._limits.result_bytes)
        call.meter.reserve_bytes(len(part))
        call.writer.tensor(response.data, part)

    def _find(self, call: RequestContext, wanted: pb.TreeId) -> tuple[str, Tree]:
        return self._catalog.find(wanted.name, wanted.version, call.permit.paused)

    def _draw(
        self,
        call: RequestContext,
        tree: Tree,
        sample: Sample,
        response: pb.SampleResponse | pb.AncestorsResponse,
    ) -> Drawn:
        """Writes what both responses have. Nodes travel as int32 if they fit."""
        call.decoded(len(sample.items))
        slots = len(sample.items) * sample.columns.width
        stored = "int32" if fits_int32(tree) else "int64"
        if is_widened := (stored, sample.dtype) == ("int32", "int64"):
            call.meter.reserve_bytes(4 * slots)  # the limit on results is on what the client gets
        work = Work.SAMPLE if sample.distribution == "uniform" else None
        context = call.run_on(self._placement, work, 4 * slots)
        drawn = call.meter.compute(draw, context, tree, sample, stored, streams=True)
        response.version = tree.version
        if drawn.depths is not None:
            call.writer.tensor(response.depths, drawn.depths)
        call.writer.tensor(response.nodes, call.meter.timed(drawn.nodes), is_widened)
        return drawn


def _loaded_version(usage: Usage) -> tree_calls.LoadedVersion:
    idle = monotonic() - usage.last_call if math.isfinite(usage.last_call) else None
    return tree_calls.LoadedVersion(*usage[:3], idle, pruned=usage.is_pruned)
