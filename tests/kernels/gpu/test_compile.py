"""Every kernel compiles for real GPUs, in each form that is launched, to the code it should."""

import importlib
import json
import os
import pkgutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import triton

from jagtree.kernels import gpu
from jagtree.kernels.gpu.launch import Kernel
from tests.shared import ROOT

pytestmark = pytest.mark.timeout(900)  # a hundred compilations, if the cache is cold

CAPABILITIES = (80, 90)
LEAST_SHARED_MEMORY = 48 * 1024
# Triton 3.6's assembler spills one pointer in a float32 gradient.
MOST_SPILLED_BYTES = 8 if triton.__version__.startswith("3.6") else 0


def _dry_run(capability):
    command = [sys.executable, "-m", "tests.kernels.gpu.dry_run", str(capability)]
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def dry_runs():
    with ThreadPoolExecutor() as pool:
        return dict(zip(CAPABILITIES, pool.map(_dry_run, CAPABILITIES)))


@pytest.fixture(params=CAPABILITIES, ids="sm_{}".format)
def capability(request):
    return request.param


@pytest.fixture
def compiled(dry_runs, capability):
    """Gives the forms that have this kernel name and these constants. There must be some."""

    def select(*names, **constants):
        forms = [
            form
            for form in dry_runs[capability]
            if form["name"] in (names or [form["name"]])
            and constants.items() <= form["constants"].items()
        ]
        assert forms
        return forms

    return select


def count(form, opcode, *modifiers):
    """How many of the form's instructions are such as `LDG.E.128`."""
    parts = {name: name.split(".") for name in form["sass"]}
    return sum(
        form["sass"][name] for name, p in parts.items() if p[0] == opcode and {*modifiers} <= {*p}
    )


def test_every_kernel_is_compiled(compiled):
    names = [module.name for module in pkgutil.iter_modules(gpu.__path__, f"{gpu.__name__}.")]
    declared = {
        name
        for module in map(importlib.import_module, names)
        for name, value in vars(module).items()
        if isinstance(value, Kernel)
    }
    assert {form["name"] for form in compiled()} == declared


def test_no_call_needs_a_form_that_the_warm_up_lacks(compiled):
    assert [form["types"] for form in compiled() if form["stage"] == "varied"] == []


def test_nothing_spills_or_needs_more_shared_memory_than_any_gpu_has(compiled):
    for form in compiled():
        assert form["stack"] <= MOST_SPILLED_BYTES, form["types"]
        assert form["shared"] <= LEAST_SHARED_MEMORY, form["types"]


def test_only_cross_divides_in_64_bits_for_each_lane(compiled):
    """The others do so twice at most, to find where their tile starts."""
    often = {form["name"] for form in compiled() if form["long_divisions"] > 3}
    assert often == {"_cross", "_pair_slots"}


@pytest.mark.parametrize("name", ["_copy_rows", "_move_halves", "_gather_rows"])
def test_copies_of_wide_items_move_128_bits_at_a_time(compiled, name):
    for form in compiled(name, UNIT=16):
        assert count(form, "LDG", "128") == count(form, "STG", "128") == count(form, "STG") >= 4


def test_copies_leave_registers_for_three_blocks_of_eight_warps(compiled):
    for form in compiled("_copy_rows", "_move_halves", "_gather_rows"):
        assert form["registers"] <= 80, form["constants"]


def test_streaming_kernels_have_no_barrier(compiled):
    streaming = "_copy_rows", "_move_halves", "_gather_rows", "_scatter_add_rows", "_cross"
    for form in compiled(*streaming, "_number_items", "_insert", "_modulo", "_bucketize"):
        assert count(form, "BAR") == form["shared"] == 0, form["name"]


@pytest.mark.parametrize(("name", "layouts"), [("_row_products", 2), ("_outer_sums", 1)])
def test_products_use_tensor_cores_unless_they_must_be_exact_float32(
    compiled, capability, name, layouts
):
    matrix = {80: "HMMA", 90: "HGMMA"}[capability]
    expected = {
        ("*fp16", "ieee"): (matrix, "F32"),
        ("*bf16", "ieee"): (matrix, "F32", "BF16"),
        ("*fp32", "tf32"): (matrix, "F32", "TF32"),
        ("*fp32", "ieee"): ("FFMA",),
        ("*fp64", "ieee"): ("DMMA",),
    }
    forms = compiled(name)
    kinds = [(form["types"]["out_ptr"], form["constants"]["PRECISION"]) for form in forms]
    assert sorted(kinds) == sorted([*expected] * 2 * layouts)  # aligned and not
    for form, kind in zip(forms, kinds):
        assert count(form, *expected[kind]), kind
        assert bool(count(form, matrix)) == (expected[kind][0] == matrix), kind


def test_aligned_products_load_ahead_and_store_128_bits_at_a_time(compiled):
    for form in compiled("_row_products", "_outer_sums", PRECISION="ieee"):
        if form["constants"]["ALIGN"] > 1:
            assert count(form, "LDGSTS", "128") == count(form, "LDGSTS") > 0, form["types"]
            narrow = count(form, "STG") - count(form, "STG", "128")
            assert narrow <= (form["name"] == "_outer_sums"), form["types"]  # its row of sums
