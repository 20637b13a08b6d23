"""Derives the limits that an operator leaves unset from the memory that the server may use."""

import mmap
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from jagtree.core.limits import MESSAGE_BYTES, MIB, format_bytes
from jagtree.server.settings import MEMORY_PER_BYTE_IN_FLIGHT, Settings

_PROCESS_BYTES = 384 * MIB
"""A worker before its first call: Python, gRPC, Numba and the compiled kernels."""
_SUPERVISOR_BYTES = 64 * MIB
_LEAST_SPARE_BYTES, _LEAST_CALLS = 128 * MIB, 8
_ASSURED_BYTES = 32 * MIB


def sized(settings: Settings, memory: int, given: Mapping[str, int]) -> Settings:
    """Lowers the defaults to fit `memory`. `given` has Limits' fields, or `pinned_tree_bytes`."""
    workers, most = settings.workers, settings.limits
    own = (memory - _SUPERVISOR_BYTES * (workers > 1)) // workers
    spare = max(own - _PROCESS_BYTES, _LEAST_SPARE_BYTES)
    cache = min(spare // 16, settings.cache_bytes)
    # Each call holds a message that it has not reserved: before its handler runs, or as it is sent.
    calls = min(max(spare // (4 * MESSAGE_BYTES), _LEAST_CALLS), most.calls_in_flight)
    working = spare - 3 * cache - calls * MESSAGE_BYTES
    in_flight = min(workers * working // MEMORY_PER_BYTE_IN_FLIGHT, most.bytes_in_flight)
    limits = {
        "calls_in_flight": calls,
        "bytes_in_flight": in_flight,
        "result_bytes": min(in_flight // 2, most.result_bytes),
        "request_bytes": min(in_flight // 4, most.request_bytes),
        "pinned_tree_bytes": min(workers * working // 2, settings.pinned_tree_bytes),
        **given,
    }
    return replace(
        settings,
        pinned_tree_bytes=limits.pop("pinned_tree_bytes"),
        limits=replace(most, **limits),
        memory_bytes=memory,
        working_bytes=working,
        assured_bytes=given.get("bytes_in_flight", _ASSURED_BYTES),
        cache_bytes=cache,
        weight_table_bytes=min(working // 8, settings.weight_table_bytes),
    )


def unplanned_bytes() -> int:
    """What this process has beyond `_PROCESS_BYTES`, as it does with torch or a GPU's driver."""
    try:
        _, resident, from_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
    except OSError:
        return 0
    return max((resident - from_files) * mmap.PAGESIZE - _PROCESS_BYTES, 0)


def summary(settings: Settings) -> str:
    """For the log."""
    limits = settings.limits
    sizes = {
        "--memory-bytes": settings.memory_bytes,
        "--max-bytes-in-flight": limits.bytes_in_flight,
        "--max-result-bytes": limits.result_bytes,
        "--max-request-bytes": limits.request_bytes,
        "--pinned-tree-bytes": settings.pinned_tree_bytes,
        "each cache": settings.cache_bytes,
        "weight tables": settings.weight_table_bytes,
    }
    listed = ", ".join(f"{name} {format_bytes(size)}" for name, size in sizes.items())
    return f"{listed}, --max-calls-in-flight {limits.calls_in_flight}"
