"""The gate for neighbours' sums of products. Slow drift in them is left to the blend."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.filters.moment_rls import COUNT
from lmsnet_node.guard.bars import HUGE, LinkGate
from lmsnet_node.sources.samples import Samples

HUGE_RATIO = 1e4
BARRED_MESSAGES = 32


class MomentGate(LinkGate):
    """Bars a neighbour whose count of rows is impossible, or whose largest sum per row is huge beside this node's.

    A load that is off has tiny sums, though its neighbours may be on. So the node's largest sums ever count too.
    """

    saved = optional = ("peak",)

    def __init__(self, shape: Shape, forgetting: float, keeps_peak: bool) -> None:
        super().__init__(shape)
        self.peak: Any = np.zeros(shape)  # of the largest sum per row
        self._keeps_peak = keeps_peak
        self._remembered_rows = 1 / (1 - forgetting) if forgetting < 1 else np.inf

    def see(self, samples: Samples, state: Array) -> Array:
        if self._keeps_peak:
            self.peak = np.maximum(self.peak, abs(state).max(axis=-1) / np.maximum(state[..., COUNT].real, 1))
        return state

    def is_huge(self, own: Array, theirs: Array) -> Array:
        n, their_n = own[..., COUNT].real, theirs[..., COUNT].real
        most_rows = np.minimum(HUGE_RATIO * (n + 1), 10 * (n + self._remembered_rows))
        largest = np.maximum(abs(own).max(axis=-1), self.peak * n)
        is_modest = abs(theirs).max(axis=-1) * n <= HUGE_RATIO * largest * their_n
        return ~(is_modest & (their_n >= 0) & (their_n <= most_rows))

    def judge(self, theirs: Array, is_huge: Array, overshoots: Any, heard: Any) -> None:
        bars = self.bars
        if bars.any or np.count_nonzero(is_huge):
            bars.standing = np.where(heard & is_huge, BARRED_MESSAGES, np.maximum(bars.standing - heard, 0))
            bars.update(bars.standing > 0, {HUGE: is_huge})
