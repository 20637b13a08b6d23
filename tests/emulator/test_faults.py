"""Faults planted in kernels. Each is caught, and its mended twin passes."""

import pytest
import torch
import triton
import triton.language as tl

from tests import emulator
from tests.emulator.ptx.translate import translate

pytestmark = pytest.mark.emulated


@triton.jit
def copy(out, x, loads, stores):
    at = tl.arange(0, 128)
    tl.store(out + at, tl.load(x + at, at < loads), at < stores)


def numbers(count):
    return torch.arange(count, device="cuda", dtype=torch.int32)


@pytest.mark.parametrize(("loads", "stores", "kind"), [(101, 100, "load"), (100, 101, "store")])
def test_an_access_one_past_a_view(loads, stores, kind):
    out, x = numbers(200)[7:107], numbers(200)[:100]
    with pytest.raises(RuntimeError, match=rf"a {kind} out of bounds at test_faults.py:\d+"):
        copy[(1,)](out, x, loads, stores)
    copy[(1,)](out, x, 100, 100)
    assert torch.equal(out, x)


def test_an_empty_tensor_gives_no_memory():
    with pytest.raises(RuntimeError, match="a load out of bounds"):
        copy[(1,)](numbers(8), numbers(8)[:0], 2, 8)


def test_two_blocks_storing_to_one_element():
    @triton.jit
    def fill(first, second, step):
        tl.store(first + tl.program_id(0), 1)
        tl.store(second + tl.program_id(0) * step + tl.arange(0, 4), 1)

    with pytest.raises(RuntimeError, match="two blocks store to one element"):
        fill[(2,)](numbers(2), numbers(8), 3)
    fill[(2,)](numbers(2), second := numbers(8), 4)
    assert second.tolist() == [1] * 8


def test_a_false_promise_of_alignment():
    @triton.jit
    def clear(x, start):
        tl.store(x + tl.multiple_of(start, 4) + tl.arange(0, 512), 0)

    x = numbers(1024)
    aligned = clear[(1,)](x, 16)
    with pytest.raises(RuntimeError, match="misaligned"):
        aligned[(1, 1, 1)](x, 17)


@pytest.mark.parametrize("barrier", [False, True])
def test_a_missing_barrier(barrier):
    @triton.jit
    def reverse(out, scratch, BARRIER: tl.constexpr):
        at = tl.arange(0, 128)
        tl.store(scratch + at, at)
        if BARRIER:
            tl.debug_barrier()
        tl.store(out + at, tl.load(scratch + 127 - at))

    reverse[(1,)](out := numbers(128), numbers(128) * 0, barrier)
    assert torch.equal(out, numbers(128).flip(0)) == barrier


def test_blocks_run_out_of_order():
    @triton.jit
    def take_tickets(out, counter):
        tl.store(out + tl.program_id(0), tl.atomic_add(counter, 1))

    take_tickets[(50,)](out := numbers(50), numbers(1))
    assert out.tolist() != sorted(out.tolist()) == list(range(50))


def test_an_endless_loop():
    @triton.jit
    def spin(flag):
        while tl.load(flag, volatile=True) == 0:
            pass

    with pytest.raises(RuntimeError, match="an endless loop"):
        spin[(1,)](numbers(1))
    spin[(1,)](numbers(1) + 1)


def test_tensors_and_kernels_of_another_device():
    x = numbers(8)
    with pytest.raises(ValueError, match="cannot be accessed"):
        copy[(1,)](x, x.cpu(), 8, 8)
    compiled, y = copy[(1,)](x, x, 8, 8), x.to("cuda:1")
    with pytest.raises(ValueError, match="cannot be accessed"):
        copy[(1,)](y, y, 8, 8)
    with torch.cuda.device(1):
        with pytest.raises(RuntimeError, match="invalid resource handle"):
            compiled[(1, 1, 1)](y, y, 8, 8)
        copy[(1,)](y, y, 8, 8)


def test_an_address_gives_no_memory():
    @triton.jit
    def follow(out, table):
        tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.int32))))

    out, x = numbers(1), numbers(8)
    with pytest.raises(RuntimeError, match="a load out of bounds"):
        follow[(1,)](out, torch.tensor([x.data_ptr()], device="cuda"))


@pytest.mark.parametrize("masked", [False, True])
def test_a_device_assertion_and_what_it_hides(masked):
    @triton.jit
    def pick(out, x, index, MASKED: tl.constexpr):
        at = tl.load(index)
        tl.device_assert(at < 8, "index is too large")
        tl.store(out, tl.load(x + at, (at < 8) | (not MASKED), -1))

    def run(index):
        out, index = numbers(1), numbers(1) + index
        pick[(1,)](out, numbers(8), index, masked, debug=True, sanitize_overflow=False)
        return out.item()

    assert run(7) == 7
    with pytest.raises(RuntimeError, match=r"device-side assert triggered: index is too large$"):
        run(1 << 20)
    with emulator.assertions_off():
        if masked:
            assert run(1 << 20) == -1
        else:
            with pytest.raises(RuntimeError, match="a load out of bounds"):
                run(1 << 20)


@pytest.mark.parametrize("unknown", ["frob.s32", "add.sat.s32", "ld.local.b32", "fma.rz.f32"])
def test_an_unknown_instruction_or_modifier(unknown):
    kernel = ".entry k()\n{{\n{} %r1, %r2, %r3;\n$L__func_end0:\n}}"
    with pytest.raises(NotImplementedError, match=unknown):
        translate(kernel.format(unknown))
    assert "r_r2" in translate(kernel.format("add.s32"))
