"""Info, and the calls on a tree."""

import math
from time import monotonic

from jagtree.core import RELEASE
from jagtree.core.arrays import HOST_DTYPES
from jagtree.core.limits import PIECE_BYTES, Limits
from jagtree.core.tdm.lookups import attribute_names
from jagtree.core.tdm.sampling import Sample
from jagtree.core.tree import Tree
from jagtree.core.wire import lookup_calls, tree_calls, tree_copy
from jagtree.kernels.context import UNLIMITED, Context
from jagtree.kernels.tdm.nodes import attribute_columns, child_table
from jagtree.kernels.tdm.sampler import Sampler, fits_int32
from jagtree.server.catalog.catalog import Catalog
from jagtree.server.catalog.shared_trees import Usage
from jagtree.server.handlers.request import Handler, RequestContext
from jagtree.server.placement import Placement, Work, is_one_step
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
            trees, usage = dict([self._catalog.find(request.tree.name, request.tree.version)]), []
        else:
            trees, usage = self._catalog.current, self._catalog.usage()
        facts = {name: tree.info() for name, tree in trees.items()}
        loaded = tuple(map(_loaded_version, usage))
        info = tree_calls.ServerInfo(RELEASE, self._placement.name, self._limits, facts, loaded)
        tree_calls.write_info(response, info)

    def sample(
        self, call: RequestContext, request: pb.SampleRequest, response: pb.SampleResponse
    ) -> None:
        tree = self._tree(request.tree)
        sample = tree_calls.read_sample(call.reader, request, tree.layer_sizes)
        sampler = self._write_nodes(call, tree, sample, response)
        if sampler.log_q is not None:
            # It must follow the nodes in the payload: drawing them is what fills it.
            call.writer.tensor(response.log_q, sampler.log_q)

    def ancestors(
        self, call: RequestContext, request: pb.AncestorsRequest, response: pb.AncestorsResponse
    ) -> None:
        tree = self._tree(request.tree)
        positives = lookup_calls.read_ancestors(call.reader, request, tree.layer_sizes)
        self._write_nodes(call, tree, positives, response)

    def children(
        self, call: RequestContext, request: pb.ChildrenRequest, response: pb.ChildrenResponse
    ) -> None:
        tree = self._tree(request.tree)
        query = lookup_calls.read_nodes(call.reader, request, tree_calls.read_dtype(request))
        call.decoded(len(query.ids))
        response.version = tree.version
        found = call.compute(child_table, call, tree, query)
        lookup_calls.write_children(call.writer, response, found)

    def attributes(
        self, call: RequestContext, request: pb.AttributesRequest, response: pb.AttributesResponse
    ) -> None:
        tree = self._tree(request.tree)
        names = attribute_names(tuple(tree.attributes), request.names[:] or None)
        query = lookup_calls.read_nodes(call.reader, request)
        call.decoded(len(query.ids))
        response.version = tree.version
        columns = call.compute(attribute_columns, call, tree, query, names)
        lookup_calls.write_columns(call.writer, response, columns)

    def read_tree(
        self, call: RequestContext, request: pb.ReadTreeRequest, response: pb.ReadTreeResponse
    ) -> None:
        tree = self._tree(request.tree)
        call.decoded(0)
        response.version = tree.version
        if not request.section:
            tree_copy.write_contents(response, tree)
            return
        part = tree_copy.part_of(tree, request, self._limits.result_bytes)
        call.reserve_bytes(len(part))
        call.writer.tensor(response.data, part)

    def _tree(self, wanted: pb.TreeId) -> Tree:
        return self._catalog.find(wanted.name, wanted.version)[1]

    def _write_nodes(
        self,
        call: RequestContext,
        tree: Tree,
        sample: Sample,
        response: pb.SampleResponse | pb.AncestorsResponse,
    ) -> Sampler:
        rows, width = len(sample.items), sample.columns.width
        call.decoded(rows)
        call.reserve_bytes(rows * width * HOST_DTYPES[sample.dtype].itemsize)
        if sample.distribution == "uniform":
            context = self._placement.context(Work.SAMPLE, 4 * rows * width, call, UNLIMITED)
        else:
            context = Context(None, call)
            call.permit.expect_slow_work()
        sampler = call.compute(Sampler, context, tree, sample)
        response.version = tree.version
        if sampler.depths is not None:
            call.writer.tensor(response.depths, sampler.depths)
        if sampler.fills is not None and isinstance(response, pb.SampleResponse):
            call.writer.tensor(response.fills, sampler.fills)
        stored = "int32" if fits_int32(tree) else "int64"
        if is_one_step(context, rows * width * HOST_DTYPES[stored].itemsize):
            nodes = call.compute(sampler.nodes, 0, rows, stored)
            call.writer.tensor(response.nodes, nodes, widened=stored != sample.dtype)
        else:
            pieces = call.in_steps(sampler.pieces(stored, PIECE_BYTES))
            call.writer.computed(response.nodes, (rows, width), sample.dtype, stored, pieces)
        return sampler


def _loaded_version(usage: Usage) -> tree_calls.LoadedVersion:
    idle = monotonic() - usage.last_call if math.isfinite(usage.last_call) else None
    return tree_calls.LoadedVersion(*usage[:3], idle, pruned=not usage.is_stored)
