"""The checks of a traced graph, as it runs on the CPU. An eager call makes its own on the host."""

from jagtree.core.arrays import Indices, NDArray, require_within
from jagtree.core.errors import error_prefix
from jagtree.core.ragged import Layout


def check_offsets(
    out: Indices, given: NDArray, size: int, min_len: int, max_len: int, rule: str
) -> None:
    with error_prefix(rule):
        layout = Layout.checked(given, None if size < 0 else size, bounds=(min_len, max_len))
    out[:] = layout.levels[0]


def check_indices(out: Indices, given: NDArray, entries: int, rule: str) -> None:
    out[:] = given
    with error_prefix(rule):
        require_within("indices", out, 0, entries - 1)
