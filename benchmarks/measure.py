"""Timing one thing beside its peers."""

import statistics
import time
from dataclasses import dataclass

import numpy as np

ROUNDS = 4
SECONDS_PER_ROUND = 0.15
_SETTLE_SECONDS = 0.02  # for the last contender's worker threads to stop spinning


@dataclass
class Row:
    """One line of the report. `ours` and `theirs` are in `unit`."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    at_least: float | None = None
    """The target, as how many times faster than the peer,"""
    at_most: float | None = None
    """or as how many times the peer's cost."""
    spread: float | None = None
    """Half the range between our quartiles, as a share of our median."""
    unit: str = "s"

    @property
    def ratio(self):
        if self.theirs is None:
            return None
        is_share = self.at_most or self.unit != "s"
        return self.ours / self.theirs if is_share else self.theirs / self.ours

    @property
    def margin(self):
        """1 or more if the target is met; None if there is none."""
        if self.at_most:
            return self.at_most / self.ratio
        return self.ratio / self.at_least if self.at_least else None


@dataclass
class Fresh:
    """A call whose argument is made anew each time, outside the timing."""

    call: object
    make: object


def seconds(contender):
    arguments = (contender.make(),) if isinstance(contender, Fresh) else ()
    call = contender.call if isinstance(contender, Fresh) else contender
    start = time.perf_counter()
    call(*arguments)  # freeing the result is timed too
    return time.perf_counter() - start


def times(contenders, seconds_per_round=SECONDS_PER_ROUND, rounds=ROUNDS):
    """Each one's call times. They take turns, so that a noisy spell hits them all."""
    taken = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            time.sleep(_SETTLE_SECONDS)
            seconds(contender)
            end = time.perf_counter() + seconds_per_round
            while True:
                taken[name].append(seconds(contender))
                if time.perf_counter() > end:
                    break
    return taken


def summary(work, taken, **fields):
    low, median, high = np.percentile(taken, [25, 50, 75]).tolist()
    return Row(work, median, spread=(high - low) / 2 / median, **fields)


def compare(work, ours, peers, **target):
    """A row against the fastest of `peers`."""
    taken = times({None: ours} | peers)
    medians = {name: statistics.median(taken[name]) for name in peers}
    fastest = min(medians, key=medians.get)
    return summary(work, taken[None], peer=fastest, theirs=medians[fastest], **target)


def require_same(ours, *others, tolerance=0):
    """No ratio is reported for two sides that computed different things."""
    ours = _as_numpy(ours)
    for other in map(_as_numpy, others):
        assert ours.shape == other.shape, (ours.shape, other.shape)
        if tolerance:
            assert np.abs(ours - other).max() <= tolerance * np.abs(other).max()
        else:
            assert np.array_equal(ours, other)


def _as_numpy(array):
    return np.asarray(array.detach() if hasattr(array, "detach") else array)
