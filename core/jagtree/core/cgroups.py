"""The memory and the cores that this process may use: its cgroup's, or else the machine's."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def usable_memory(root: Path = _ROOT) -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _cgroups(root, "memory"):
        limits += _numbers(folder, "memory.max") + _numbers(folder, "memory.limit_in_bytes")
    return min(limits)


def usable_cores(root: Path = _ROOT) -> int:
    """A quota is rounded up."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for folder in _cgroups(root, "cpu"):
        v1 = _numbers(folder, "cpu.cfs_quota_us") + _numbers(folder, "cpu.cfs_period_us")
        if len(quota_and_period := _numbers(folder, "cpu.max") or v1) == 2:
            limits.append(math.ceil(quota_and_period[0] / quota_and_period[1]))
    return min(limits)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it, in v2 and v1.

    A container may be told its path on the host, yet have its own cgroup mounted as the top one.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            own = PurePosixPath(path.lstrip("/"))
            yield from (mount / each for each in (own, *own.parents))


def _numbers(folder: Path, name: str) -> list[int]:
    """Without "max" and -1, which stand for no limit."""
    return [int(word) for word in _read(folder / name).split() if word.isdigit()]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
