"""The clients for a served tree."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

from jagtree.client.base import Awaiting, Blocking, Client, awaiting, blocking, info_exchange
from jagtree.client.exchange import Exchange
from jagtree.client.steps import Steps
from jagtree.client.transport import Transport
from jagtree.core.arrays import device_of
from jagtree.core.errors import InvalidArgumentError, brief
from jagtree.core.sampling import Sample, SampleBatch, as_items, columns_for
from jagtree.core.tree import TreeInfo
from jagtree.core.wire import tree_calls
from jagtree.core.wire.rpcs import RPCS
from jagtree.core.wire.writer import Writer
from jagtree.v1 import service_pb2 as pb

T = TypeVar("T", bound="_Bound")


class _Bound(Client):
    """Bound to one version of a tree: another's node ids would train the wrong embeddings."""

    def __init__(
        self,
        address: str | Sequence[str],
        tree: str | None = None,
        *,
        seed: int | None = None,
        rank: int | None = None,
        version: str | None = None,
        **options: Any,
    ) -> None:
        """Asks the server for the tree, and blocks until it answers.

        `tree` may be left out if the server has one; `version` defaults to the current one. `rank`
        defaults to torch.distributed's, else `RANK`, else 0. A seed of None takes fresh entropy.
        """
        super().__init__(address, **options)
        for name, given in (("tree", tree), ("version", version)):
            if not isinstance(given, str | None):
                raise InvalidArgumentError(f"{name} is {brief(given)}; expected a string")
        self._steps = Steps(seed, rank)
        transport = Transport()
        try:
            found = transport.call(
                self.connection, info_exchange(pb.TreeId(name=tree, version=version))
            )
        finally:
            transport.close()
        [(self.name, self._info)] = found.trees.items()

    @property
    def version(self) -> str:
        return self._info.version

    @property
    def seed(self) -> int:
        return self._steps.seed

    @property
    def rank(self) -> int:
        return self._steps.rank

    def info(self) -> TreeInfo:
        """Layer sizes, version and embedding-table size. Makes no call."""
        return self._info

    def __repr__(self) -> str:
        where = f"{self.connection.address!r}, tree={self.name!r}, version={self.version!r}"
        return f"{type(self).__name__}({where})"

    def _rebound(self: T, found: tree_calls.ServerInfo) -> T:
        twin = copy.copy(self)
        twin._info = found.trees[self.name]
        return twin

    def _sample(
        self,
        items: Any,
        negatives: Any,
        output_positive: bool = True,
        dtype: Any = "int64",
        *,
        step: int | tuple[int, ...] | None = None,
        unknown: str = "error",
        layers: Any = None,
        first_row: int = 0,
    ) -> Exchange[SampleBatch]:
        """Per item and layer: its ancestor there, then distinct negatives; see `kernels.sample`.

        Without `step` the client counts its own. With one, such as `(epoch, batch)`, the draw
        depends on seed, rank and step alone, which is the way to resume from a checkpoint.
        """
        sizes = self._info.layer_sizes
        columns = columns_for(sizes, negatives, output_positive, layers)
        call = Sample(as_items(items), columns, self._steps.draw(step), dtype, unknown, first_row)
        request, writer = pb.SampleRequest(), Writer()
        request.tree.name, request.tree.version = self.name, self.version
        tree_calls.write_sample(writer, request, call, len(sizes))
        return Exchange(
            RPCS["Sample"],
            request,
            writer.payload,
            lambda reader, response: tree_calls.read_sampled(reader, response, call),
            4 * len(call.items) * columns.width,
            device_of(items),
        )


class TDMClient(_Bound, Blocking):
    """Samples from a served tree. It keeps its version, seed and rank in DataLoader workers."""

    sample = blocking(_Bound._sample)

    def latest(self) -> "TDMClient":
        """A client for the tree's current version. This one keeps its own."""
        return self._rebound(self._call(info_exchange(pb.TreeId(name=self.name))))


class AsyncTDMClient(_Bound, Awaiting):
    """TDMClient for asyncio. Making one blocks for one call, so make it at start-up."""

    sample = awaiting(_Bound._sample)

    async def latest(self) -> "AsyncTDMClient":
        """A client for the tree's current version. This one keeps its own."""
        return self._rebound(await self._call(info_exchange(pb.TreeId(name=self.name))))
