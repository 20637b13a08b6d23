"""The clients for a served tree."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from jagtree.client.agreement import Group
from jagtree.client.base import BaseAsyncClient, BaseClient, BaseSyncClient, info_call
from jagtree.client.binding import Binding
from jagtree.client.call import PreparedCall
from jagtree.client.connection import ClientOptions
from jagtree.client.prefetch import prefetch_async, prefetch_sync
from jagtree.client.steps import Counter, Steps
from jagtree.client.transport import Transport
from jagtree.client.tree_calls import TreeCalls
from jagtree.core.arrays import device_of
from jagtree.core.coerce import as_int
from jagtree.core.entry_points import compile_disabled
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.hints import ArrayLike, Counts, Distribution, NodeDType, Step, Unknown, Weighting
from jagtree.core.ragged import Ragged
from jagtree.core.sansio import SansIO, run_async, run_sync
from jagtree.core.tdm.layers import draw_layers
from jagtree.core.tdm.lookups import Ancestors, Attributes, Children
from jagtree.core.tdm.sampling import UINT64_MAX, Sample, SampleBatch, as_items, columns_for
from jagtree.core.tdm.search import Q, Retrieved, Score, beam_search
from jagtree.core.tree import Tree, TreeInfo
from jagtree.v1 import service_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

S = TypeVar("S")

_MOST_AHEAD = 64


class SampleOptions(TypedDict, total=False):
    """The arguments of `sample` that `prefetch` gives to every call."""

    negatives: Counts
    output_positive: bool
    dtype: NodeDType
    unknown: Unknown
    layers: Counts | None
    first_row: int
    distribution: Distribution
    alpha: float


class _Bound(BaseClient):
    """Bound to one version of a tree: another's node ids would train the wrong embeddings."""

    def __init__(
        self,
        address: str | Sequence[str],
        tree: str | None = None,
        *,
        seed: int | None = None,
        rank: int | None = None,
        version: str | None = None,
        **options: Unpack[ClientOptions],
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
        """The tree's name."""
        return self._binding.name

    @property
    def version(self) -> str:
        """The version of the tree that this client uses."""
        return self.info().version

    @property
    def seed(self) -> int:
        """The seed that was given, or else the one that was drawn."""
        return self._steps.seed

    @property
    def rank(self) -> int:
        """The rank that the next draw is keyed on."""
        return self._steps.rank()

    def info(self) -> TreeInfo:
        """Layer sizes, version and embedding-table size."""
        return self._binding.info(self._fetch_info)

    def state_dict(self) -> dict[str, Any]:
        """The version, the seed and this process's count of draws, as plain values.

        It has no rank, so every rank can resume from one rank's checkpoint.
        """
        counter = self._steps.counter()
        draws = {"stream": counter.stream, "draws": counter.taken}
        return {"version": self.version, "seed": self.seed, **draws}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a `state_dict()`, on its version. Blocks for a call if that is another."""
        if not isinstance(state, Mapping) or not isinstance(state.get("version"), str):
            raise InvalidArgumentError(f"state is {short_repr(state)}; expected a state_dict()")
        seed, stream, draws = (
            as_int(f"state[{key!r}]", state.get(key), 0, UINT64_MAX)
            for key in ("seed", "stream", "draws")
        )
        info, version = self.info(), state["version"]
        self._binding.move(info if info.version == version else self._fetch_info(version))
        self._steps.resume(seed, Counter(stream, draws))

    def choose_layers(
        self, remain_ratio: float, *, weighting: Weighting = "uniform", step: Step | None = None
    ) -> list[int]:
        """For `sample(layers=)`: every layer that has a leaf, and `remain_ratio` of the others."""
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
        call = info_call(pb.TreeId(name=tree, version=version))
        [(name, info)] = transport.call(self.connection, call).trees.items()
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

    def _latest(self) -> Self:
        twin = copy.copy(self)
        twin._binding = self._binding.successor(self._resolve(self.name, None, "latest")[1])
        return twin

    def _move_to(self, version: str | None) -> None:
        self._binding.move(self._resolve(self.name, version, "latest")[1])

    def _calls(self) -> TreeCalls:
        """On the present version, which work of several calls keeps even if this client moves."""
        return TreeCalls(self.name, self.info())

    def _sample(
        self,
        items: object,
        negatives: object,
        output_positive: bool = True,
        dtype: object = "int64",
        step: object = None,
        unknown: str = "error",
        layers: object = None,
        first_row: int = 0,
        distribution: str = "uniform",
        alpha: float = 1.0,
    ) -> PreparedCall[SampleBatch]:
        self._binding.require_agreement()
        calls = self._calls()
        columns = columns_for(calls.tree.layer_sizes, negatives, output_positive, layers)
        draw = self._steps.draw(step, ids := as_items(items))
        call = Sample(ids, columns, draw, dtype, unknown, first_row, distribution, alpha)
        return calls.sample(call, device_of(items))

    def _search(
        self, send: Callable[[PreparedCall[Children]], object], *arguments: Any
    ) -> SansIO[Retrieved]:
        calls = self._calls()
        return beam_search(lambda nodes: send(calls.children(nodes)), calls.tree, *arguments)

    def _sample_ahead(
        self,
        depth: int,
        arguments: Callable[[S], Mapping[str, object]] | None,
        options: Mapping[str, object],
    ) -> Callable[[S], PreparedCall[SampleBatch]]:
        as_int("depth", depth, 1, _MOST_AHEAD)
        if options.get("step") is not None:
            raise InvalidArgumentError(
                "one step would give every batch the same draw; return each batch's from arguments="
            )

        def prepare(batch: S) -> PreparedCall[SampleBatch]:
            own = arguments(batch) if arguments else {"items": batch}
            given: dict[str, Any] = {**options, **own}
            items = given.pop("items", None)
            # The request is sent later, by when a loader may have reused the items' memory.
            call = self._sample(copy.deepcopy(as_items(items)), **given)
            call.device = device_of(items)
            return call

        return prepare


class TDMClient(_Bound, BaseSyncClient):
    """Calls on a served tree. Its DataLoader workers share its version, seed and rank."""

    @compile_disabled
    def sample(
        self,
        items: ArrayLike,
        negatives: Counts,
        output_positive: bool = True,
        dtype: NodeDType = "int64",
        *,
        step: Step | None = None,
        unknown: Unknown = "error",
        layers: Counts | None = None,
        first_row: int = 0,
        distribution: Distribution = "uniform",
        alpha: float = 1.0,
    ) -> SampleBatch:
        """Per item and layer: its ancestor there, then distinct negatives.

        `negatives` is one count per layer, or one number: that many, or all that a small layer has.
        `distribution` is "uniform" over the layer, "weight" by node weight to the power `alpha`, or
        "siblings". `first_row` numbers the rows of one piece of a batch.

        Without `step` the client counts its own, and mixes in a hash of the items. With one, such
        as `(epoch, batch)`, the draw depends on seed, rank and step alone.
        """
        options = step, unknown, layers, first_row, distribution, alpha
        return self._call(self._sample(items, negatives, output_positive, dtype, *options))

    @compile_disabled
    def ancestors(
        self,
        history: Ragged | ArrayLike,
        *,
        unknown: Unknown = "error",
        layers: Counts | None = None,
        dtype: NodeDType = "int64",
    ) -> Ancestors:
        """Each item of `history`, a Ragged or a flat list, lifted to every layer or to `layers`."""
        return self._call(self._calls().ancestors(history, unknown, layers, dtype))

    @compile_disabled
    def children(
        self, nodes: int | ArrayLike, *, unknown: Unknown = "error", dtype: NodeDType = "int64"
    ) -> Children:
        """The children of `nodes`, ids of any shape. The root is a node too."""
        return self._call(self._calls().children(nodes, unknown, dtype))

    @compile_disabled
    def attributes(
        self,
        nodes: int | ArrayLike,
        names: str | Sequence[str] | None = None,
        *,
        unknown: Unknown = "error",
    ) -> Attributes:
        """Attributes by name, by default all, each in the shape of `nodes`, then its own."""
        return self._call(self._calls().attributes(nodes, names, unknown))

    @compile_disabled
    def search(
        self,
        score: Score[Q],
        queries: Q,
        beam: int,
        k: int,
        *,
        exclude: Ragged | ArrayLike | None = None,
    ) -> Retrieved:
        """Each query's `k` best items, keeping its `beam` best inner nodes on each layer.

        `score(queries, nodes)` is given ids `[queries, n]`, and gives scores of that shape.
        `exclude` has a list of items for each query. It makes one call for each layer.
        """
        return run_sync(self._search(self._call, score, queries, beam, k, exclude))

    def prefetch(
        self,
        batches: Iterable[S],
        *,
        depth: int = 2,
        arguments: Callable[[S], Mapping[str, object]] | None = None,
        **options: Unpack[SampleOptions],
    ) -> Generator[tuple[S, SampleBatch], None, None]:
        """Yields each batch with its `sample(batch, **options)`, with `depth` calls in flight.

        If a batch is more than its items, `arguments(batch)` gives `items` and any other arguments
        of its own, such as `step`. Draws and errors come as they would from one call at a time.
        """
        prepare = self._sample_ahead(depth, arguments, options)
        return prefetch_sync(batches, prepare, self._call, depth)

    def tree(self) -> Tree:
        """A local copy, checked against its checksum, for the functions of `jagtree.kernels`."""
        return run_sync(self._calls().copy(self._call))

    def latest(self) -> TDMClient:
        """A client for the tree's current version. This one keeps its own."""
        return self._latest()

    def move_to(self, version: str | None = None) -> None:
        """Moves this client and its DataLoader workers to a version, by default the current one."""
        self._move_to(version)


class AsyncTDMClient(_Bound, BaseAsyncClient):
    """TDMClient for asyncio. Making one blocks for one call, so make it at start-up."""

    async def sample(
        self,
        items: ArrayLike,
        negatives: Counts,
        output_positive: bool = True,
        dtype: NodeDType = "int64",
        *,
        step: Step | None = None,
        unknown: Unknown = "error",
        layers: Counts | None = None,
        first_row: int = 0,
        distribution: Distribution = "uniform",
        alpha: float = 1.0,
    ) -> SampleBatch:
        """Per item and layer: its ancestor there, then distinct negatives."""
        options = step, unknown, layers, first_row, distribution, alpha
        return await self._call(self._sample(items, negatives, output_positive, dtype, *options))

    async def ancestors(
        self,
        history: Ragged | ArrayLike,
        *,
        unknown: Unknown = "error",
        layers: Counts | None = None,
        dtype: NodeDType = "int64",
    ) -> Ancestors:
        """Each item of `history`, a Ragged or a flat list, lifted to every layer or to `layers`."""
        return await self._call(self._calls().ancestors(history, unknown, layers, dtype))

    async def children(
        self, nodes: int | ArrayLike, *, unknown: Unknown = "error", dtype: NodeDType = "int64"
    ) -> Children:
        """The children of `nodes`, ids of any shape. The root is a node too."""
        return await self._call(self._calls().children(nodes, unknown, dtype))

    async def attributes(
        self,
        nodes: int | ArrayLike,
        names: str | Sequence[str] | None = None,
        *,
        unknown: Unknown = "error",
    ) -> Attributes:
        """Attributes by name, by default all, each in the shape of `nodes`, then its own."""
        return await self._call(self._calls().attributes(nodes, names, unknown))

    async def search(
        self,
        score: Score[Q],
        queries: Q,
        beam: int,
        k: int,
        *,
        exclude: Ragged | ArrayLike | None = None,
    ) -> Retrieved:
        """Each query's `k` best items, keeping its `beam` best inner nodes on each layer.

        `score` may be a coroutine function.
        """
        return await run_async(self._search(self._call, score, queries, beam, k, exclude))

    def prefetch(
        self,
        batches: Iterable[S],
        *,
        depth: int = 2,
        arguments: Callable[[S], Mapping[str, object]] | None = None,
        **options: Unpack[SampleOptions],
    ) -> AsyncGenerator[tuple[S, SampleBatch], None]:
        """As `TDMClient.prefetch`, for `async for`."""
        prepare = self._sample_ahead(depth, arguments, options)
        return prefetch_async(batches, prepare, self._call, depth)

    async def tree(self) -> Tree:
        """A local copy, checked against its checksum, for the functions of `jagtree.kernels`."""
        return await run_async(self._calls().copy(self._call))

    async def latest(self) -> AsyncTDMClient:
        """A client for the tree's current version. This one keeps its own."""
        return await asyncio.to_thread(self._latest)

    async def move_to(self, version: str | None = None) -> None:
        """Moves this client to a version, by default the current one."""
        await asyncio.to_thread(self._move_to, version)
