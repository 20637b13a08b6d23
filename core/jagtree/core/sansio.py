"""Sans-IO generators: work of several calls, written once for blocking and asyncio callers.

The generator yields what each call returned, a result or an awaitable, and is sent the result.
"""

from collections.abc import Generator
from inspect import isawaitable
from typing import Any, TypeAlias, TypeVar

R = TypeVar("R")
SansIO: TypeAlias = Generator[Any, Any, R]


def run_sync(routine: SansIO[R]) -> R:
    result = None
    try:
        while True:
            result = routine.send(result)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def run_async(routine: SansIO[R]) -> R:
    result = None
    try:
        while True:
            returned = routine.send(result)
            result = await returned if isawaitable(returned) else returned
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
