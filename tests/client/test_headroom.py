"""Page faults in a new process, whose allocator nothing has yet adapted."""

import platform
import subprocess
import sys

import pytest

COUNT_FAULTS = """
import resource, sys
from jagtree.client import headroom

if sys.argv[1] == "kept":
    headroom.keep()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert len([b"x" * (100_000 + n) for n in range(80)]) == 80
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def faults(room):
    return int(subprocess.check_output([sys.executable, "-c", COUNT_FAULTS, room]))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is glibc that trims its heap")
def test_freed_messages_stay_mapped():
    assert 10 * faults("kept") < faults("not kept")
