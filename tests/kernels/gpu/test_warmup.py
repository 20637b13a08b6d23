"""After the warm-up, no call waits for Numba. `test_compile` shows the same of Triton."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from numba.core.dispatcher import Dispatcher

from jagtree.core.ops import Cross
from jagtree.core.ragged import Ragged
from jagtree.kernels.context import Context
from jagtree.kernels.executor import execute
from jagtree.kernels.warmup import warm_up
from tests.kernels.gpu import calls


def numba_forms():
    return {
        f"{module}.{name}{signature}"
        for module in list(sys.modules)
        if module.startswith("jagtree.")
        for name, value in vars(sys.modules[module]).items()
        if isinstance(value, Dispatcher)
        for signature in value.signatures
    }


def forms_before_and_after_varied_calls():
    warm_up(context := Context())
    warm = numba_forms()
    calls.varied(context)
    ids = Ragged.from_lists([[1, 2], [3]])
    op = Cross(ids, ids, buckets=5)
    op.is_for_reply = True  # as a server runs it
    assert execute(op, context).weights is None
    return warm, numba_forms()


def test_numba_compiles_nothing_after_the_warm_up():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        warm, later = fresh.submit(forms_before_and_after_varied_calls).result()
    assert warm
    assert later - warm == set()
