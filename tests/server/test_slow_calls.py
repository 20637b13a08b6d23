"""Slow calls leave the leader thread, stop when they expire, and cause no long pause."""

import gc
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from jagtree.client import Pipeline, Ragged
from jagtree.core.errors import CancelledError
from jagtree.core.limits import GIB, Limits
from jagtree.kernels.tdm.table_cache import TableCache
from jagtree.server.handlers.plans import PlanCache
from tests.server.test_scratch import TREES, chain, node, one_row, pipeline, rows, sample, served

COMPILES_A_LARGE_PIPELINE = """
import gc
from jagtree.client import Pipeline
from jagtree.core.limits import Limits
from jagtree.kernels.budget import Budget
from jagtree.server.handlers.plans import PlanCache
from jagtree.server.process.interpreter import shorten_pauses

x = (p := Pipeline()).input("x")
for n in range(9999):
    x = p.modulo(x, n + 1)
p.output("x", x)
data, walked = p.to_bytes(), []
shorten_pauses()
gc.callbacks.append(lambda _, info: info["generation"] < 2 or walked.append(len(gc.get_objects())))
before = gc.get_freeze_count()
compiled = PlanCache(Limits(), 0).compile(data, Budget())
print(max(walked), gc.get_freeze_count() - before)
"""


@pytest.mark.parametrize(
    ("call", "is_slow"),
    [
        (lambda: node("bmm_add", x=one_row(np.ones((8, 8))), dense=np.ones((1, 8, 8))), False),
        (
            lambda: node("bmm_add", x=one_row(np.ones((600, 600))), dense=np.ones((1, 600, 600))),
            True,
        ),
        (lambda: pipeline(lambda p, x: chain(p, x, 20), {"x": rows(1)}), False),
        (lambda: pipeline(lambda p, x: chain(p, x, 150), {"x": rows(1)}), True),
        (lambda: sample("SIBLINGS", np.arange(8)), False),
        (lambda: sample("WEIGHT", np.arange(8), alpha=0.123), True),
    ],
    ids=["small product", "product", "short pipeline", "long pipeline", "siblings", "new table"],
)
def test_work_and_not_bytes_make_a_call_slow(call, is_slow):
    assert served(call()).is_slow == is_slow


def test_running_a_long_pipeline_is_slow_even_if_compiling_it_is_not(monkeypatch):
    monkeypatch.setattr("jagtree.server.handlers.plans._QUICK_BYTES", GIB)
    assert served(pipeline(lambda p, x: chain(p, x, 500), {"x": rows(1)})).is_slow


def test_a_cancelled_call_stops_waiting_for_another_table():
    cache, cancelled = TableCache(GIB), Mock(check_cancelled=Mock(side_effect=CancelledError))

    def while_building():
        with pytest.raises(CancelledError):
            cache.table(TREES["small"], 2, cancelled)

    cache.table(TREES["small"], 1, Mock(require_memory=while_building))
    cancelled.expect_slow_work.assert_called_once()


def test_no_collection_walks_all_of_a_large_plan():
    command = [sys.executable, "-c", COMPILES_A_LARGE_PIPELINE]
    most_walked, plan_objects = map(int, subprocess.check_output(command, timeout=60).split())
    assert most_walked < plan_objects / 3


def test_a_plan_has_no_cycles_so_it_is_freed_though_frozen():
    p = Pipeline()
    x = p.make_ragged(p.input("values", dense=True), [p.input("offsets", dense=True)])
    for keep in (1, 2):
        p.output(str(keep), p.to_dense(p.cutoff(p.cross(x, Ragged([1], [0, 1])), keep).kept))
    data, meter = (
        p.to_bytes(),
        Mock(spec=["reserve_scratch", "reserve_rows", "reserve_request_bytes"]),
    )
    cache = PlanCache(Limits(), 0)
    cache.compile(data, meter)
    gc.collect()
    gc.disable()
    try:
        cache.compile(data, meter)
        assert gc.collect() == 0
    finally:
        gc.enable()
