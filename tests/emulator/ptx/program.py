"""A kernel's PTX, compiled by gcc and loaded."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from ctypes import c_bool, c_uint32, c_uint64
from pathlib import Path

from tests.emulator import records
from tests.emulator.ptx.translate import translate

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jagtree" / "emulator"
FLAGS = ["-shared", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-w"]
FLAGS += ["-fcf-protection=none"]  # a shadow stack would forbid switching stacks
LONGEST_OPTIMIZED = 1200  # lines; beyond that gcc takes more time than it saves


class Extent(ctypes.Structure):
    """Memory that a launch may touch. The twin of the struct in memory.h."""

    _fields_ = (
        ("start", c_uint64),
        ("end", c_uint64),
        ("touched", c_bool),
        ("written", c_bool),
        ("writers", ctypes.c_void_p),
    )


class Program:
    def __init__(self, ptx, metadata):
        self.name, self.threads = metadata.name, 32 * metadata.num_warps
        self.shared_bytes = metadata.shared
        # PyDLL keeps the GIL, which guards the runtime's global variables.
        self._launch = ctypes.PyDLL(str(_compiled(translate(ptx)))).launch
        self._launch.restype = ctypes.c_char_p

    def run(self, grid, words, extents):
        """Returns the extents, marked with what was done to them."""
        words = (c_uint64 * (len(words) + 2))(*words)  # Triton adds two scratch pointers
        extents = (Extent * len(extents))(*extents)
        shape = (c_uint32 * 3)(*grid), self.threads, self.shared_bytes
        if error := self._launch(*shape, words, extents, len(extents)).decode():
            if error.startswith("assert "):
                raise records.failed_assertion(error.removeprefix("assert "))
            raise RuntimeError(f"CUDA error in {self.name}: {error}")
        return extents


def _compiled(source):
    flags = [*FLAGS, "-O0" if source.count("\n") > LONGEST_OPTIMIZED else "-O1"]
    headers = [path.read_text() for path in sorted(HERE.glob("*.h"))]
    library = CACHE / f"{hashlib.sha256(repr((source, headers, flags)).encode()).hexdigest()}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:  # other processes may race this one
            built = Path(folder) / library.name
            command = ["gcc", *flags, "-I", HERE, "-x", "c", "-", "-o", built, "-lm"]
            subprocess.run(command, input=source, text=True, check=True)
            built.replace(library)
    return library
