"""This process's place in a training run. Nothing here imports torch first."""

import os
import sys
from typing import Any

from jagtree.core.coerce import as_int


def process_group() -> Any:
    """`torch.distributed`, if it has been initialised. Else None."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed
    return None


def own_rank() -> int:
    """torch.distributed's rank, else the variable `RANK`, else 0."""
    if (distributed := process_group()) is not None:
        return int(distributed.get_rank())
    rank = os.environ.get("RANK")
    return as_int("the variable RANK", int(rank) if rank.isdecimal() else rank) if rank else 0


def loader_worker() -> Any:
    """torch's `WorkerInfo`, if this process is a DataLoader's worker. Else None."""
    loading = sys.modules.get("torch.utils.data")
    return None if loading is None else loading.get_worker_info()
