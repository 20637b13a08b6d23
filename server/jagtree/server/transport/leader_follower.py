"""The server's threads. One of them leads: it polls for events, and runs short jobs itself.

Waking another thread costs about as much as a small call does. So a job starts on the leader, and
only if it turns out to be long does it keep that thread and another become the leader.

Jobs that are already waiting run in one round, and their replies leave together at its end: that
takes fewer writes and wakes the callers less often. A round never waits for a job to come.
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
_EVENTS_BETWEEN_ROUNDS = 256  # enough to see an overload, yet a flood cannot keep jobs from running
_ROUNDS_BETWEEN_LOOKS = 8
_TICKS_PER_WAKING = 200


class LeaderFollowerPool:
    def __init__(self, poll: Callable[[bool], bool]) -> None:
        """`poll(wait)` handles one event, and says whether there was one."""
        self._poll = poll
        self._idle: list[SimpleQueue[Job]] = []
        self._jobs: deque[Job] = deque()
        self._replies: deque[Job] = deque()
        self._baton: list[tuple[int, int]] = []
        """The leader's thread and job number, while it is in a job. Who removes it, leads next."""
        self._numbers = itertools.count()
        self._has_work = threading.Event()

    def start(self) -> None:
        self.apart(self._lead)
        threading.Thread(target=self._watch, name="jagtree-standby", daemon=True).start()

    def soon(self, job: Job) -> None:
        """For event handlers: the leader runs the job in its turn."""
        self._jobs.append(job)

    def apart(self, job: Job) -> bool:
        """Runs a job that waits for events. False if the system has no thread for it."""
        try:
            inbox = self._idle.pop()  # the last to finish is still warm
        except IndexError:
            inbox = SimpleQueue()
            try:
                threading.Thread(target=self._work, args=(inbox,), daemon=True).start()
            except RuntimeError:
                return False
        inbox.put(job)
        return True

    def hand_off(self) -> None:
        """For a job that has found out that it is long."""
        for held in self._baton[:]:
            if held[0] == threading.get_ident():
                self.apart(partial(self._take_over, held))

    def _lead(self) -> None:
        for number in itertools.count():
            is_busy = len(self._replies) + len(self._jobs) > 1
            while self._replies:
                _run(self._replies.popleft())
            try:
                while not self._jobs:
                    self._poll(True)
                if is_busy or number % _ROUNDS_BETWEEN_LOOKS == 0:
                    self._catch_up()
            except Exception:
                log.exception("an event was dropped")
            end = time.perf_counter() + _ROUND_SECONDS
            while self._jobs and time.perf_counter() < end:
                if not self._run_next():
                    return

    def _run_next(self) -> bool:
        """False if another thread has become the leader meanwhile."""
        job, held = self._jobs.popleft(), (threading.get_ident(), next(self._numbers))
        self._baton.append(held)
        if not self._has_work.is_set():
            self._has_work.set()
        reply = _run(job)
        try:
            self._baton.remove(held)
        except ValueError:
            if reply:
                _run(reply)
            return False
        if reply:
            self._replies.append(reply)
        return True

    def _catch_up(self) -> None:
        """Takes in the calls that wait inside gRPC, where no limit of ours would see them."""
        for _ in range(_EVENTS_BETWEEN_ROUNDS):
            if not self._poll(False):
                return

    def _take_over(self, held: tuple[int, int]) -> None:
        try:
            self._baton.remove(held)
        except ValueError:  # the job has ended meanwhile
            return
        self._lead()

    def _watch(self) -> None:
        """Replaces a leader whose job is long without knowing it, such as one that loads a tree."""
        while self._has_work.wait():
            for _ in range(_TICKS_PER_WAKING):
                before = self._baton[:]
                time.sleep(_LONG_JOB_SECONDS)
                if before and before == self._baton:
                    self.apart(partial(self._take_over, *before))
            self._has_work.clear()
            if self._baton:
                self._has_work.set()

    def _work(self, inbox: SimpleQueue[Job]) -> None:
        while True:
            _run(inbox.get())
            self._idle.append(inbox)


def _run(job: Job) -> Job | None:
    try:
        return job()
    except Exception:  # handlers answer for their own faults, so this is one of ours
        log.exception("a call was dropped")
        return None
