"""Which thread runs what, with a queue standing in for gRPC's."""

import threading
from functools import partial
from queue import Empty, SimpleQueue

import pytest

from jagtree.server.transport.leader_follower import LeaderFollowerPool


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


@pytest.mark.parametrize("says_so", [True, False])
def test_a_long_job_keeps_its_thread_and_another_leads(submit, says_so):
    release, ran_on = threading.Event(), SimpleQueue()

    def long_job(pool):
        if says_so:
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


@pytest.mark.parametrize("says_so", [True, False])
def test_a_reply_does_not_wait_for_a_long_job_in_its_round(submit, monkeypatch, says_so):
    monkeypatch.setattr("jagtree.server.transport.leader_follower._ROUND_SECONDS", 60)
    release, sent = threading.Event(), SimpleQueue()

    def long_job(pool):
        if says_so:
            pool.hand_off()
        release.wait(60)
        return partial(sent.put, "long")

    submit(lambda _: partial(sent.put, "short"), long_job)
    try:
        assert sent.get(timeout=30) == "short"
    finally:
        release.set()
    assert sent.get(timeout=30) == "long"
