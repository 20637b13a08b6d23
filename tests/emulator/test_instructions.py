"""Triton's operations, on the emulator and in torch."""

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close
from triton.language.extra import libdevice

from tests.emulator.ptx import program

pytestmark = pytest.mark.emulated

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
EIGHT_BIT = [torch.float8_e4m3fn, torch.float8_e5m2]


def random(dtype, *shape):
    """Quarters or whole numbers, so small that sums are exact in any order."""
    dice = torch.Generator().manual_seed(sum(shape))
    x = torch.randint(-8, 9, shape, generator=dice)
    return (x / 4 if dtype.is_floating_point else x).to(dtype).cuda()


@triton.jit
def across_lanes(out, x, y):
    at = tl.arange(0, 512)
    a, b = tl.load(x + at), tl.load(y + at, cache_modifier=".cg")
    tl.store(out + at, tl.where(a < b, tl.abs(a) * b, tl.maximum(a, b) - a))
    tl.store(out + 512 + at, tl.cumsum(a.to(tl.float32 if a.dtype.is_floating() else a.dtype), 0))
    tl.store(out + 1024 + at, tl.gather(a, 511 - at, 0), eviction_policy="evict_first")
    tl.store(out + 1536, tl.min(a))
    tl.store(out + 1537, tl.max(a))
    tl.store(out + 1538, tl.sum((a > 0).to(tl.int32)))
    tl.store(out + 1539, tl.argmax(a, 0))


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_arithmetic_scans_and_reductions(dtype):
    a, b = random(dtype, 2, 512)
    across_lanes[(1,)](out := a.new_empty(1540), a, b)
    mixed = torch.where(a < b, a.abs() * b, a.maximum(b) - a)
    totals = [each.view(1) for each in (a.min(), a.max(), (a > 0).sum(), a.argmax())]
    parts = mixed, a.double().cumsum(0) if dtype in FLOATS else a.cumsum(0), a.flip(0), *totals
    assert out.tolist() == torch.cat([part.to(dtype) for part in parts]).tolist()


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_division_bits_and_loops(dtype):
    @triton.jit
    def kernel(out, x, y):
        at = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
        a, b = tl.load(x + at), tl.load(y + at)
        length, rest = 0, tl.abs(a)
        while rest > 0:
            length, rest = length + 1, rest >> 1
        results = a // b, a % b, a // 7, length, libdevice.clz(a), libdevice.popc(a)
        for n in tl.static_range(6):
            tl.store(out + 6 * at + n, results[n], b != 0)

    width, top = 8 * dtype.itemsize, torch.iinfo(dtype).max
    x, y = [0, -1, top, -top, 12345, 5], [3, 2, 10, top // 3, -7, 0]
    out = torch.zeros(6, 6, dtype=dtype, device="cuda")
    kernel[(3, 2)](out, out.new_tensor(x), out.new_tensor(y))
    for a, b, row in zip(x[:-1], y, out.tolist()):
        quotient, seventh = (abs(a) // abs(d) * (1 if a * d > 0 else -1) for d in (b, 7))
        word = a % 2**width
        bits = [a.bit_length(), width - word.bit_length(), word.bit_count()]
        assert row == [quotient, a - quotient * b, seventh, *bits]


def test_functions_of_floats():
    @triton.jit
    def kernel(out, x, scale):
        at = tl.arange(0, 128)
        a = tl.load(x + at) * scale
        tl.store(out + at, tl.exp(a) / tl.sqrt(a) + tl.log(a) + tl.floor(a) + tl.rsqrt(a))

    x = torch.linspace(0.1, 9, 128, device="cuda")
    kernel[(1,)](out := torch.empty_like(x), x, 0.5)
    x /= 2
    assert_close(out, x.exp() / x.sqrt() + x.log() + x.floor() + x.rsqrt())


def test_a_ballot():
    @triton.jit
    def kernel(out):
        at = tl.arange(0, 32)
        ptx: tl.constexpr = "{.reg .pred p; setp.eq.s32 p, $1, 0; vote.sync.ballot.b32 $0, p, -1;}"
        tl.store(out + at, tl.inline_asm_elementwise(ptx, "=r,r", [at % 4], tl.int32, True, 1))

    kernel[(1,)](out := torch.empty(32, dtype=torch.int32, device="cuda"), num_warps=1)
    assert out.tolist() == [0x11111111] * 32


@triton.jit
def convert(outs, x, size):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    for n in tl.static_range(len(outs)):
        tl.store(outs[n] + at, tl.load(x + at, at < size).to(outs[n].dtype.element_ty), at < size)


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, torch.bool], ids=str)
def test_conversions(source):
    x = torch.linspace(0, 127, 1008, device="cuda").to(source)
    outs = tuple(x.new_empty(1008, dtype=dtype) for dtype in FLOATS + INTEGERS)
    convert[(2,)](outs, x, 1008)
    assert [out.tolist() for out in outs] == [x.to(out.dtype).tolist() for out in outs]


@pytest.mark.parametrize("narrow", FLOATS[:2] + EIGHT_BIT, ids=str)
def test_every_narrow_float_and_every_tie_between_two(narrow):
    words = torch.arange(256**narrow.itemsize, device="cuda")
    x = words.to(torch.int8 if narrow.itemsize == 1 else torch.int16).view(narrow)
    convert[(128,)]((wide := x.new_empty(len(x), dtype=torch.float32),), x, len(x))
    assert_close(wide, x.float(), rtol=0, atol=0, equal_nan=True)

    finite = wide[wide.isfinite()].double().sort().values
    ties = ((finite + finite.roll(1)) / 2).float()
    convert[(128,)]((out := x[: len(ties)],), ties, len(ties))
    assert torch.equal(out.float(), ties.to(narrow).float())


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS[-2:], ids=str)
def test_atomics(dtype):
    @triton.jit
    def kernel(out, x):
        at = tl.arange(0, 512)
        a = tl.load(x + tl.program_id(0) * 512 + at)
        tl.atomic_add(out + at, a, sem="relaxed")
        if a.dtype.primitive_bitwidth > 16:
            tl.atomic_max(out + 512 + at, a)
            tl.atomic_min(out + 1024 + at, a)

    x = random(dtype, 5, 512)
    kernel[(5,)](out := x[:3].clone(), x)
    assert torch.equal(out[0], x[0] + x.sum(0))
    assert dtype.itemsize == 2 or torch.equal(out[1:], torch.stack([x.amax(0), x.amin(0)]))


@triton.jit
def product(out, x, y, depth, SIZE: tl.constexpr, PRECISION: tl.constexpr):
    line, step = tl.arange(0, SIZE), tl.arange(0, 32)
    total = tl.zeros((SIZE, SIZE), out.dtype.element_ty)
    for k in range(0, depth, 32):
        a = tl.load(x + line[:, None] * depth + k + step)
        b = tl.load(y + (k + step[:, None]) * SIZE + line)
        total = tl.dot(a, b, total, PRECISION, out_dtype=total.dtype)
    tl.store(out + line[:, None] * SIZE + line, total)


def multiplies_exactly(dtype, size, precision="tf32", **options):
    x, y = random(dtype, size, 128), random(dtype, 128, size)
    out = x.new_empty(size, size, dtype=torch.float64 if dtype.itemsize == 8 else torch.float32)
    product[(1,)](out, x, y, 128, size, precision, **options)
    return torch.equal(out.double(), x.double() @ y.double())


@pytest.mark.parametrize("size", [16, 64], ids=["mma", "wgmma"])
@pytest.mark.parametrize("dtype", FLOATS + EIGHT_BIT, ids=str)
def test_products(dtype, size):
    assert multiplies_exactly(dtype, size)


def test_a_product_without_tensor_cores():
    assert multiplies_exactly(torch.float32, 16, "ieee")


def test_an_asynchronous_copy_lands_only_when_awaited(monkeypatch):
    translate = program.translate
    hasty = "cp.async.wait_group 9; //"
    monkeypatch.setattr(
        program, "translate", lambda ptx: translate(ptx.replace("cp.async.wait_group", hasty))
    )
    assert not multiplies_exactly(torch.float16, 64, num_stages=4)  # a form of its own
