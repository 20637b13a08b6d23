"""Atomic file writes, which survive a power cut: write a draft, fsync it, rename it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DRAFT_PREFIX = ".tmp"
"""Starts the name of a file being written. safetensors names its own drafts the same way."""


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which is then renamed to `path`."""
    draft = path.with_name(f"{DRAFT_PREFIX}-{secrets.token_hex(8)}")
    draft.touch(exist_ok=False)
    try:
        mode = draft.stat().st_mode  # what the umask allows; safetensors saves for its owner only
        yield draft
        draft.chmod(mode)
        sync(draft)
        draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_line(path: Path, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_text(text + "\n", "ascii")
