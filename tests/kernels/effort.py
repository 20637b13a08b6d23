"""How much a test tries: Triton's interpreter is about a thousand times slower than Numba."""

import os

from hypothesis import settings

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def scaled(plain, interpreted):
    """A count or size for this run."""
    return interpreted if INTERPRETED else plain


def examples(plain, interpreted):
    """A decorator that sets a Hypothesis test's number of examples for this run."""
    return settings(max_examples=scaled(plain, interpreted))
