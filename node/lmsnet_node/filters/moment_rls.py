"""RLS in information form: nodes share moments, and each solves for the weights."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, dot, outer, power, scale
from lmsnet_node.errors import require
from lmsnet_node.filters.base import Filter

RIDGE = 0.01
CONSTANT_BELOW = 1e-10  # variance over squared mean
HUBER_DEVIATIONS = 3.0
ROWS_TO_JUDGE_ERRORS = 10
ROWS_TO_DISTRUST = 30


class MomentRLS(Filter):
    """G = forgetting G + q conj(x) x^T, with x = [1, u, d]. It needs no step size and no scaling.

    The slopes solve (C_uu + ridge / n diag C_uu) w = C_ud, with the covariance C and the count n from G.
    q = min(1, 3 sigma / |e|) plays down outliers. The state is G, then the sum and count behind sigma^2.
    With `intercept`, u[0] must be 1.
    """

    def __init__(self, forgetting: float = 0.99, intercept: bool = False) -> None:
        require(0 < forgetting <= 1, f"forgetting is {forgetting}; it must be above 0 and at most 1")
        self.forgetting, self.intercept = forgetting, intercept
        self._solved: tuple[Array, Array] | None = None

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        self._side = taps + (1 if self.intercept else 2)
        return np.zeros((*shape, self._side**2 + 2), dtype)

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        e = d - dot(u, self.weights(w))
        n, error_sum, error_count = w[..., 0].real, w[..., -2].real, w[..., -1].real
        limit = HUBER_DEVIATIONS * np.sqrt(error_sum / np.maximum(error_count, 1e-300))
        is_outlier = (n >= ROWS_TO_DISTRUST) & (error_count > 0) & (abs(e) > limit)
        q = np.where(is_outlier, limit / np.maximum(abs(e), 1e-300), 1.0)

        x = np.ones((*u.shape[:-1], self._side), w.dtype)
        x[..., -1 - u.shape[-1] : -1] = u
        x[..., -1] = d
        state = self.forgetting * w
        state[..., :-2] += scale(outer(x.conj()).reshape(*u.shape[:-1], -1), q)
        judged = n >= ROWS_TO_JUDGE_ERRORS
        state[..., -2] += judged * power(q * e)
        state[..., -1] += judged
        return state, e

    def idle(self, state: Array, steps: int) -> Array:
        return self.forgetting**steps * state

    def weights(self, state: Array) -> Array:
        if self._solved is None or self._solved[0] is not state:
            self._solved = state, self._solve(state)
        return self._solved[1]

    def _solve(self, state: Array) -> Array:
        moments = state[..., :-2].reshape(*state.shape[:-1], self._side, self._side)
        n = np.maximum(moments[..., :1, 0].real, 1e-100)
        mean = moments[..., 0, 1:] / n
        covariance = moments[..., 1:, 1:] / n[..., None]
        if self.intercept:
            covariance = covariance - outer(mean.conj())
        variance = np.einsum("...ii->...i", covariance)[..., :-1].real
        varies = variance > CONSTANT_BELOW * power(mean[..., :-1]) + 1e-280

        # In units of each input's deviation the system is well scaled; constant inputs get slope 0.
        unit = varies / np.sqrt(np.where(varies, variance, 1.0))
        system = covariance[..., :-1, :-1] * unit[..., :, None] * unit[..., None, :]
        np.einsum("...ii->...i", system)[...] = 1 + RIDGE / n
        slopes = unit * np.linalg.solve(system, (unit * covariance[..., :-1, -1])[..., None])[..., 0]
        if not self.intercept:
            return slopes
        level = mean[..., -1] - dot(slopes, mean[..., :-1])
        return np.concatenate([level[..., None], slopes], axis=-1)

    def multiplications(self, taps: int) -> float:
        """Forgetting, the outer product, the covariance and its scaling, then an LU solve."""
        return round(7 * (taps + 1) ** 2 + taps**3 / 3 + taps**2)
