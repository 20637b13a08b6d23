"""Numbers a client's draws, so that no two ranks, workers or epochs repeat each other's."""

import hashlib
import itertools
import multiprocessing
import os
import sys
from typing import Any

from jagtree.client import forks
from jagtree.core.coerce import as_int
from jagtree.core.sampling import UINT64_MAX, Draw, as_seed, as_step


class Steps:
    def __init__(self, seed: int | None, rank: int | None) -> None:
        self.seed = as_seed(seed)
        self.rank = as_int("rank", _own_rank() if rank is None else rank, 0, UINT64_MAX)
        self._counters: dict[str, tuple[int, _Counter]] = {}

    def draw(self, step: Any) -> Draw:
        """For the caller's step or, if that is None, for the next one of this process."""
        if step is not None:
            return Draw(self.seed, self.rank, as_step(step))
        owner = _counter_owner()
        if (known := self._counters.get(owner)) is None:
            digest = hashlib.blake2b(owner.encode(), digest_size=8).digest()
            known = self._counters.setdefault(
                owner, (int.from_bytes(digest, "little") | 1, _Counter())
            )
        stream, counter = known
        return Draw(self.seed, self.rank, (counter.take(),), stream)


class _Counter:
    """Atomic, and a pickled copy goes on from where it was."""

    def __init__(self, start: int = 0) -> None:
        self._numbers, self._taken = itertools.count(start), start

    def take(self) -> int:
        number = next(self._numbers)
        self._taken = max(self._taken, number + 1)
        return number

    def __reduce__(self) -> tuple[Any, ...]:
        return _Counter, (self._taken,)


def _own_rank() -> Any:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank()
    rank = os.environ.get("RANK") or "0"
    return int(rank) if rank.isdecimal() else as_int("the variable RANK", rank)


def _counter_owner() -> str:
    """A name for this process that no sibling has, and that the same run gives it again."""
    loading = sys.modules.get("torch.utils.data")
    if loading is not None and (worker := loading.get_worker_info()) is not None:
        return f"worker {worker.seed}"  # which the DataLoader draws anew for each epoch
    if multiprocessing.parent_process() is not None:
        return f"process {multiprocessing.current_process().name}"
    return f"fork {os.getpid()}" if forks.generation else "main"
