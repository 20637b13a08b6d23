"""What only a real GPU can settle about a model: waits, CUDA graphs, Inductor and assertions."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.export import Dim

from jagtree import kernels
from tests.kernels import hstu

_BAD_OFFSETS = """
import torch
from jagtree.kernels import Ragged
Ragged(torch.ones(3, device="cuda"), torch.tensor([0, 2, 1, 3], device="cuda"))
torch.cuda.synchronize()
"""
_FIRST, _OTHER = hstu.BATCHES[:2]


class ModelCheck(NamedTuple):
    name: str
    run: Callable


def model_checks(device):
    yield ModelCheck("a block, no waits", _without_waits)
    if device.type == "cuda":
        yield ModelCheck("a block, captured", _captured)
        yield ModelCheck("a block, exported", _exported)
        yield ModelCheck("a block, compiled", _compiled)
        yield ModelCheck("a block, AOTInductor", _ahead_of_time)
        yield ModelCheck("bad offsets assert", _asserts)


def _require(found, lengths):
    expected = hstu.expected(*lengths)[: len(found)]
    torch.testing.assert_close([each.cpu() for each in found], expected, atol=1e-4, rtol=1e-4)


def _without_waits(device):
    block, given = hstu.Block().to(device), hstu.inputs(*_FIRST, device)
    forbid = torch.cuda.set_sync_debug_mode if device.type == "cuda" else lambda mode: None
    with kernels.backend("triton"):
        hstu.step(block, given, block.parameters())  # loading a kernel may wait
        forbid("error")
        try:
            found = hstu.step(block, given, block.parameters())
        finally:
            forbid("default")
    _require(found, _FIRST)


def _captured(device):
    after = [1, 6, 1], [4, 1, 1]  # as many items and rows as _FIRST
    block, given = hstu.Block().to(device), hstu.inputs(*_FIRST, device)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # torch asks for a warm-up on a side stream
        hstu.step(block, given, block.parameters())
    _require(hstu.replayed_step(block, given, hstu.inputs(*after)), after)


def _export(device):
    given = hstu.inputs(*_FIRST, device)
    shapes = [{0: Dim.DYNAMIC}] * len(given)
    return torch.export.export(hstu.Block().to(device), given, dynamic_shapes=shapes)


def _exported(device):
    module = _export(device).module()
    _require(hstu.step(module, hstu.inputs(*_OTHER, device), module.parameters()), _OTHER)


def _compiled(device):
    compiled = torch.compile(block := hstu.Block().to(device), fullgraph=True, dynamic=True)
    for lengths in (_FIRST, _OTHER):
        _require(hstu.step(compiled, hstu.inputs(*lengths, device), block.parameters()), lengths)


def _ahead_of_time(device):
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = torch._inductor.aoti_compile_and_package(
            _export(device), package_path=f"{folder}/a.pt2"
        )
        found = torch._inductor.aoti_load_package(path)(*hstu.inputs(*_OTHER, device))
    _require(found, _OTHER)


def _asserts(device):
    """In a process of its own, since a device assertion ends that one's use of the GPU."""
    command = [sys.executable, "-c", _BAD_OFFSETS]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not done.returncode or "offsets must start at 0" not in done.stdout + done.stderr:
        raise AssertionError(f"exit status {done.returncode}\n{done.stderr[-1000:]}")
