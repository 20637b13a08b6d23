"""A tree's tables on a device. Each goes up when a call first needs it, and ends with the tree."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from jagtree.core.arrays import Device, to_device
from jagtree.core.tdm.sampling import SampleColumns
from jagtree.core.tracing import require_uncaptured
from jagtree.core.tree import Tree
from jagtree.kernels.gpu.transfer import upload
from jagtree.kernels.primitives.permutation import block_table

_MOST_BLOCK_TABLES = 256


@dataclass
class _Tables:
    columns: dict[str, Tensor] = field(default_factory=dict)
    blocks: dict[SampleColumns, dict[torch.cuda.Stream | None, Tensor]] = field(
        default_factory=dict
    )
    captured: set[Tensor] = field(default_factory=set)
    """Block tables that a CUDA graph reads, which must outlive their place in `blocks`."""


_trees: WeakKeyDictionary[Tree, dict[Device, _Tables]] = WeakKeyDictionary()


def resident(tree: Tree, name: str, device: Device) -> Tensor:
    """A column of the tree, or "sorted_ids": its node ids in ascending order."""
    columns, is_cuda = _tables(tree, device).columns, device.type == "cuda"
    if name not in columns:
        if is_cuda:
            require_uncaptured("the first such call on a tree uploads its tables")
        host = tree.node_ids[tree.id_order] if name == "sorted_ids" else getattr(tree, name)
        # A blocking copy: any stream may read it next, and no tree stays in pinned memory.
        columns.setdefault(name, to_device(host, device))
    if is_cuda:  # if the tree is freed, its memory must outlast this stream's kernels
        columns[name].record_stream(torch.cuda.current_stream(device))
    return columns[name]


def resident_blocks(tree: Tree, columns: SampleColumns, device: Device) -> Tensor:
    """`block_table`. Each stream uploads its own, so that a new choice of layers never waits."""
    tables, stream = _tables(tree, device), None
    if columns not in tables.blocks and len(tables.blocks) >= _MOST_BLOCK_TABLES:
        tables.blocks.clear()
    copies = tables.blocks.setdefault(columns, {})
    if device.type == "cuda":
        stream = torch.cuda.current_stream(device)
        if not copies:
            require_uncaptured("the first call with these layers uploads a table")
        elif torch.cuda.is_current_stream_capturing():
            # A capture has a stream of its own, and waits for the whole device before it begins.
            tables.captured.add(table := next(iter(copies.copy().values())))
            return table
    if stream not in copies:
        copies.setdefault(stream, upload(block_table(tree, columns), device))
    return copies[stream]


def _tables(tree: Tree, device: Device) -> _Tables:
    devices = _trees.setdefault(tree, {})
    return devices.get(device) or devices.setdefault(device, _Tables())
