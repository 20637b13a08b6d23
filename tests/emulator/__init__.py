"""Two simulated CUDA devices, for testing GPU code on a machine with none.

A device tensor is a CPU tensor whose storage is marked. Triton compiles kernels for sm_90 as usual,
and their PTX is translated to C and run. Work is done at once, but is checked as if the device
were as late as CUDA allows. Nothing here says anything about speed.

    records    hazards, and the traffic between host and device
    streams    what is known to happen before what
    memory     allocations, and copies that cross the bus
    graphs     capture and replay
    dispatch   torch's ops on device tensors
    torch_api  the parts of torch that bypass its dispatcher
    driver     Triton's launches
    ptx/       the translator and its runtime
"""

import functools
import os
from pathlib import Path

from tests.emulator.records import assertions_off, take_hazards, traffic

__all__ = ["REQUESTED", "assertions_off", "child_env", "install", "take_hazards", "traffic"]

REQUESTED = os.environ.get("EMULATED_GPU") == "1"


@functools.cache
def install():
    """Gives torch and Triton the devices, for the rest of this process."""
    from tests.emulator import dispatch, driver, torch_api

    torch_api.install()
    dispatch.install()
    driver.install()


def child_env():
    """Variables that put a child process on the emulator. It logs `hazards: [...]` as it exits."""
    here = Path(__file__).parent
    path = [str(here / "child"), str(here.parents[1]), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, path))}
