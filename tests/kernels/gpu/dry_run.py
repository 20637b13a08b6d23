"""Triton's own JIT, on a machine with no GPU: each launch is compiled, and none is started.

    python -m tests.kernels.gpu.dry_run 90

prints, as JSON, what was compiled for sm_90. It changes Triton for good, so it has its own process.
"""

import json
import re
import subprocess
import sys
from collections import Counter

import torch
import triton
from triton.backends.compiler import GPUTarget

from jagtree.kernels.context import Context
from jagtree.kernels.warmup import warm_up
from tests.kernels.gpu import calls

CPU = torch.device("cpu")


class AbsentGpu:
    """All that the JIT asks of a driver before it compiles."""

    def __init__(self, capability):
        self.target = GPUTarget("cuda", capability, 32)

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def describe(compiled):
    cubin = next(path for name, path in compiled.metadata_group.items() if name.endswith(".cubin"))
    dump = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", cubin]
    sass = subprocess.run(dump, capture_output=True, text=True, check=True).stdout
    names = compiled.src.fn.arg_names
    return {
        "name": compiled.name,
        "types": compiled.src.signature,
        "constants": {names[at]: value for (at,), value in compiled.src.constants.items()},
        "registers": int(re.search(r"REG:(\d+)", sass)[1]),
        "stack": int(re.search(r"STACK:(\d+)", sass)[1]),
        "shared": compiled.metadata.shared,
        "sass": Counter(re.findall(r"\*/\s+(?:@!?U?P\w+ )?([A-Z][\w.]+)", sass)),
        "long_divisions": len(re.findall(r"\b(?:div|rem)\.[su]64", compiled.asm["ptx"])),
    }


def stand_in(kernel, out, *args, **constants):
    """For a launch: rows of one item or of none, so that the host has sizes to go on with."""
    if kernel.__name__ == "_compact":
        args[1].copy_(torch.tensor([0, 1]))
    elif kernel.__name__ in ("_child_ranges", "_paths"):
        out.fill_(1)
    else:
        out.zero_()
        out.view(-1)[1:2] = kernel.__name__ == "_cut_lengths"


def main(capability):
    triton.runtime.driver.set_active(AbsentGpu(capability))
    run, found = triton.JITFunction.run, {}

    def compile_only(kernel, out, *args, grid, warmup, **constants):
        compiled = run(kernel, out, *args, grid=grid, warmup=True, **constants)
        if compiled.hash not in found:
            found[compiled.hash] = describe(compiled) | {"stage": stage}
        stand_in(kernel, out, *args)

    triton.JITFunction.run = compile_only
    context = Context(CPU, triton=CPU)
    stages = {"warm-up": warm_up, "varied": calls.varied, "training": calls.training}
    for stage in stages:
        stages[stage](context)
    json.dump(list(found.values()), sys.stdout)


if __name__ == "__main__":
    main(int(sys.argv[1]))
