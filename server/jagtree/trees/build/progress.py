"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress


@contextmanager
def progress_bar(description: str, steps: int, shown: bool) -> Iterator[Callable[[], None]]:
    """Yields the function that counts one step."""
    if not shown:
        yield lambda: None
        return
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(description, total=steps)
        yield lambda: progress.advance(task)
