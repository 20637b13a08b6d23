"""Outside data, which lives beside the checkout and is never committed."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"


def shared_data(relative):
    """The path of an outside file or folder. Skips the test when it is absent."""
    path = DATA / relative
    if not path.exists():
        pytest.skip(f"needs {relative} in ../shared/data, which is not part of the repository")
    return path
