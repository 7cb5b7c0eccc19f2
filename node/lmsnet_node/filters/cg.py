"""Xie and Bose's online conjugate gradient filter."""

from typing import Any

from lmsnet_node.arrays import Array, Shape, inner, larger
from lmsnet_node.errors import require, require_positive
from lmsnet_node.filters.algebra import add_scaled, combined, matvec, rank_one, zero_matrices
from lmsnet_node.filters.base import FilterChoice, TapFilter, require_forgetting
from lmsnet_node.filters.matrix import MatrixFilter
from lmsnet_node.filters.partial import Selector

TINY, ETA = 1e-200, 0.6


class CG(TapFilter, MatrixFilter):
    """One Polak-Ribiere step per sample on the running normal equations R w = b, with residual g.

    When a protocol moves w, g and p are left alone: correcting them would pull the node back to its
    private solution, which costs 3 to 6 dB under diffusion.
    """

    kept = ("R", "g", "p")
    saved = (*TapFilter.saved, *kept)

    def __init__(
        self, forgetting: float = 0.99, eta: float = ETA, delta: float = 0.01, partial: Selector | None = None
    ) -> None:
        super().__init__(partial)
        require_forgetting(forgetting)
        require_positive("eta", eta)
        require_positive("delta", delta)
        self.forgetting, self.eta, self.delta = forgetting, eta, delta

    @classmethod
    def check(cls, choice: FilterChoice) -> None:
        super().check(choice)
        eta = choice.eta or ETA
        forgetting = choice.forgetting
        require(
            forgetting - 0.5 <= eta <= forgetting,
            f"eta is {eta}; cg needs it between forgetting - 0.5 and forgetting ({forgetting})",
        )

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        self.R: Array = zero_matrices(shape, taps, dtype)
        self.g, self.p = super().start(shape, taps, dtype), super().start(shape, taps, dtype)
        return super().start(shape, taps, dtype)

    def update(self, w: Array, u: Array, x: Array, e: Any) -> Array:
        g, p = self.g, self.p
        self.R = rank_one(self.R, self.forgetting, 1.0, x)
        z = add_scaled(matvec(self.R, p), self.delta, p)  # delta bounds the step when R has faded away
        alpha, size = self.eta * self._ratio(inner(p, g), inner(p, z)), inner(g, g)
        residual = add_scaled(combined(z, -alpha, self.forgetting, g), e, x)
        beta = self._ratio(inner(combined(g, -1.0, 1.0, residual), residual), size)
        w = add_scaled(w, alpha, p)
        self.g, self.p = residual, combined(p, beta, 1.0, residual)
        return w

    def _ratio(self, numerator: Any, denominator: Any) -> Any:
        """0 where the denominator vanishes, as it does on the first sample."""
        return numerator * (denominator > TINY) / larger(denominator, TINY)

    def cost(self, taps: int, updated: int) -> float:
        return 2 * taps**2 + updated**2 + 9 * taps + updated + 3
