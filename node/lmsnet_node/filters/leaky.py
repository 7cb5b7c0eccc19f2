"""Leaky LMS (Gitlin, Meadors and Weinstein)."""

from typing import Any

from lmsnet_node.arrays import Array
from lmsnet_node.errors import require_range
from lmsnet_node.filters.algebra import combined
from lmsnet_node.filters.lms import LMS
from lmsnet_node.filters.partial import Selector


class Leaky(LMS):
    """w += mu (x e - leak w). It is biased: it aims at (R + leak I)^-1 R w0."""

    kept = ()

    def __init__(self, mu: float = 0.01, leak: float = 0.01, partial: Selector | None = None) -> None:
        super().__init__(mu, partial)
        require_range("leak", leak, 0, 1 / mu)
        self.leak = leak

    def update(self, w: Array, u: Array, x: Array, e: Any) -> Array:
        return combined(w, 1 - self.mu * self.leak, self.mu * e, x)

    def cost(self, taps: int, updated: int) -> float:
        return super().cost(taps, updated) + taps
