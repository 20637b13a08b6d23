"""benchmarks/gpu_check.py, under the interpreter, so that it works when it first meets a GPU."""

import os
import re
import subprocess
import sys
import sysconfig

import pytest
import torch

from benchmarks.gpu.model_checks import model_checks
from tests.shared import ROOT

SCRIPT = ROOT / "benchmarks" / "gpu_check.py"
NOT_ON_A_BARE_MACHINE = [
    "google",
    "grpc",
    "prometheus_client",
    "pyarrow",
    "rich",
    "safetensors",
    "scipy",
    "typer",
]
BARE = f"sys.modules.update(dict.fromkeys({NOT_ON_A_BARE_MACHINE}))"
BROKEN_BUCKETIZE = """
os.environ["TRITON_INTERPRET"] = "1"
import triton.language
triton.language.where = lambda condition, yes, no: no
"""


def gpu_check(*flags, folder, before=""):
    """With `-S`, Python reads no .pth file, and so does not know where jagtree is."""
    code = f"import os, runpy, sys\n{before}\nrunpy.run_path({str(SCRIPT)!r}, run_name='__main__')"
    env = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}
    command = [sys.executable, "-S", "-c", code, *flags]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)


def test_it_passes_from_a_bare_checkout_and_states_no_figure(tmp_path):
    done = gpu_check("--interpret", folder=tmp_path, before=BARE)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "gRPC is left out" in done.stdout
    assert re.search(r"Timed \d\d workloads\.\n\d{3} passed, 0 failed", done.stdout)
    assert not re.search("GB/s|%|milliseconds|µs", done.stdout)


def test_it_times_a_server_when_one_is_installed(tmp_path):
    done = gpu_check("--interpret", "--only", "sample, deep", folder=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "also through gRPC" in done.stdout


def test_it_carries_on_after_a_wrong_result_and_then_fails(tmp_path):
    flags = "--interpret", "--no-timing", "--only", "bucket"
    done = gpu_check(*flags, folder=tmp_path, before=BROKEN_BUCKETIZE)
    assert done.returncode == 1
    for dtype in ("int64", "float32", "float64"):
        assert f"FAILED bucketize {dtype}" in done.stdout


@pytest.mark.emulated
def test_its_checks_of_a_model_pass_on_the_emulator():
    """But for those that need a real driver: Inductor's, and the assertion in a child process."""
    checks = list(model_checks(device := torch.device("cuda", 0)))
    for check in checks[:3]:
        check.run(device)
    assert [check.name for check in checks[:3]] == [
        "a block, no waits",
        "a block, captured",
        "a block, exported",
    ]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_it_says_when_there_is_no_gpu(tmp_path):
    done = gpu_check(folder=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "there is no usable GPU" in done.stderr
