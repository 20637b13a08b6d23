"""Overload: what is let in, what waits, and what is refused."""

import asyncio
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from jagtree.client import (
    AsyncRaggedClient,
    OverloadedError,
    Pipeline,
    Ragged,
    RaggedClient,
    TooLargeError,
)
from jagtree.client.op_calls import OpCalls
from jagtree.core.limits import MIB
from jagtree.core.ops import Cross, Modulo
from jagtree.core.wire.rpcs import RPCS
from jagtree.core.wire.writer import Writer
from jagtree.server.settings import Settings
from jagtree.server.transport.admission import Admission, Permit
from jagtree.server.transport.semaphore import PrioritySemaphore
from jagtree.v1 import service_pb2 as pb
from tests.served import scrape
from tests.server.faulty import HELD
from tests.server.running import (
    SERVING,
    Faults,
    connect,
    eventually,
    health,
    memory,
    on_cpu,
    outcome,
    start,
)

CALLS, LARGE_CALLS, CONCURRENCY = 8, 6, 2
SMALL, LARGE = np.arange(10), np.arange(200_000) << 32


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def tight(faults):
    """8 MiB are reserved for small calls, which leaves 56 MiB for large ones."""
    flags = f"--max-calls-in-flight {CALLS} --max-bytes-in-flight 64MiB --max-ragged-levels 2"
    env = faults.env | {"JAGTREE_THREADS": str(CONCURRENCY), "JAGTREE_STALL_SECONDS": "2"}
    with on_cpu(*flags.split(), env=env) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def channel(tight):
    with connect(tight.address) as channel:
        yield channel
    gauges = ("jagtree_calls_in_flight", "jagtree_bytes_in_flight", "jagtree_calls_queued")
    eventually(lambda: not any(map(scrape(tight), gauges)))


def refused(metrics):
    return metrics("jagtree_calls_total", method="Run", status="RESOURCE_EXHAUSTED")


def square(side):
    """A small request whose result has 12 bytes for each of `side` squared ids."""
    row = Ragged(np.arange(side), [0, side])
    return Cross(row, row)


@contextmanager
def announcing(channel, size, trickle=False):
    """A call in pieces that sends its header, and then nothing or very little."""
    done = threading.Event()

    def frames():
        yield pb.CutoffRequest(payload_size=size).SerializeToString()
        for _ in range(300):
            if done.wait(0.1):
                return
            if trickle:
                yield pb.CutoffRequest(payload=bytes(4096)).SerializeToString()

    call = channel.stream_stream(RPCS["Cutoff"].path(in_pieces=True))(frames(), 60)
    try:
        yield call
    finally:
        call.cancel()
        done.set()


def test_ten_times_capacity_is_refused_and_not_queued_and_it_recovers(tight, channel, faults):
    before = scrape(tight)
    with faults.gate_closed():
        calls = [start(channel, Modulo(SMALL, HELD)) for _ in range(10 * CALLS)]
        eventually(lambda: sum(call.done() for call in calls) == 9 * CALLS)
        eventually(lambda: len(faults.journal) == CALLS)
        during = scrape(tight)
        assert health(tight.address) == SERVING
    assert Counter(map(outcome, calls)) == {"OK": CALLS, "OverloadedError": 9 * CALLS}
    assert during("jagtree_calls_in_flight") == CALLS
    assert refused(during) - refused(before) == 9 * CALLS
    assert outcome(start(channel, Modulo(SMALL, 7))) == "OK"


def test_clients_back_off_until_every_call_is_through_in_bounded_memory(tight, channel, faults):
    ids, callers = np.arange(500_000) << 32, 10 * CALLS
    expected, before, resident = ids % HELD, scrape(tight), memory(tight, "VmRSS")

    def call():
        return (ops.modulo(ids, HELD) == expected).all()

    with RaggedClient(tight.address, timeout=120) as ops, ThreadPoolExecutor(callers) as threads:
        with faults.gate_closed():  # or the server may keep up, and refuse nobody
            calls = [threads.submit(call) for _ in range(callers)]
            eventually(lambda: refused(scrape(tight)) - refused(before) > 2 * callers)
            overloaded = memory(tight, "VmRSS")
        assert all(call.result() for call in calls)
    assert len(faults.journal) == callers
    growth = max(overloaded, memory(tight, "VmRSS")) - resident
    assert growth < 300 * MIB  # less than the requests alone, were they all let in


def test_large_calls_queue_and_leave_room_for_small_ones(tight, channel, faults):
    with faults.gate_closed():
        large = [start(channel, Modulo(LARGE, HELD)) for _ in range(LARGE_CALLS)]
        eventually(lambda: scrape(tight)("jagtree_calls_queued") == LARGE_CALLS - CONCURRENCY)
        eventually(lambda: len(faults.journal) == CONCURRENCY)
        assert outcome(start(channel, Modulo(LARGE, 7))) == "OverloadedError"
        assert outcome(start(channel, Modulo(SMALL, 7))) == "OK"
        assert len(faults.journal) == CONCURRENCY
    assert set(map(outcome, large)) == {"OK"}


def test_expired_and_cancelled_calls_leave_the_queue_and_do_no_work(tight, channel, faults):
    with faults.gate_closed():
        running = [start(channel, Modulo(LARGE, HELD)) for _ in range(CONCURRENCY)]
        eventually(lambda: len(faults.journal) == CONCURRENCY)
        cancelled = start(channel, Modulo(LARGE[1:], HELD))
        eventually(lambda: scrape(tight)("jagtree_calls_queued") == 1)
        assert outcome(start(channel, Modulo(LARGE[2:], HELD), 0.5)) == "DEADLINE_EXCEEDED"
        cancelled.cancel()
        eventually(lambda: scrape(tight)("jagtree_calls_in_flight") == CONCURRENCY)
    assert set(map(outcome, running)) == {"OK"}
    assert faults.journal == [len(LARGE)] * CONCURRENCY


def test_bytes_are_refused_on_a_header_and_before_a_result(tight, channel):
    with announcing(channel, 60 * MIB) as call:
        assert outcome(call) == "TooLargeError"
    assert outcome(start(channel, square(3000))) == "TooLargeError"
    with announcing(channel, 40 * MIB):
        eventually(lambda: scrape(tight)("jagtree_bytes_in_flight") == 40 * MIB)
        with announcing(channel, 20 * MIB) as call:
            assert outcome(call) == "OverloadedError"
        assert outcome(start(channel, square(1500))) == "OverloadedError"
        assert outcome(start(channel, square(500))) == "OK"
    eventually(lambda: outcome(start(channel, square(1500))) == "OK")


def test_a_refusal_in_mid_upload_reaches_both_kinds_of_client(tight, channel):
    ids = np.arange(3_000_000) << 32

    async def call():
        async with AsyncRaggedClient(tight.address, retries=0) as client:
            await client.modulo(ids, 7)

    with announcing(channel, 40 * MIB):
        eventually(lambda: scrape(tight)("jagtree_bytes_in_flight") == 40 * MIB)
        with pytest.raises(OverloadedError, match="no room"):
            RaggedClient(tight.address, retries=0).modulo(ids, 7)
        for _ in range(10):  # it is a race between the refusal and the next piece
            with pytest.raises(OverloadedError, match="no room"):
                asyncio.run(call())


def test_stalled_callers_release_the_semaphore_and_are_cancelled(tight, channel):
    with (
        announcing(channel, 10 * MIB) as silent,
        announcing(channel, 10 * MIB, trickle=True) as slow,
        connect(tight.address, options=[("grpc.http2.bdp_probe", 0)]) as narrow,
    ):
        exchange = OpCalls().for_op(square(1400))
        path = exchange.rpc.path(in_pieces=True)
        unread = narrow.unary_stream(path)(exchange.frames(), 60)
        eventually(lambda: scrape(tight)("jagtree_calls_in_flight") == 3)
        assert outcome(start(channel, Modulo(LARGE, 7))) == "OK"
        assert not silent.done()
        assert (outcome(silent), outcome(slow)) == ("CANCELLED", "CANCELLED")
        eventually(lambda: scrape(tight)("jagtree_calls_in_flight") == 0)
        unread.cancel()


def test_a_unary_reply_holds_its_bytes_until_it_is_read(tight, channel):
    exchange = OpCalls().for_op(square(1400))
    with connect(tight.address, options=[("grpc.http2.bdp_probe", 0)]) as narrow:
        before = scrape(tight)("jagtree_calls_total", status="OK")
        unread = narrow.unary_stream(exchange.rpc.path())(exchange.frames(), 60)
        eventually(lambda: scrape(tight)("jagtree_calls_total", status="OK") > before)
        assert scrape(tight)("jagtree_bytes_in_flight") > 8 * 1400**2
        assert len(next(unread)) > 8 * 1400**2


def test_a_compressed_message_is_never_inflated(channel):
    send = channel.unary_unary(RPCS["Cutoff"].path())
    request = pb.CutoffRequest(payload=bytes(50 * MIB)).SerializeToString()
    assert outcome(send.future(request, 30, compression=grpc.Compression.Gzip)) == "UNIMPLEMENTED"


@pytest.mark.parametrize(
    "x",
    [
        Ragged(np.arange(100_000), [0, 100_000]),
        Ragged(np.arange(0), np.zeros(100_000, np.int64)),
        Ragged.from_lists([["a" * 500_000]]),
    ],
    ids=["values", "offsets", "strings"],
)
@pytest.mark.parametrize("grouped", [False, True], ids=["outputs", "nodes"])
def test_naming_one_input_thousands_of_times_is_refused_before_it_is_copied(tight, x, grouped):
    p, before = Pipeline(), memory(tight, "VmHWM")
    given = p.input("x")
    for n in range(3000):
        p.output(f"copy {n}", p.cutoff(given, 10**6 + n).kept if grouped else given)
    with pytest.raises(TooLargeError):
        RaggedClient(tight.address).run(p, {"x": x})
    assert memory(tight, "VmHWM") - before < 200 * MIB  # the copies would be over 1,400 MiB


def test_offsets_that_travel_once_count_for_each_feature_that_has_them(channel):
    x, request, writer = (
        Ragged(np.arange(0), np.zeros(100_000, np.int64)),
        pb.RunRequest(),
        Writer(),
    )
    request.node.op = "to_dense"
    features = request.node.arguments.add(name="x").value.bundle.others
    writer.entries(features, {f"f{n}": x for n in range(3000)})
    assert writer.payload.size < MIB
    call = channel.unary_unary(RPCS["Run"].path()).future(writer.payload.whole(request), 30)
    assert outcome(call) == "TooLargeError"


def test_the_limit_on_levels_holds_for_what_a_graph_builds(tight):
    p = Pipeline()
    level = p.input("level", dense=True)
    p.output("deep", p.make_ragged(level, [level] * 3))
    with pytest.raises(TooLargeError, match="3 levels; the limit is 2"):
        RaggedClient(tight.address).run(p, {"level": np.arange(2)})


def test_the_limit_on_levels_holds_for_offsets_sent_as_plain_arrays(channel):
    request, writer = pb.RunRequest(), Writer()
    request.node.op = "unpad"
    arguments = {"dense": np.ones((1, 1, 1, 1)), "offsets": [np.arange(2)] * 3}
    writer.entries(request.node.arguments, arguments)
    call = channel.unary_unary(RPCS["Run"].path()).future(writer.payload.whole(request), 30)
    assert call.details() == "offsets has 3 levels; the limit is 2"


@pytest.mark.parametrize(
    ("size", "others", "is_slow", "hand_offs"),
    [
        (MIB, 1, False, 0),
        (100, 0, True, 1),
        (3 * MIB, 0, False, 0),
        (3 * MIB, 1, False, 1),
        (3 * MIB, 0, True, 1),
        (5 * MIB, 0, False, 1),
    ],
)
def test_a_call_hands_off_if_it_is_slow_or_large_and_not_alone(size, others, is_slow, hand_offs):
    admission, calls = Admission(Settings(), CONCURRENCY), []
    caller = SimpleNamespace(active=True)
    *_, permit = [
        Permit(admission, caller, "Run", lambda: calls.append(1)) for _ in range(others + 1)
    ]
    permit.reserve_bytes(size - 1)
    if is_slow:
        permit.expect_slow_work()
    permit.reserve_bytes(1)
    assert len(calls) == hand_offs


def test_the_semaphore_wakes_waiters_by_priority():
    semaphore, order = PrioritySemaphore(1), []

    def work(priority):
        semaphore.acquire(priority, priority)
        order.append(priority)
        semaphore.release(priority)

    semaphore.acquire("first", 9)
    with ThreadPoolExecutor(3) as threads:
        threads.map(work, [3, 1, 2])
        eventually(lambda: semaphore.queued == 3)
        semaphore.release("first")
    assert order == [1, 2, 3]
    assert not semaphore.contended.is_set()


def test_a_burst_of_quick_calls_is_refused_rather_than_left_waiting_inside_grpc(tight, channel):
    tight.process.send_signal(signal.SIGSTOP)  # so that they are all there at once
    try:
        calls = [start(channel, Modulo(SMALL, 7)) for _ in range(50 * CALLS)]
    finally:
        tight.process.send_signal(signal.SIGCONT)
    assert set(map(outcome, calls)) == {"OK", "OverloadedError"}
