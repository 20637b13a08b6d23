"""The clients for a served tree."""

import copy
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from jagtree.client.base import Awaiting, Blocking, Client, awaiting, blocking, info_exchange
from jagtree.client.exchange import Exchange
from jagtree.client.prefetch import prefetched, prefetched_awaiting
from jagtree.client.steps import Steps
from jagtree.client.transport import Transport
from jagtree.core import lookups
from jagtree.core.arrays import Array, Device, device_of, untraced
from jagtree.core.coerce import as_int
from jagtree.core.errors import InvalidArgumentError, brief
from jagtree.core.layers import draw_layers
from jagtree.core.lookups import Ancestors, Children, NodeQuery
from jagtree.core.routines import Routine, finish, finish_awaiting
from jagtree.core.sampling import Sample, SampleBatch, as_items, columns_for
from jagtree.core.search import Retrieved, Score, beam_search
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

        `tree` may be left out if the server has one; `version` defaults to the current one. `rank`
        defaults to torch.distributed's, else `RANK`, else 0. A seed of None takes fresh entropy.
        """
        super().__init__(address, **options)
        for name, given in (("tree", tree), ("version", version)):
            if not isinstance(given, str | None):
                raise InvalidArgumentError(f"{name} is {brief(given)}; expected a string")
        self._steps = Steps(seed, rank)
        transport = self._transport if isinstance(self, Blocking) else Transport()
        wanted = pb.TreeId(name=tree, version=version)
        self._bind(transport.call(self.connection, info_exchange(wanted)))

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

    def choose_layers(
        self, remain_ratio: float, *, weighting: str = "uniform", step: Any = None
    ) -> list[int]:
        """For `sample(layers=)`; see `kernels.choose_layers`. Makes no call."""
        layers, draw = len(self._info.layer_sizes), self._steps.draw(step)
        return draw_layers(layers, self._info.leaf_layers, remain_ratio, weighting, draw)

    def __repr__(self) -> str:
        where = f"{self.connection.address!r}, tree={self.name!r}, version={self.version!r}"
        return f"{type(self).__name__}({where})"

    def _bind(self: T, found: tree_calls.ServerInfo) -> T:
        [(self.name, self._info)] = found.trees.items()
        return self

    def _exchange(
        self,
        rpc: str,
        write: Callable[[Writer, Any], object],
        read: Callable[[Reader, Any], R],
        reply_bytes: int,
        device: Device = None,
    ) -> Exchange[R]:
        request, writer = RPCS[rpc].request(), Writer()
        request.tree.name, request.tree.version = self.name, self.version
        write(writer, request)
        return Exchange(RPCS[rpc], request, writer.payload, read, reply_bytes, device)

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
    ) -> Exchange[SampleBatch]:
        """Per item and layer: its ancestor there, then distinct negatives; see `kernels.sample`.

        Without `step` the client counts its own. With one, such as `(epoch, batch)`, the draw
        depends on seed, rank and step alone, which is the way to resume from a checkpoint.
        """
        sizes = self._info.layer_sizes
        columns = columns_for(sizes, negatives, output_positive, layers)
        ids, draw = as_items(items), self._steps.draw(step)
        call = Sample(ids, columns, draw, dtype, unknown, first_row, distribution, alpha)
        return self._exchange(
            "Sample",
            lambda writer, request: tree_calls.write_sample(writer, request, call, len(sizes)),
            lambda reader, response: tree_calls.read_sampled(reader, response, call),
            (8 if distribution == "weight" else 4) * len(ids) * columns.width,
            device_of(items),
        )

    def _ancestors(
        self, history: Any, *, unknown: str = "error", layers: Any = None, dtype: Any = "int64"
    ) -> Exchange[Ancestors]:
        """Each item of `history`, a Ragged or a flat list, lifted to every layer or to `layers`."""
        call = lookups.ancestors_call(self._info.layer_sizes, history, layers, dtype, unknown)

        def read(reader: Reader, response: pb.AncestorsResponse) -> Ancestors:
            depths = tree_calls.read_optional(reader, response, "depths")
            nodes = reader.tensor(response.nodes, "nodes")
            return Ancestors.of(history, nodes, call.columns, depths)

        return self._exchange(
            "Ancestors",
            lambda writer, request: lookup_calls.write_ancestors(writer, request, call),
            read,
            4 * len(call.items) * call.columns.width,
            lookups.device_of_history(history),
        )

    def _children(
        self, nodes: Any, *, unknown: str = "error", dtype: Any = "int64"
    ) -> Exchange[Children]:
        """The children of `nodes`, ids of any shape. The root is a node too."""
        query = NodeQuery.of(nodes, unknown, dtype)

        def write(writer: Writer, request: pb.ChildrenRequest) -> None:
            lookup_calls.write_nodes(writer, request, query)
            request.dtype = WIRE_DTYPES[query.dtype]

        def read(reader: Reader, response: pb.ChildrenResponse) -> Children:
            found = lookup_calls.read_families(reader, response)
            return Children.of(found, query, self._info.string_items, device_of(nodes))

        reply_bytes = 10 * len(query.ids) * self._info.layer_sizes[0]
        return self._exchange("Children", write, read, reply_bytes)

    def _attributes(
        self, nodes: Any, names: Any = None, *, unknown: str = "error"
    ) -> Exchange[dict[str, Array]]:
        """Attributes by name, by default all; see `kernels.attributes`."""
        names = lookups.attribute_names(self._info.attributes, names)
        query = NodeQuery.of(nodes, unknown)

        def write(writer: Writer, request: pb.AttributesRequest) -> None:
            lookup_calls.write_nodes(writer, request, query)
            request.names.extend(names)

        def read(reader: Reader, response: pb.AttributesResponse) -> dict[str, Array]:
            columns = lookup_calls.read_columns(reader, response)
            return lookups.attributes_of(columns, query, device_of(nodes))

        return self._exchange("Attributes", write, read, 16 * len(query.ids) * len(names))

    def _copy(self, call: Callable[[Exchange[Any]], Any]) -> Routine[Tree]:
        def read(reader: Reader, response: pb.ReadTreeResponse) -> tuple[Any, Any]:
            return response, tree_calls.read_optional(reader, response, "data")

        def part(section: str, start: int) -> Any:
            asked = pb.ReadTreeRequest(section=section, start=start)
            size = tree_copy.PART_BYTES if section else 0
            return call(self._exchange("ReadTree", lambda _, to: to.MergeFrom(asked), read, size))

        return tree_copy.copy_tree(part, self.version)

    def _sample_ahead(
        self,
        depth: int,
        arguments: Callable[[S], Mapping[str, Any]] | None,
        options: dict[str, Any],
    ) -> Callable[[S], Exchange[SampleBatch]]:
        as_int("depth", depth, 1, _MOST_AHEAD)
        if options.get("step") is not None:
            raise InvalidArgumentError(
                "one step would give every batch the same draw; return each batch's from arguments="
            )

        def prepare(batch: S) -> Exchange[SampleBatch]:
            given = options | ({"items": batch} if arguments is None else dict(arguments(batch)))
            items = given.pop("items", None)
            # The request is sent later, by when a loader may have reused the items' memory.
            exchange = self._sample(copy.deepcopy(as_items(items)), **given)
            exchange.device = device_of(items)
            return exchange

        return prepare


class TDMClient(_Bound, Blocking):
    """Calls on a served tree. It keeps its version, seed and rank in DataLoader workers."""

    sample = blocking(_Bound._sample)
    ancestors = blocking(_Bound._ancestors)
    children = blocking(_Bound._children)
    attributes = blocking(_Bound._attributes)

    @untraced
    def search(
        self, score: Score, queries: Any, beam: int, k: int, *, exclude: Any = None
    ) -> Retrieved:
        """Each query's `k` best items, with one call per layer; see `kernels.search`."""
        root, strings = self._info.root, self._info.string_items
        return finish(beam_search(self.children, root, strings, score, queries, beam, k, exclude))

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
        return finish(self._copy(self._call))

    def latest(self) -> "TDMClient":
        """A client for the tree's current version. This one keeps its own."""
        return copy.copy(self)._bind(self._call(info_exchange(pb.TreeId(name=self.name))))


class AsyncTDMClient(_Bound, Awaiting):
    """TDMClient for asyncio. Making one blocks for one call, so make it at start-up."""

    sample = awaiting(_Bound._sample)
    ancestors = awaiting(_Bound._ancestors)
    children = awaiting(_Bound._children)
    attributes = awaiting(_Bound._attributes)

    async def search(
        self, score: Score, queries: Any, beam: int, k: int, *, exclude: Any = None
    ) -> Retrieved:
        """As `TDMClient.search`. `score` may be a coroutine function."""
        root, strings = self._info.root, self._info.string_items
        routine = beam_search(self.children, root, strings, score, queries, beam, k, exclude)
        return await finish_awaiting(routine)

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
        return await finish_awaiting(self._copy(self._call))

    async def latest(self) -> "AsyncTDMClient":
        """A client for the tree's current version. This one keeps its own."""
        return copy.copy(self)._bind(await self._call(info_exchange(pb.TreeId(name=self.name))))
