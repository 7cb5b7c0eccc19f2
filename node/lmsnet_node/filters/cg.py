"""Xie and Bose's online conjugate gradient filter."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from lmsnet_node.arrays import Array, Shape, inner, matvec, outer, scale
from lmsnet_node.errors import require, require_positive
from lmsnet_node.filters.base import TapFilter, require_forgetting
from lmsnet_node.filters.matrix import MatrixFilter
from lmsnet_node.filters.partial import Selector

if TYPE_CHECKING:
    from lmsnet_node.settings import Method

TINY, ETA = 1e-200, 0.6


class CG(TapFilter, MatrixFilter):
    """One Polak-Ribiere step per sample on the running normal equations R w = b, with residual g.

    When a protocol moves w, g and p are left alone: correcting them would pull the node back to its
    private solution, which costs 3 to 6 dB under diffusion.
    """

    def __init__(
        self, forgetting: float = 0.99, eta: float = ETA, delta: float = 0.01, partial: Selector | None = None
    ) -> None:
        super().__init__(partial)
        require_forgetting(forgetting)
        require_positive("eta", eta)
        require_positive("delta", delta)
        self.forgetting, self.eta, self.delta = forgetting, eta, delta

    @classmethod
    def check(cls, method: "Method", taps: int) -> None:
        super().check(method, taps)
        eta, forgetting = cast(float, method.eta or ETA), cast(float, method.forgetting)
        require(
            forgetting - 0.5 <= eta <= forgetting,
            f"eta is {eta}; cg needs it between forgetting - 0.5 and forgetting ({forgetting})",
        )

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        w = super().start(shape, taps, dtype)
        self.R, self.g, self.p = outer(w), w, w
        return w

    def update(self, w: Array, u: Array, x: Array, e: Any) -> Array:
        g, p = self.g, self.p
        self.R = self.forgetting * self.R + outer(x)
        z = matvec(self.R, p) + self.delta * p  # delta bounds the step when R has faded away
        alpha = self.eta * _ratio(inner(p, g), inner(p, z))
        self.g = self.forgetting * g - scale(z, alpha) + scale(x, e)
        self.p = self.g + scale(p, _ratio(inner(self.g - g, self.g), inner(g, g)))
        return w + scale(p, alpha)

    def cost(self, taps: int, updated: int) -> float:
        return 2 * taps**2 + updated**2 + 9 * taps + updated + 3


def _ratio(numerator: Any, denominator: Any) -> Any:
    """0 where the denominator vanishes, as it does on the first sample."""
    return numerator / np.where(denominator > TINY, denominator, np.inf)
