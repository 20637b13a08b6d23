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
from benchmarks.gpu.model_checks import model_checks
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
    # Each stage prints as it goes. The first ones settle the most, so a short run can stop early.
    for check in model_checks(device):
        if only in check.name:
            with tally.attempt(check.name):
                check.run(device)
            print(f"checked {check.name}", flush=True)
    if timing and only in "host time":
        with tally.attempt("host time"):
            _show(device, timings.host_rows(device))
    if timing and (names := [name for name in WORKLOADS if only in name]):
        with tally.attempt("timing"):
            _time(names, device, tally)
    for check in checks():
        if only in check.name:
            with tally.attempt(check.name):
                check.run(device)
    if not tally.passed and not tally.failed:
        sys.exit(f"no case has {only!r} in its name")
    print(f"{tally.passed} passed, {len(tally.failed)} failed, in {time.monotonic() - start:.0f} s")
    for name in tally.failed:
        print(f"  {name}")
    return int(bool(tally.failed))


def _show(device, lines):
    """Only a GPU's figures mean anything."""
    for line in lines:
        if device.type == "cuda":
            print(line, flush=True)


def _time(names, device, tally):
    bandwidth, client, timed = timings.copy_bandwidth(device), None, 0
    copy = f"A device-to-device copy reads and writes {bandwidth / 1e9:,.0f} GB/s"
    _show(device, [copy, timings.HEADER])
    with ExitStack() as stack:
        with tally.attempt("starting a server"):
            client = stack.enter_context(timings.served())
        for name in names:
            with tally.attempt(f"timing {name}"):
                workload = WORKLOADS[name]()
                times = timings.measure(workload, device, bandwidth, client)
                _show(device, [times.row(name, workload.share)])
                timed += 1
    print(f"Timed {timed} workloads{', also through gRPC' if client else ''}.", flush=True)
