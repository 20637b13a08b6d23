"""One workload's times, taken once every way of running it has given the same result."""

from contextlib import ExitStack, contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import NamedTuple

import torch

from benchmarks.gpu import host_calls, workloads
from benchmarks.gpu.clocks import call_seconds, host_seconds, kernel_seconds, wall_seconds
from benchmarks.gpu.compare import TOLERANCES, arrays_in, require_same
from benchmarks.gpu.inputs import moved, sized
from jagtree import kernels
from jagtree.core.arrays import to_host
from jagtree.core.ops import Cut
from jagtree.core.ragged import Ragged

HEADER = (
    f"{'milliseconds':<22}{'call':>9}{'kernels':>9}{'torch':>9}{'NumPy':>9}{'gRPC':>9}"
    f"{'of copy':>9}{'x torch':>9}  targets"
)
_SLOW_TORCH_SHARE, _TIMES_TORCH = 0.45, 2
_MOST_LAUNCHES = 3


class Times(NamedTuple):
    """Seconds. The targets judge `call`."""

    call: float
    kernels: float
    torch: float | None
    numpy: float
    grpc: float | None
    ideal: float
    """For the same bytes at a device-to-device copy's bandwidth."""

    def row(self, name, share):
        cells = [f"{'-':>9}" if each is None else f"{each * 1000:9.3f}" for each in self[:5]]
        reached, lead = self.ideal / self.call, self.torch and self.torch / self.call
        targets = {} if share is None else {f"{share:.0%} of copy": reached >= share}
        if lead and (share is None or self.ideal / self.torch < _SLOW_TORCH_SHARE):
            targets[f"{_TIMES_TORCH}x torch"] = lead >= _TIMES_TORCH
        cells += [f"{reached:9.0%}", f"{lead:9.1f}" if lead else f"{'-':>9}"]
        verdicts = [f"{target} {'met' if met else 'MISSED'}" for target, met in targets.items()]
        return f"{name:<22}{''.join(cells)}  {', '.join(verdicts)}"


def host_rows(device):
    """What each call that never waits costs the host, against one bare Triton launch."""
    with kernels.backend("triton"):
        bare, calls = host_calls.never_waiting(device)
        launch = host_seconds(bare, device)
        for name, call in calls.items():
            ratio = (seconds := host_seconds(call, device)) / launch
            verdict = f"{_MOST_LAUNCHES}x {'met' if ratio <= _MOST_LAUNCHES else 'MISSED'}"
            yield f"{name:<22}{seconds * 1e6:6.0f} µs of the host, {ratio:.1f}x a launch: {verdict}"


def copy_bandwidth(device):
    """Bytes read plus bytes written, a second."""
    source = torch.randn(sized(2**27, 8), device=device)
    return 2 * source.nbytes / call_seconds(partial(torch.empty_like(source).copy_, source), device)


def _api(ops, sample):
    return SimpleNamespace(
        **{name: getattr(ops, name, None) for name in kernels.__all__} | {"sample": sample}
    )


@contextmanager
def served():
    """Clients of a server that runs every call on the GPU, or None if it is not installed."""
    try:
        import jagtree.cli.app
        import jagtree.server.process.server  # noqa: F401
        from jagtree.client import RaggedClient, TDMClient
        from jagtree.server.local import LocalServer
        from jagtree.trees import Store
    except ImportError as error:
        print(f"gRPC is left out: {error}")
        yield None
        return
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        Store(folder).publish("timed", workloads.tree())
        flags = "--metrics", "off", "--device", "cuda", "--gpu-threshold", "0"
        address = stack.enter_context(LocalServer("--trees", folder, *flags)).address
        ops = stack.enter_context(RaggedClient(address))
        yield _api(ops, stack.enter_context(TDMClient(address, seed=1, rank=0)).sample)


def _whole(call, *arguments):
    """With its values read, which is where some results wait for their size."""
    if isinstance(result := call(*arguments), Cut | Ragged):
        getattr(result, "kept", result).sized_columns()
    return result


def measure(workload, device, bandwidth, client):
    library = _api(kernels, partial(kernels.sample, workloads.tree(), seed=1))
    on_device = moved(workload.arguments, lambda tensor: tensor.to(device))
    on_host = moved(workload.arguments, to_host)
    expected = workload.call(library, *on_host)

    def timed(clock, call, result=expected):
        require_same(call(), result, TOLERANCES)
        return clock(call, device)

    rivals = []
    for rival in workload.rivals(*on_device):
        try:
            rivals.append(timed(call_seconds, rival, arrays_in(expected)[0]))
        except RuntimeError as error:  # torch's jagged kernels do not take every type
            print(f"a torch formulation is left out: {str(error).splitlines()[0]}")
    with kernels.backend("triton"):
        call = partial(_whole, workload.call, library, *on_device)
        ours = timed(call_seconds, call), kernel_seconds(call, device)
        with_transfers = timed(wall_seconds, partial(workload.call, library, *on_host))
    remote = client and timed(wall_seconds, partial(workload.call, client, *on_host))
    written = sum(array.nbytes for array in arrays_in(expected))
    ideal = (workload.bytes_read + written) / bandwidth
    return Times(*ours, min(rivals, default=None), with_transfers, remote, ideal)
