"""The gate for neighbours' sums of products. Slow drift in them is left to the blend."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.filters.moment_rls import COUNT
from lmsnet_node.guard.bars import HUGE, LinkGate

HUGE_RATIO = 1e4
BARRED_MESSAGES = 32


class MomentGate(LinkGate):
    """Bars a neighbour whose count of rows is impossible, or whose largest sum per row is huge beside this node's."""

    def __init__(self, shape: Shape, forgetting: float) -> None:
        super().__init__(shape)
        self._remembered_rows = 1 / (1 - forgetting) if forgetting < 1 else np.inf

    def is_huge(self, own: Array, theirs: Array) -> Array:
        n, their_n = own[..., COUNT].real, theirs[..., COUNT].real
        most_rows = np.minimum(HUGE_RATIO * (n + 1), 10 * (n + self._remembered_rows))
        is_modest = abs(theirs).max(axis=-1) * n <= HUGE_RATIO * abs(own).max(axis=-1) * their_n
        return ~(is_modest & (their_n >= 0) & (their_n <= most_rows))

    def judge(self, theirs: Array, is_huge: Array, overshoots: Any, heard: Any) -> None:
        bars = self.bars
        if bars.any or np.count_nonzero(is_huge):
            bars.standing = np.where(heard & is_huge, BARRED_MESSAGES, np.maximum(bars.standing - heard, 0))
            bars.update(bars.standing > 0, {HUGE: is_huge})
