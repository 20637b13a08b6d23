"""Which thread runs what, with a queue standing in for gRPC's."""

import threading
from functools import partial
from queue import Empty, SimpleQueue
from types import SimpleNamespace

import pytest

from jagtree.core.limits import MIB
from jagtree.server.settings import Settings
from jagtree.server.transport.admission import Admission
from jagtree.server.transport.leader_follower import LeaderFollowerPool
from jagtree.server.transport.router import ConcurrencyLimit, Route, Router


@pytest.fixture(params=["hand_off", "watchdog"])
def hands_off(request, monkeypatch):
    """Whether long jobs call `hand_off`. If so the watchdog is off, or it would hide a failure."""
    if request.param == "hand_off":
        monkeypatch.setattr(LeaderFollowerPool, "_watchdog", lambda _: None)
    return request.param == "hand_off"


@pytest.fixture
def submit():
    """Makes an event whose handler asks for some jobs. Each is given the pool."""
    events = SimpleQueue()

    def poll(wait):
        try:
            jobs = events.get(wait)
        except Empty:
            return False
        for job in jobs:
            pool.submit(partial(job, pool))
        return True

    pool = LeaderFollowerPool(poll)
    pool.start()
    return lambda *jobs: events.put(jobs)


def test_every_job_runs_once_even_after_one_that_fails(submit, caplog):
    done = SimpleQueue()
    submit(lambda _: 1 / 0)
    for number in range(100):
        submit(lambda _, number=number: done.put(number))
    assert sorted(done.get(timeout=30) for _ in range(100)) == list(range(100))
    assert "ZeroDivisionError" in caplog.text


def test_a_long_job_keeps_its_thread_and_another_leads(hands_off, submit):
    release, ran_on = threading.Event(), SimpleQueue()

    def long_job(pool):
        if hands_off:
            pool.hand_off()
        ran_on.put(threading.get_ident())
        release.wait(60)

    for _ in range(3):
        submit(long_job)
    try:
        assert len({ran_on.get(timeout=30) for _ in range(3)}) == 3
    finally:
        release.set()
    submit(lambda _: ran_on.put("after"))
    assert ran_on.get(timeout=30) == "after"


def test_the_replies_of_waiting_jobs_leave_together(submit, monkeypatch):
    monkeypatch.setattr("jagtree.server.transport.leader_follower._ROUND_SECONDS", 60)
    happened = SimpleQueue()

    def job(name, _):
        happened.put(f"ran {name}")
        return partial(happened.put, f"sent {name}")

    submit(partial(job, "a"), partial(job, "b"))
    assert [happened.get(timeout=30) for _ in range(4)] == ["ran a", "ran b", "sent a", "sent b"]


def test_a_reply_does_not_wait_for_a_long_job_in_its_round(hands_off, submit, monkeypatch):
    monkeypatch.setattr("jagtree.server.transport.leader_follower._ROUND_SECONDS", 60)
    release, sent = threading.Event(), SimpleQueue()

    def long_job(pool):
        if hands_off:
            pool.hand_off()
        release.wait(60)
        return partial(sent.put, "long")

    submit(lambda _: partial(sent.put, "short"), long_job)
    try:
        assert sent.get(timeout=30) == "short"
    finally:
        release.set()
    assert sent.get(timeout=30) == "long"


def test_a_small_call_is_answered_while_a_large_one_works(monkeypatch):
    """Without the watchdog, only the large call's permit can free the polling thread."""
    events, replies, release = SimpleQueue(), SimpleQueue(), threading.Event()

    def poll(wait):
        try:
            event = events.get(wait)
        except Empty:
            return False
        event()
        return True

    def listener(options, accept):
        return SimpleNamespace(poll=poll, accept=accept)

    def handler(permit, frame):
        if frame == b"large":
            permit.reserve_bytes(5 * MIB)
            call(b"small")
            release.wait(60)
        return frame

    def call(frame):
        caller = SimpleNamespace(active=True, is_sending=False, flush=lambda: True)
        caller.receive, caller.finish = lambda callback: callback(frame), replies.put
        events.put(partial(router.listener.accept, b"/echo", (), caller))

    monkeypatch.setattr(LeaderFollowerPool, "_watchdog", lambda _: None)
    monkeypatch.setattr("jagtree.server.transport.router.Listener", listener)
    router = Router((), None, Admission(Settings(), 2))
    router.add("/echo", Route("echo", ConcurrencyLimit(2), handler))
    router.pool.start()
    call(b"large")
    try:
        assert replies.get(timeout=30) == b"small"
    finally:
        release.set()
    assert replies.get(timeout=30) == b"large"
