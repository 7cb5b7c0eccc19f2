"""Zero-attracting LMS for sparse systems, and its reweighted form (Chen, Gu and Hero)."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.errors import require_range
from lmsnet_node.filters.algebra import TINY, add_scaled
from lmsnet_node.filters.lms import LMS
from lmsnet_node.filters.partial import Selector


class ZeroAttracting(LMS):
    """w += mu (x e - attraction sign(w) / (1 + reweight |w|)), tap by tap."""

    kept = ()

    def __init__(
        self, mu: float = 0.01, attraction: float = 0.01, reweight: float = 0.0, partial: Selector | None = None
    ) -> None:
        super().__init__(mu, partial)
        require_range("attraction", attraction, 0)
        require_range("reweight", reweight, 0)
        self.attraction, self.reweight = attraction, reweight

    def update(self, w: Array, u: Array, x: Array, e: Any) -> Array:
        inverse = np.abs(w) + TINY  # of what w is multiplied by to give the pull
        if self.reweight:
            inverse = inverse * (1 + self.reweight * inverse)
        return add_scaled(w - self.mu * self.attraction * w / inverse, self.mu * e, x)

    def cost(self, taps: int, updated: int) -> float:
        return super().cost(taps, updated) + 2 * taps * bool(self.reweight)
