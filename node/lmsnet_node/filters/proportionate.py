"""Improved proportionate NLMS for sparse systems (Benesty and Gay)."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, inner, scale
from lmsnet_node.errors import require, require_positive
from lmsnet_node.filters.algebra import add_scaled, total
from lmsnet_node.filters.base import TapFilter
from lmsnet_node.filters.partial import Selector


class IPNLMS(TapFilter):
    """g_j = (1 - alpha) / 2 + (1 + alpha) M |w_j| / (2 sum |w|);  w_j += mu g_j x_j e / (eps + sum g |u|^2).

    alpha = -1 is NLMS.
    """

    kept = ()

    def __init__(
        self, mu: float = 0.5, alpha: float = -0.5, eps: float = 0.01, partial: Selector | None = None
    ) -> None:
        super().__init__(partial)
        require(0 < mu < 2, f"mu is {mu}; ipnlms needs 0 < mu < 2, try 0.5")
        require(-1 <= alpha < 1, f"alpha is {alpha}; it must be from -1 to below 1")
        require_positive("eps", eps)
        self.mu, self.alpha, self.eps = mu, alpha, eps

    def update(self, w: Array, u: Array, x: Array, e: Any) -> Array:
        sizes = np.abs(w)
        g = (1 - self.alpha) / 2 + scale(sizes, (1 + self.alpha) * w.shape[-1] / (2 * total(sizes) + 1e-12))
        return add_scaled(w, self.mu * e / (self.eps + inner(u, g * u)), g * x)

    def cost(self, taps: int, updated: int) -> float:
        return 4 * taps + updated + 3
