"""The eviction policy for versions that are no longer current."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic

from jagtree.core.limits import BUSY_SECONDS
from jagtree.core.tree import Tree
from jagtree.server.catalog.shared_trees import Key

PRUNED_SECONDS = 24 * 3600
"""A pruned version stays this long after its last call, as its job may only have paused."""


@dataclass(eq=False)
class ResidentTree:
    tree: Tree
    size: int
    last_call: float = -math.inf
    is_stored: bool = True
    is_pruned: bool = False
    """One that is neither may come back, as when the store is being restored."""

    @classmethod
    def of(cls, tree: Tree) -> "ResidentTree":
        return cls(tree, sum(section.nbytes for section in tree.sections().values()))

    @property
    def is_busy(self) -> bool:
        return monotonic() - self.last_call < BUSY_SECONDS

    @property
    def is_abandoned(self) -> bool:
        return self.is_pruned and monotonic() - self.last_call > PRUNED_SECONDS

    def is_irreplaceable(self, budget: int) -> bool:
        """Whether it could not be loaded again."""
        return not self.is_stored or self.size > budget

    def is_needed(self, budget: int) -> bool:
        """Whether dropping it would end a running job."""
        return self.is_busy and self.is_irreplaceable(budget)


def within_budget(older: Mapping[Key, ResidentTree], budget: int) -> dict[Key, ResidentTree]:
    """Keeps every needed version, even over budget, and then the most valuable that fit."""

    def value(key: Key) -> tuple[bool, bool, float]:
        return older[key].is_busy, older[key].is_irreplaceable(budget), older[key].last_call

    kept, size = {}, 0
    for key in sorted(older, key=value, reverse=True):
        each = older[key]
        if each.is_needed(budget) or (size + each.size <= budget and not each.is_abandoned):
            kept[key], size = each, size + each.size
    return kept
