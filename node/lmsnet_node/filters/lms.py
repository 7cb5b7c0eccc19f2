"""The LMS family: a step along the error times the input."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, inner, larger
from lmsnet_node.errors import require, require_positive
from lmsnet_node.filters.algebra import add_scaled
from lmsnet_node.filters.base import TapFilter
from lmsnet_node.filters.partial import Selector

BLOCK = 32
_STRICTLY_LOWER = np.tri(BLOCK, k=-1)


class LMS(TapFilter):
    """w += mu x e."""

    kept = ()

    def __init__(self, mu: float = 0.01, partial: Selector | None = None) -> None:
        super().__init__(partial)
        require_positive("mu", mu)
        self.mu = mu

    def step(self, u: Array) -> Any:
        return self.mu

    def update(self, w: Array, u: Array, x: Array, e: Any) -> Array:
        return add_scaled(w, self.step(u) * e, x)

    def adapt_many(self, w: Array, u: Array, d: Array) -> tuple[Array, Array]:
        """A block's errors solve (I + tril(U U^H, -1) diag(step)) e = d - U w, exactly."""
        if type(self) not in (LMS, NLMS) or not self.takes_blocks(u):  # a subclass has a step of its own
            return super().adapt_many(w, u, d)
        errors = np.empty(len(d), w.dtype)
        for start in range(0, len(d), BLOCK):
            rows = slice(start, start + BLOCK)
            block = np.ascontiguousarray(u[rows])
            size = len(block)
            gains = block.conj().T * self.step(block)
            system = block.dot(gains)
            system *= _STRICTLY_LOWER[:size, :size]
            system.flat[:: size + 1] = 1
            errors[rows] = e = np.linalg.solve(system, d[rows] - block.dot(w))
            w = w + gains.dot(e)
        return w, errors

    def cost(self, taps: int, updated: int) -> float:
        return taps + updated + 1


class NLMS(LMS):
    """w += mu x e / (eps + |u|^2), for 0 < mu < 2. eps suits an input power near 1."""

    kept = ()

    def __init__(self, mu: float = 0.5, eps: float = 0.01, partial: Selector | None = None) -> None:
        require(0 < mu < 2, f"mu is {mu}; nlms needs 0 < mu < 2, try 0.5")
        require_positive("eps", eps)
        super().__init__(mu, partial)
        self.eps = eps

    def step(self, u: Array) -> Any:
        return self.mu / (self.eps + inner(u, u))

    def cost(self, taps: int, updated: int) -> float:
        return 2 * taps + updated + 2


class Huber(LMS):
    """LMS on the error clipped to `threshold`, which should be about three noise deviations."""

    kept = ()

    def __init__(self, mu: float = 0.01, threshold: float = 0.3, partial: Selector | None = None) -> None:
        super().__init__(mu, partial)
        require_positive("threshold", threshold)
        self.threshold = threshold

    def update(self, w: Array, u: Array, x: Array, e: Any) -> Array:
        return add_scaled(w, self.mu * e * self.threshold / larger(abs(e), self.threshold), x)
