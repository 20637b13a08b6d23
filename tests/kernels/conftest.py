"""The back ends that a test runs on.

Triton's interpreter and its compiler cannot share a process, so the suite runs plainly, again as
`TRITON_INTERPRET=1 pytest -m backends`, and on the emulated GPU as `make test-gpu`.
"""

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.kernels import context
from jagtree.kernels.jit import parallel
from tests.kernels.effort import SLOW

POISON = 0xFF  # NaN in every float type, -1 in the signed integers, and not a valid bool

if SLOW:
    BACKENDS = ["triton"]
elif torch.cuda.is_available():
    BACKENDS = ["numba", "triton"]
else:
    BACKENDS = ["numba"]


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "backends: uses the `backend` fixture, so runs on Triton too"
    )


def pytest_itemcollected(item):
    if "backend" in getattr(item, "fixturenames", ()):
        item.add_marker("backends")


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    """Runs the test's kernels on one back end, whose name it gives.

    Outputs are poisoned beforehand, so an element that a primitive fails to write shows.
    """
    allocate = context.allocate

    def poisoned(shape, dtype, device):
        out = allocate(shape, dtype, device)
        if 0 not in shape:
            out.reshape(-1).view(np.uint8 if device is None else torch.uint8)[:] = POISON
        return out

    monkeypatch.setattr(context, "allocate", poisoned)
    with kernels.backend("triton" if request.param == "triton" else "auto"):
        yield request.param


@pytest.fixture(params=[1] if SLOW else [1, 3], ids="{} threads".format)
def everywhere(request, backend, monkeypatch):
    """As `backend`, and again with even the smallest call split between threads."""
    before = kernels.get_threads()
    monkeypatch.setattr(parallel, "_MIN_CHUNK_NANOSECONDS", 1e-3)
    kernels.set_threads(request.param)
    yield backend
    kernels.set_threads(before)
