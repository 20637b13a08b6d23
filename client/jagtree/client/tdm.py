"""The clients for a served tree."""

import asyncio
import copy
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from jagtree.client.agreement import Group
from jagtree.client.base import (
    BaseAsyncClient,
    BaseSyncClient,
    Client,
    awaiting,
    blocking,
    info_exchange,
)
from jagtree.client.binding import Binding
from jagtree.client.call import PreparedCall
from jagtree.client.prefetch import prefetched, prefetched_awaiting
from jagtree.client.steps import Counter, Steps
from jagtree.client.transport import Transport
from jagtree.core.arrays import Device, device_of
from jagtree.core.coerce import as_int
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.sansio import SansIO, run_async, run_sync
from jagtree.core.tdm import lookups
from jagtree.core.tdm.layers import draw_layers
from jagtree.core.tdm.lookups import Ancestors, Attributes, Children, NodeQuery
from jagtree.core.tdm.sampling import UINT64_MAX, Sample, SampleBatch, as_items, columns_for
from jagtree.core.tdm.search import Retrieved, Score, beam_search
from jagtree.core.tracing import compile_disabled
from jagtree.core.tree import Tree, TreeInfo
from jagtree.core.wire import lookup_calls, tree_calls, tree_copy
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.rpcs import RPCS
from jagtree.core.wire.writer import WIRE_DTYPES, Writer
from jagtree.v1 import service_pb2 as pb

T = TypeVar("T", bound="_Bound")
R = TypeVar("R")
S = TypeVar("S")

_MOST_AHEAD = 64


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

        `tree` may be left out if the server has one. `version` defaults to the current one, on
        which the ranks of a process group agree. `rank` defaults to torch.distributed's at each
        draw, else `RANK`, else 0. A seed of None takes fresh entropy.
        """
        super().__init__(address, **options)
        self._steps = Steps(seed, rank)
        name, info = self._resolve(tree, version, "new")
        self._binding = Binding(name, info, is_named=bool(version))

    @property
    def name(self) -> str:
        return self._binding.name

    @property
    def version(self) -> str:
        return self.info().version

    @property
    def seed(self) -> int:
        return self._steps.seed

    @property
    def rank(self) -> int:
        return self._steps.rank()

    def info(self) -> TreeInfo:
        """Layer sizes, version and embedding-table size."""
        return self._binding.info(self._fetch_info)

    def state_dict(self) -> dict[str, Any]:
        """The version, the seed and this process's place in its draws, as plain values.

        It has no rank, so every rank can resume from one rank's checkpoint.
        """
        counter = self._steps.counter()
        place = {"stream": counter.stream, "draws": counter.taken}
        return {"version": self.version, "seed": self.seed, **place}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a `state_dict()`, on its version. Blocks for a call if that is another."""
        if not isinstance(state, Mapping) or not isinstance(state.get("version"), str):
            raise InvalidArgumentError(f"state is {short_repr(state)}; expected a state_dict()")
        seed, stream, draws = (
            as_int(f"state[{key!r}]", state.get(key), 0, UINT64_MAX)
            for key in ("seed", "stream", "draws")
        )
        info = self.info()
        self._binding.move(
            info if info.version == state["version"] else self._fetch_info(state["version"])
        )
        self._steps.resume(seed, Counter(stream, draws))

    def choose_layers(
        self, remain_ratio: float, *, weighting: str = "uniform", step: Any = None
    ) -> list[int]:
        """For `sample(layers=)`; see `kernels.choose_layers`. Makes no call."""
        tree, draw = self.info(), self._steps.draw(step)
        return draw_layers(len(tree.layer_sizes), tree.leaf_layers, remain_ratio, weighting, draw)

    def __repr__(self) -> str:
        where = f"{self.connection.address!r}, tree={self.name!r}, version={self.version!r}"
        return f"{type(self).__name__}({where})"

    def _look_up(self, tree: str | None, version: str | None) -> tuple[str, TreeInfo]:
        for name, given in (("tree", tree), ("version", version)):
            if not isinstance(given, str | None):
                raise InvalidArgumentError(f"{name} is {short_repr(given)}; expected a string")
        transport = self._transport if isinstance(self, BaseSyncClient) else Transport()
        exchange = info_exchange(pb.TreeId(name=tree, version=version))
        [(name, info)] = transport.call(self.connection, exchange).trees.items()
        return name, info

    def _fetch_info(self, version: str) -> TreeInfo:
        return self._look_up(self.name, version)[1]

    def _resolve(self, tree: str | None, version: str | None, topic: str) -> tuple[str, TreeInfo]:
        """The named version, or else the current one as this rank's process group sees it."""
        name, info = self._look_up(tree, version)
        if version or (group := Group.of(name)) is None:
            return name, info
        agreed = group.agree(topic, info.version)
        return (name, info) if agreed == info.version else self._look_up(name, agreed)

    def _latest(self: T) -> T:
        twin = copy.copy(self)
        twin._binding = self._binding.successor(self._resolve(self.name, None, "latest")[1])
        return twin

    def _move_to(self, version: str | None) -> None:
        self._binding.move(self._resolve(self.name, version, "latest")[1])

    def _pinned(self: T) -> T:
        """For work of several calls, which must stay on one version whatever this client does."""
        twin = copy.copy(self)
        twin._binding = Binding(self.name, self.info(), is_named=True)
        return twin

    def _exchange(
        self,
        tree: TreeInfo,
        rpc: str,
        write: Callable[[Writer, Any], object],
        read: Callable[[Reader, Any], R],
        reply_bytes: int,
        device: Device = None,
    ) -> PreparedCall[R]:
        request, writer = RPCS[rpc].request(), Writer()
        request.tree.name, request.tree.version = self.name, tree.version
        write(writer, request)
        return PreparedCall(RPCS[rpc], request, writer.payload, read, reply_bytes, device)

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
        distribution: str = "uniform",
        alpha: float = 1.0,
    ) -> PreparedCall[SampleBatch]:
        """Per item and layer: its ancestor there, then distinct negatives; see `kernels.sample`.

        Without `step` the client counts its own, and mixes in a hash of the items. With one, such
        as `(epoch, batch)`, the draw depends on seed, rank and step alone.
        """
        self._binding.require_agreement()
        sizes = (tree := self.info()).layer_sizes
        columns = columns_for(sizes, negatives, output_positive, layers)
        draw = self._steps.draw(step, ids := as_items(items))
        call = Sample(ids, columns, draw, dtype, unknown, first_row, distribution, alpha)
        return self._exchange(
            tree,
            "Sample",
            lambda writer, request: tree_calls.write_sample(writer, request, call, len(sizes)),
            lambda reader, response: tree_calls.read_sampled(reader, response, call),
            (8 if distribution == "weight" else 4) * len(ids) * columns.width,
            device_of(items),
        )

    def _ancestors(
        self, history: Any, *, unknown: str = "error", layers: Any = None, dtype: Any = "int64"
    ) -> PreparedCall[Ancestors]:
        """Each item of `history`, a Ragged or a flat list, lifted to every layer or to `layers`."""
        tree = self.info()
        call = lookups.ancestors_call(tree.layer_sizes, history, layers, dtype, unknown)

        def read(reader: Reader, response: pb.AncestorsResponse) -> Ancestors:
            depths = tree_calls.read_optional(reader, response, "depths")
            nodes = reader.tensor(response.nodes, "nodes")
            return Ancestors.of(tree.version, history, nodes, call.columns, depths)

        return self._exchange(
            tree,
            "Ancestors",
            lambda writer, request: lookup_calls.write_ancestors(writer, request, call),
            read,
            4 * len(call.items) * call.columns.width,
            lookups.device_of_history(history),
        )

    def _children(
        self, nodes: Any, *, unknown: str = "error", dtype: Any = "int64"
    ) -> PreparedCall[Children]:
        """The children of `nodes`, ids of any shape. The root is a node too."""
        tree, query = self.info(), NodeQuery.of(nodes, unknown, dtype)

        def write(writer: Writer, request: pb.ChildrenRequest) -> None:
            lookup_calls.write_nodes(writer, request, query)
            request.dtype = WIRE_DTYPES[query.dtype]

        def read(reader: Reader, response: pb.ChildrenResponse) -> Children:
            found = lookup_calls.read_children(reader, response)
            return Children.of(tree, found, query, device_of(nodes))

        reply_bytes = 10 * len(query.ids) * tree.layer_sizes[0]
        return self._exchange(tree, "Children", write, read, reply_bytes)

    def _attributes(
        self, nodes: Any, names: Any = None, *, unknown: str = "error"
    ) -> PreparedCall[Attributes]:
        """Attributes by name, by default all; see `kernels.attributes`."""
        tree = self.info()
        names = lookups.attribute_names(tree.attributes, names)
        query = NodeQuery.of(nodes, unknown)

        def write(writer: Writer, request: pb.AttributesRequest) -> None:
            lookup_calls.write_nodes(writer, request, query)
            request.names.extend(names)

        def read(reader: Reader, response: pb.AttributesResponse) -> Attributes:
            columns = lookup_calls.read_columns(reader, response)
            return Attributes.of(tree.version, columns, query, device_of(nodes))

        return self._exchange(tree, "Attributes", write, read, 16 * len(query.ids) * len(names))

    def _copy(self, call: Callable[[PreparedCall[Any]], Any]) -> SansIO[Tree]:
        tree = self.info()

        def read(reader: Reader, response: pb.ReadTreeResponse) -> tuple[Any, Any]:
            return response, tree_calls.read_optional(reader, response, "data")

        def part(section: str, start: int) -> Any:
            asked = pb.ReadTreeRequest(section=section, start=start)
            size = tree_copy.PART_BYTES if section else 0
            return call(
                self._exchange(tree, "ReadTree", lambda _, to: to.MergeFrom(asked), read, size)
            )

        return tree_copy.copy_tree(part, tree.version)

    def _sample_ahead(
        self,
        depth: int,
        arguments: Callable[[S], Mapping[str, Any]] | None,
        options: dict[str, Any],
    ) -> Callable[[S], PreparedCall[SampleBatch]]:
        as_int("depth", depth, 1, _MOST_AHEAD)
        if options.get("step") is not None:
            raise InvalidArgumentError(
                "one step would give every batch the same draw; return each batch's from arguments="
            )

        def prepare(batch: S) -> PreparedCall[SampleBatch]:
            given = options | ({"items": batch} if arguments is None else dict(arguments(batch)))
            items = given.pop("items", None)
            # The request is sent later, by when a loader may have reused the items' memory.
            exchange = self._sample(copy.deepcopy(as_items(items)), **given)
            exchange.device = device_of(items)
            return exchange

        return prepare


class TDMClient(_Bound, BaseSyncClient):
    """Calls on a served tree. Its DataLoader workers share its version, seed and rank."""

    sample = blocking(_Bound._sample)
    ancestors = blocking(_Bound._ancestors)
    children = blocking(_Bound._children)
    attributes = blocking(_Bound._attributes)

    @compile_disabled
    def search(
        self, score: Score, queries: Any, beam: int, k: int, *, exclude: Any = None
    ) -> Retrieved:
        """Each query's `k` best items, with one call per layer; see `kernels.search`."""
        tdm = self._pinned()
        return run_sync(beam_search(tdm.children, tdm.info(), score, queries, beam, k, exclude))

    def prefetch(
        self,
        batches: Iterable[S],
        *,
        depth: int = 2,
        arguments: Callable[[S], Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> Generator[tuple[S, SampleBatch], None, None]:
        """Yields each batch with its `sample(batch, **options)`, with `depth` calls in flight.

        If a batch is more than its items, `arguments(batch)` gives `items` and any other arguments
        of its own, such as `step`. Draws and errors come as they would from one call at a time.
        """
        return prefetched(batches, self._sample_ahead(depth, arguments, options), self._call, depth)

    def tree(self) -> Tree:
        """A local copy, checked against its checksum, for the functions of `jagtree.kernels`."""
        return run_sync(self._copy(self._call))

    def latest(self) -> "TDMClient":
        """A client for the tree's current version. This one keeps its own."""
        return self._latest()

    def move_to(self, version: str | None = None) -> None:
        """Moves this client and its DataLoader workers to a version, by default the current one."""
        self._move_to(version)


class AsyncTDMClient(_Bound, BaseAsyncClient):
    """TDMClient for asyncio. Making one blocks for one call, so make it at start-up."""

    sample = awaiting(_Bound._sample)
    ancestors = awaiting(_Bound._ancestors)
    children = awaiting(_Bound._children)
    attributes = awaiting(_Bound._attributes)

    async def search(
        self, score: Score, queries: Any, beam: int, k: int, *, exclude: Any = None
    ) -> Retrieved:
        """As `TDMClient.search`. `score` may be a coroutine function."""
        tdm = self._pinned()
        routine = beam_search(tdm.children, tdm.info(), score, queries, beam, k, exclude)
        return await run_async(routine)

    def prefetch(
        self,
        batches: Iterable[S],
        *,
        depth: int = 2,
        arguments: Callable[[S], Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> AsyncGenerator[tuple[S, SampleBatch], None]:
        """As `TDMClient.prefetch`, for `async for`."""
        prepare = self._sample_ahead(depth, arguments, options)
        return prefetched_awaiting(batches, prepare, self._call, depth)

    async def tree(self) -> Tree:
        """A local copy, checked against its checksum, for the functions of `jagtree.kernels`."""
        return await run_async(self._copy(self._call))

    async def latest(self) -> "AsyncTDMClient":
        """A client for the tree's current version. This one keeps its own."""
        return await asyncio.to_thread(self._latest)

    async def move_to(self, version: str | None = None) -> None:
        """Moves this client to a version, by default the current one."""
        await asyncio.to_thread(self._move_to, version)
