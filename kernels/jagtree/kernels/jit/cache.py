"""Numba's disk cache, keyed on every source file that a kernel can depend on.

Numba itself only watches the file that defines a kernel. The helpers and constants that it compiles
in come from other files, so after an upgrade it would go on running the old ones.
"""

import functools
import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher

_SHARED_PACKAGES = ("jagtree.core", "jagtree.kernels")


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        own_package = ".".join(function.__module__.split(".")[:2])
        self._digests = tuple(map(_digest, sorted({*_SHARED_PACKAGES, own_package})))

    def _index_key(self, signature: object, codegen: object) -> tuple[object, ...]:
        return *super()._index_key(signature, codegen), self._digests

    def load_overload(self, signature: object, context: object) -> object:
        with suppress(OSError):  # as when another user wrote it
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError):  # as when the disk is full
            super().save_overload(signature, compiled)


def enable_cache(dispatcher: Dispatcher) -> None:
    """With no folder to write to, the kernel is compiled anew in each process."""
    with suppress(RuntimeError):  # Numba's "no locator available"
        dispatcher._cache = _Cache(dispatcher.py_func)


@functools.cache
def _digest(package: str) -> str:
    digest = hashlib.sha256()
    for folder in sys.modules[package].__path__:
        for source in sorted(Path(folder).rglob("*.py")):
            digest.update(hashlib.sha256(source.read_bytes()).digest())
    return digest.hexdigest()
