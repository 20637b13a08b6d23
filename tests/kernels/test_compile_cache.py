"""The kernels that run are those of the installed source. Each test has a copy of that source."""

import os
import shutil
import subprocess
import sys

import pytest

from tests import oracles
from tests.shared import ROOT

SCRIPT = """
from jagtree import kernels
from jagtree.kernels.cpu import string_hashes
[hashed] = kernels.hash_strings(["abc"])
stats = [each.stats for each in vars(string_hashes).values() if hasattr(each, "stats")]
print(hashed, sum(each.cache_hits.total() for each in stats), kernels.__file__)
"""
HASH = oracles.murmur(b"abc")


@pytest.fixture
def package(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "kernels" / "jagtree", tmp_path / "jagtree", ignore=skipped)
    return tmp_path / "jagtree" / "kernels"


def run(package, before="", **variables):
    """The hash, and whether its kernel came from the cache."""
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", before + SCRIPT]
    output = subprocess.check_output(
        command, cwd=package.parents[1], env=env | variables, text=True
    )
    hashed, hits, file = output.split()
    assert file.startswith(str(package))
    return int(hashed), bool(int(hits))


def test_a_changed_constant_in_another_file_is_compiled_in(package):
    assert [run(package), run(package)] == [(HASH, False), (HASH, True)]
    constants = package / "primitives/hashes.py"
    constants.write_text(constants.read_text().replace("SHIFT = 47", "SHIFT = 46"))
    hashed, was_cached = run(package)
    assert hashed != HASH
    assert not was_cached


def test_with_nowhere_to_write_kernels_compile_without_a_cache(package):
    # A file where a folder must go stops root too.
    for folder in [package, *filter(lambda path: path.is_dir(), package.rglob("*"))]:
        (folder / "__pycache__").touch()
    assert run(package, HOME=os.devnull, XDG_CACHE_HOME=os.devnull) == (HASH, False)


def test_a_full_disk_fails_no_call(package):
    limit = "import resource as r, signal as s; s.signal(s.SIGXFSZ, s.SIG_IGN)\n"
    assert run(package, limit + "r.setrlimit(r.RLIMIT_FSIZE, (64, 64))") == (HASH, False)
