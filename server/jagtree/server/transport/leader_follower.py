"""The server's thread pool, in the leader/followers pattern.

The leader polls for events and runs jobs itself, since waking another thread costs about as much as
a small call. A job that turns out to be long keeps its thread, and a follower becomes the leader.

Jobs that are already queued run in one round, and their replies are sent together at its end, which
takes fewer writes and wakes clients less often. A round never waits for more jobs.
"""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

log = logging.getLogger(__name__)

Job = Callable[[], "Job | None"]
"""It may return a job that sends its reply."""

_LONG_JOB_SECONDS = 0.005
_ROUND_SECONDS = 0.001
_BACKLOG_EVENTS = 256  # enough to detect an overload, yet a flood of events cannot starve the jobs
_ROUNDS_PER_BACKLOG_POLL = 8
_WATCHDOG_CHECKS = 200  # then it sleeps until the next job, so that an idle server uses no CPU


class LeaderFollowerPool:
    def __init__(self, poll: Callable[[bool], bool]) -> None:
        """`poll(wait)` handles one event, and says whether there was one."""
        self._poll = poll
        self._idle: list[SimpleQueue[Job]] = []
        self._jobs: deque[Job] = deque()
        self._replies: deque[Job] = deque()
        self._leader: list[tuple[int, int]] = []
        """The leader's thread id and job number while it runs a job, and otherwise empty.

        The thread that removes the entry is the next leader. `list.remove` is atomic, so one wins.
        """
        self._numbers = itertools.count()
        self._has_work = threading.Event()

    def start(self) -> None:
        self.spawn(self._lead)
        threading.Thread(target=self._watchdog, name="jagtree-watchdog", daemon=True).start()

    def submit(self, job: Job) -> None:
        """Queues a job for the leader. Only event handlers, which run on the leader, call this."""
        self._jobs.append(job)

    def spawn(self, job: Job) -> bool:
        """Runs a blocking job on a follower. Returns False if no thread can be started."""
        try:
            inbox = self._idle.pop()  # last in, first out: its CPU cache is still warm
        except IndexError:
            inbox = SimpleQueue()
            try:
                threading.Thread(target=self._follow, args=(inbox,), daemon=True).start()
            except RuntimeError:
                return False
        inbox.put(job)
        return True

    def hand_off(self) -> None:
        """Makes a follower the leader, if this thread is. A job calls it before long work."""
        if (entry := self._running()) and entry[0] == threading.get_ident():
            self.spawn(partial(self._take_over, entry))

    def _running(self) -> tuple[int, int] | None:
        # Not a slice: CPython 3.11 can crash if another thread empties a list as it is copied.
        return next(iter(self._leader), None)

    def _lead(self) -> None:
        for number in itertools.count():
            is_busy = len(self._replies) + len(self._jobs) > 1
            while self._replies:
                _run(self._replies.popleft())
            try:
                while not self._jobs:
                    self._poll(True)
                if is_busy or number % _ROUNDS_PER_BACKLOG_POLL == 0:
                    self._poll_backlog()
            except Exception:
                log.exception("an event was dropped")
            end = time.perf_counter() + _ROUND_SECONDS
            while self._jobs and time.perf_counter() < end:
                if not self._run_next():
                    return

    def _run_next(self) -> bool:
        """Returns False if another thread has become the leader meanwhile."""
        job, entry = self._jobs.popleft(), (threading.get_ident(), next(self._numbers))
        self._leader.append(entry)
        if not self._has_work.is_set():
            self._has_work.set()
        reply = _run(job)
        try:
            self._leader.remove(entry)
        except ValueError:
            if reply:
                _run(reply)
            return False
        if reply:
            self._replies.append(reply)
        return True

    def _poll_backlog(self) -> None:
        """Accepts the calls queued inside gRPC, where admission control cannot see them."""
        for _ in range(_BACKLOG_EVENTS):
            if not self._poll(False):
                return

    def _take_over(self, entry: tuple[int, int]) -> None:
        try:
            self._leader.remove(entry)
        except ValueError:  # the job has ended, or another follower took over first
            return
        self._lead()

    def _watchdog(self) -> None:
        """Replaces a leader whose job runs long without a `hand_off`, such as a tree load."""
        while self._has_work.wait():
            for _ in range(_WATCHDOG_CHECKS):
                before = self._running()
                time.sleep(_LONG_JOB_SECONDS)
                if before and before == self._running():
                    self.spawn(partial(self._take_over, before))
            self._has_work.clear()
            if self._leader:
                self._has_work.set()

    def _follow(self, inbox: SimpleQueue[Job]) -> None:
        while True:
            _run(inbox.get())
            self._idle.append(inbox)


def _run(job: Job) -> Job | None:
    try:
        return job()
    except Exception:  # handlers catch their own errors, so this is a bug in the transport
        log.exception("a call was dropped")
        return None
