"""What processes hold, from Linux's /proc."""

import re
from pathlib import Path


def _kibibytes(path, field):
    return 1024 * int(re.search(rf"^{field}:\s+(\d+)", Path(path).read_text(), re.MULTILINE)[1])


def resident(pid="self"):
    return _kibibytes(f"/proc/{pid}/status", "VmRSS")


def peak(pid="self"):
    return _kibibytes(f"/proc/{pid}/status", "VmHWM")


def reset_peak(pid="self"):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def family_share(pid):
    """A process's and its descendants' memory, with shared pages counted once."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [child for each in lists for child in each.read_text().split()]
    return _kibibytes(f"/proc/{pid}/smaps_rollup", "Pss") + sum(map(family_share, children))
