"""How much a test tries: Triton's interpreter and the emulated GPU are far slower than Numba."""

import os

from hypothesis import settings

from tests import emulator

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
SLOW = INTERPRETED or emulator.REQUESTED


def scaled(plain, interpreted):
    """A count or size for this run."""
    return interpreted if SLOW else plain


def examples(plain, interpreted):
    """A decorator that sets a Hypothesis test's number of examples for this run."""
    return settings(max_examples=scaled(plain, interpreted * (1 if INTERPRETED else 3)))
