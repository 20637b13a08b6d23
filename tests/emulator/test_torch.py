"""torch on the emulated devices: placement, traffic, streams, graphs and custom ops."""

import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl

from tests import emulator

pytestmark = pytest.mark.emulated


@triton.jit
def double(out, x, size):
    at = tl.arange(0, 128)
    tl.store(out + at, 2 * tl.load(x + at, at < size), at < size)


@torch.library.custom_op("emulator_test::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    out = torch.zeros(len(x), dtype=x.dtype, device=x.device)
    double[(1,)](out, x, len(x))
    return out


doubled.register_fake(torch.empty_like)
doubled.register_autograd(lambda context, gradient: doubled(gradient.contiguous()))


@pytest.fixture
def x():
    return torch.arange(4.0, device="cuda")


def test_results_stay_on_their_device():
    x = torch.ones(4).cuda(1, non_blocking=True)
    made = [x + 1, x[1:], x.long(), x.new_empty(0), x.new_tensor([1]), torch.zeros_like(x)]
    with torch.device("cuda:1"):
        made += [torch.empty(2), torch.tensor([1]), torch.as_tensor([1])]
    with torch.cuda.device(1), torch.inference_mode():
        made += [torch.ones(2).to("cuda"), x.to(torch.int32), torch.nn.Linear(1, 1).cuda().weight]
    assert {(str(t.device), t.get_device(), t.is_cpu) for t in made} == {("cuda:1", 1, False)}
    assert x.cpu().is_cpu
    assert torch.empty_like(x, device="cpu").is_cpu


def test_mixed_devices(x):
    for other in (x.cpu(), x.cuda(1)):
        with pytest.raises(RuntimeError, match="same device"):
            x + other
    with pytest.raises(TypeError, match="to numpy"):
        x.numpy()
    assert (x + torch.tensor(1)).tolist() == [1, 2, 3, 4]


WAITS = [
    "x[0].item()",
    "x.tolist()",
    "bool(x[0])",
    "x.cpu()",
    "torch.ones(2).cuda()",
    "torch.tensor([1], device='cuda')",
    "torch.empty(4).copy_(x, non_blocking=True)",
    "x[0] = 1",
    "x[x.long()] = 1",
    "x[[0, 1]]",
    "x[x > 1]",
    "x.nonzero()",
    "x.unique()",
    "x.equal(x)",
    "x.repeat_interleave(x.long())",
    "torch.cuda.synchronize()",
    "torch.cuda.current_stream().synchronize()",
    "torch.cuda.current_stream().record_event().synchronize()",
]
NO_WAITS = [
    "x[:2] = 1",
    "x[x > 1] = 1",
    "x[x.long()]",
    "x.repeat_interleave(x.long(), output_size=6)",
    "x.to('cpu', non_blocking=True)",
    "torch.ones(2).pin_memory().cuda(non_blocking=True)",
    "torch._assert_async(x[1])",
]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("statement", WAITS + NO_WAITS)
def test_what_waits(x, statement, mode):
    with mode(), emulator.traffic() as traffic:
        exec(statement)
    assert len(traffic.waits) == (statement in WAITS)
    assert all("test_torch.py" in place for place in traffic.waits)


def test_traffic_is_seen_inside_a_custom_op():
    with emulator.traffic() as traffic:
        x = torch.ones(2, 3).cuda().view(-1)
        assert (doubled(x) + x)[:2].tolist() == [3, 3]
    assert (traffic.launches, traffic.torch_ops) == (["double"], ["zeros", "add"])
    assert (traffic.uploads, traffic.downloads) == ([24], [8])


def test_an_asynchronous_assertion(x):
    with pytest.raises(RuntimeError, match="device-side assert triggered: it is zero"):
        torch._assert_async(x[0], "it is zero")
    with emulator.assertions_off():
        torch._assert_async(x[0], "it is zero")


def test_gradients_return_to_their_device():
    host = torch.ones(4, requires_grad=True)
    x = host.cuda()
    x.retain_grad()
    first, _unused = doubled(x).double().split(2)
    first[torch.zeros(3, dtype=torch.int64, device="cuda")].sum().backward()
    assert (x.grad.is_cuda, host.grad.is_cpu) == (True, True)
    assert host.grad.tolist() == [6, 0, 0, 0]


def hazards():
    return " ".join(emulator.take_hazards())


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("later", ["reads", "writes"])
def test_a_race_between_streams(x, later, ordered):
    out, main, side = torch.empty_like(x), torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        double[(1,)](out, x, 4)
    x.sum()  # both streams may read
    if ordered:
        main.wait_event(side.record_event())
    out.sum() if later == "reads" else x.zero_()
    assert hazards().startswith(f"a stream {later}") != ordered
    side.synchronize()


@pytest.mark.parametrize("recorded", [False, True])
def test_memory_freed_under_another_stream(recorded):
    x, side = torch.ones(4, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        x.sum()
    if recorded:
        x.record_stream(side)
    del x
    assert hazards().startswith("freed while") != recorded


@pytest.mark.parametrize("waited", [False, True])
def test_a_pinned_buffer_reused(waited):
    pinned = torch.ones(4, pin_memory=True)
    pinned.cuda(non_blocking=True)
    if waited:
        torch.cuda.current_stream().synchronize()
    pinned.numpy()[0] = 2
    assert hazards().startswith("a pinned buffer changed") != waited


def test_a_download_read_too_early(x):
    host, event = x.to("cpu", non_blocking=True), torch.cuda.Event()
    event.record()
    assert not event.query()
    assert host.isnan().all()
    event.synchronize()
    assert host.tolist() == [0, 1, 2, 3]


def test_a_graph_runs_when_replayed_and_not_before(x):
    graph, total = torch.cuda.CUDAGraph(), torch.zeros_like(x)
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        out = doubled(x + 1).cumsum(0)
        total += out
    assert out.isnan().all()
    assert not total.any()
    graph.replay()
    assert out.tolist() == [2, 6, 12, 20]
    x.zero_()
    graph.replay()
    assert (out.tolist(), total.tolist()) == ([2, 4, 6, 8], [4, 10, 18, 28])
    graph.replay()
    del graph, out  # a graph's own memory may go while it runs


def test_a_wait_during_capture(x):
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()
    assert x.sum().item() == 6


class Model(torch.nn.Module):
    def forward(self, x):
        return doubled(x[:4].float() + torch.as_tensor(1)) * 3


@pytest.mark.parametrize("traced_on", ["cpu", "cuda"])
def test_an_exported_module(x, traced_on):
    module = torch.export.export(Model(), (x.to(traced_on),)).module()
    assert module(x).tolist() == [6, 12, 18, 24]


def test_a_compiled_module(x):
    compiled = torch.compile(Model(), backend="aot_eager", fullgraph=True)
    with emulator.traffic() as traffic:
        assert compiled(x).tolist() == [6, 12, 18, 24]
    assert traffic.launches == ["double"]


def test_a_hazard_fails_its_own_test_and_no_other(tmp_path):
    (path := tmp_path / "test_race.py").write_text(
        "import torch\n"
        "def test_racy():\n"
        "    pinned = torch.ones(4).pin_memory()\n"
        "    pinned.cuda(non_blocking=True), pinned.zero_()\n"
        "def test_next(): pass"
    )
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", path]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert "ERROR at teardown of test_racy" in output
    assert " 1 error in " in output


def test_a_hazard_fails_a_script(tmp_path):
    (script := tmp_path / "race.py").write_text(
        "import torch\n"
        "with torch.cuda.stream(torch.cuda.Stream()): x = torch.ones(4, device='cuda')\n"
        "x + 1"
    )
    command = [sys.executable, "-m", "tests.emulator", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "a stream reads what another may still be using: race.py:3" in done.stderr
