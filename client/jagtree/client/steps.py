"""Numbers a client's draws, so that no two ranks, workers or epochs repeat each other's."""

import hashlib
import itertools
import multiprocessing
import os

from jagtree.client import forks
from jagtree.core.arrays import Indices
from jagtree.core.strings import Strings
from jagtree.core.tdm.ranks import loader_worker, own_rank, process_group
from jagtree.core.tdm.sampling import Draw, as_rank, as_seed, as_step, fingerprint


class Steps:
    def __init__(self, seed: int | None, rank: int | None) -> None:
        self.seed = as_seed(seed)
        self._is_rank_named = rank is not None
        self._rank = as_rank(rank)
        self._rank_variable = os.environ.get("RANK")
        self._counters: dict[str, Counter] = {}

    def rank(self) -> int:
        """Found anew each time, since a launcher may start the process group after the client.

        A spawned worker has no group, and keeps the rank that its parent found last.
        """
        if not self._is_rank_named:
            variable = os.environ.get("RANK")
            if process_group() or (variable and variable != self._rank_variable):
                self._rank, self._rank_variable = own_rank(), variable
        return self._rank

    def draw(self, step: object, items: Indices | Strings | None = None) -> Draw:
        """For the caller's step or, if that is None, for the next one of this process."""
        if step is not None:
            return Draw(self.seed, self.rank(), as_step(step))
        counter = self.counter()
        step = (counter.take(),) if items is None else (counter.take(), fingerprint(items))
        return Draw(self.seed, self.rank(), step, counter.stream)

    def counter(self) -> "Counter":
        """This process's own."""
        owner = _counter_owner()
        if (counter := self._counters.get(owner)) is None:
            digest = hashlib.blake2b(owner.encode(), digest_size=8).digest()
            stream = int.from_bytes(digest, "little") | 1
            counter = self._counters.setdefault(owner, Counter(stream))
        return counter

    def resume(self, seed: int, counter: "Counter") -> None:
        self.seed, self._counters[_counter_owner()] = seed, counter

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_rank": self.rank()}


class Counter:
    """Atomic, and a pickled copy goes on from where it was. `stream` tells counters apart."""

    def __init__(self, stream: int, taken: int = 0) -> None:
        self.stream, self.taken, self._numbers = stream, taken, itertools.count(taken)

    def take(self) -> int:
        number = next(self._numbers)
        self.taken = max(self.taken, number + 1)
        return number

    def __reduce__(self) -> tuple[object, ...]:
        return Counter, (self.stream, self.taken)


def _counter_owner() -> str:
    """A name that differs between sibling processes, and is the same in a rerun."""
    if (worker := loader_worker()) is not None:
        return f"worker {worker.seed}"  # which the DataLoader draws anew for each epoch
    if multiprocessing.parent_process() is not None:
        return f"process {multiprocessing.current_process().name}"
    return f"fork {os.getpid()}" if forks.generation else "main"
