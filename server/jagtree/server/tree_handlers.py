"""Info, and the calls on a tree."""

from jagtree.core import RELEASE
from jagtree.core.arrays import HOST_DTYPES
from jagtree.core.limits import Limits
from jagtree.core.wire import tree_calls
from jagtree.kernels.sampling import Sampler, fits_int32
from jagtree.server.call import Call, Handler
from jagtree.server.catalog import Catalog
from jagtree.server.placement import Placement, Work
from jagtree.v1 import service_pb2 as pb


class TreeHandlers:
    def __init__(self, catalog: Catalog, placement: Placement, limits: Limits) -> None:
        self._catalog, self._placement, self._limits = catalog, placement, limits

    def by_rpc(self) -> dict[str, Handler]:
        return {"Info": self.info, "Sample": self.sample}

    def info(self, call: Call, request: pb.InfoRequest, response: pb.InfoResponse) -> None:
        call.decoded(0)
        trees = self._catalog.current
        if request.HasField("tree"):
            trees = dict([self._catalog.find(request.tree.name, request.tree.version)])
        facts = {name: tree.info() for name, tree in trees.items()}
        info = tree_calls.ServerInfo(RELEASE, self._placement.name, self._limits, facts)
        tree_calls.write_info(response, info)

    def sample(self, call: Call, request: pb.SampleRequest, response: pb.SampleResponse) -> None:
        _, tree = self._catalog.find(request.tree.name, request.tree.version)
        sample = tree_calls.read_sample(call.reader, request, tree.layer_sizes)
        rows, width = len(sample.items), sample.columns.width
        call.decoded(rows)
        call.spend(rows * width * HOST_DTYPES[sample.dtype].itemsize)
        context = self._placement.context(Work.SAMPLE, 4 * rows * width)
        sampler = call.compute(Sampler, context, tree, sample)
        response.version = tree.version
        if sampler.depths is not None:
            call.writer.tensor(response.depths, sampler.depths)
        stored = "int32" if fits_int32(tree) else "int64"
        # Each piece is drawn while the client reads the one before.
        call.writer.computed(
            response.nodes,
            (rows, width),
            sample.dtype,
            stored,
            lambda start, stop: call.compute(sampler.nodes, start, stop, stored),
        )
