"""Runs the checks and then the timings, and carries on after a failure."""

import sys
import time
import traceback
from contextlib import ExitStack, contextmanager

import numba
import torch
import triton

from benchmarks.gpu import timing as timings
from benchmarks.gpu.checks import checks
from benchmarks.gpu.workloads import WORKLOADS
from jagtree.core.errors import DeviceError
from jagtree.kernels.devices import triton_device


class Tally:
    def __init__(self):
        self.passed, self.failed = 0, []

    @contextmanager
    def attempt(self, name):
        try:
            yield
        except Exception:
            self.failed.append(name)
            print(f"FAILED {name}\n{traceback.format_exc(-3)}", flush=True)
        else:
            self.passed += 1


def run(only, timing):
    """The exit status."""
    try:
        device = triton_device()
    except DeviceError as error:
        sys.exit(f"{error}. --interpret needs none")
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "Triton's interpreter"
    versions = [f"{each.__name__} {each.__version__}" for each in (torch, triton, numba)]
    print(", ".join([card, *versions]), flush=True)

    tally, start = Tally(), time.monotonic()
    for check in checks():
        if only in check.name:
            with tally.attempt(check.name):
                check.run(device)
    if timing and (names := [name for name in WORKLOADS if only in name]):
        with tally.attempt("timing"):
            _time(names, device, tally)
    if not tally.passed and not tally.failed:
        sys.exit(f"no case has {only!r} in its name")
    print(f"{tally.passed} passed, {len(tally.failed)} failed, in {time.monotonic() - start:.0f} s")
    for name in tally.failed:
        print(f"  {name}")
    return int(bool(tally.failed))


def _time(names, device, tally):
    bandwidth, client, rows = timings.copy_bandwidth(device), None, []
    with ExitStack() as stack:
        with tally.attempt("starting a server"):
            client = stack.enter_context(timings.served())
        for name in names:
            with tally.attempt(f"timing {name}"):
                workload = WORKLOADS[name]()
                times = timings.measure(workload, device, bandwidth, client)
                rows.append(times.row(name, workload.share))
    if device.type == "cuda":
        print(f"A device-to-device copy reads and writes {bandwidth / 1e9:,.0f} GB/s")
        print("\n".join([timings.HEADER, *rows]))
    else:
        through = ", also through gRPC" if client else ""
        print(f"Timed {len(rows)} workloads{through}. An interpreter's times are not shown")
