"""Limits are read from cgroups, as hosts and container runtimes lay them out."""

import os

import pytest

from jagtree.core.cgroups import usable_cores, usable_memory

MACHINE = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), 64
V1 = "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n1:name=systemd:/\n0::/\n"
LAYOUTS = {
    "v2 container": ("0::/\n", {"memory.max": 5000, "cpu.max": "150000 100000"}, (5000, 2)),
    "v2 with a tighter parent": (
        "0::/pod/a\n",
        {
            "pod/memory.max": 70,
            "pod/a/memory.max": 90,
            "pod/cpu.max": "1 9",
            "pod/a/cpu.max": "8 2",
        },
        (70, 1),
    ),
    "v2 without limits": ("0::/\n", {"memory.max": "max", "cpu.max": "max 100000"}, MACHINE),
    "v1 container": (
        V1,
        {
            "memory/memory.limit_in_bytes": 80,
            "cpu/cpu.cfs_quota_us": 30,
            "cpu/cpu.cfs_period_us": 10,
        },
        (80, 3),
    ),
    "v1 without limits": (
        V1,
        {
            "memory/docker/a/memory.limit_in_bytes": 2**63 - 4096,
            "cpu/docker/a/cpu.cfs_quota_us": -1,
            "cpu/docker/a/cpu.cfs_period_us": 100000,
        },
        MACHINE,
    ),
    "a quota beyond the cores": ("0::/\n", {"cpu.max": "100 1"}, MACHINE),
    "no cgroups": (None, {}, MACHINE),
}


@pytest.mark.parametrize(("own", "files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_tightest_limit_holds(tmp_path, monkeypatch, own, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(MACHINE[1]))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": own} if own else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    assert (usable_memory(tmp_path), usable_cores(tmp_path)) == expected
