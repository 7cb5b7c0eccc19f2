"""RLS in information form: nodes share moments, and each solves for the weights."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, dot, larger, power, smaller
from lmsnet_node.filters.algebra import as_vector, conj, joined, products, remembering, solve, transposed
from lmsnet_node.filters.base import require_forgetting
from lmsnet_node.filters.matrix import MatrixFilter

TINY = 1e-140
RIDGE = 0.01
CONSTANT_BELOW = 1e-10  # variance over squared mean
HUBER_DEVIATIONS = 3.0
ROWS_TO_JUDGE_ERRORS = 10
ROWS_TO_DISTRUST = 30
TRUSTED_ROWS = 50  # a model of fewer is not to be relied on
# Places in the state. G starts with the count, since x starts with 1.
COUNT, ERROR_SUM, ERROR_COUNT = 0, -2, -1


class MomentRLS(MatrixFilter):
    """G = forgetting G + q conj(x) x^T, with x = [1, u, d]. It needs no step size and no scaling.

    The slopes solve (C_uu + ridge / n diag C_uu) w = C_ud, with the covariance C and the count n from G.
    q = min(1, 3 sigma / |e|) plays down outliers. The state is G, then the sum and count behind sigma^2.
    With `intercept`, u[0] must be 1. Steps without a sample forget too, but only down to `kept_rows`.
    """

    can_run_away, shares_moments, is_scale_free = False, True, True
    kept = ()

    def __init__(self, forgetting: float = 0.99, intercept: bool = False, kept_rows: float = TRUSTED_ROWS) -> None:
        require_forgetting(forgetting)
        self.forgetting, self.intercept = forgetting, intercept
        self.kept_rows = kept_rows if forgetting == 1 else min(kept_rows, 0.5 / (1 - forgetting))
        self._solved: tuple[Array, Array] | None = None

    @classmethod
    def with_step_share(cls, settings: dict[str, Any], share: float) -> dict[str, Any]:
        return settings | {"forgetting": settings["forgetting"] ** share}

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        self.side = taps + (1 if self.intercept else 2)
        return np.zeros((*shape, self.side**2 + 2), dtype, order="F")

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        """`w` is the state, not the weights."""
        e = d - dot(u, self.weights(w))
        # Transposed, any lanes come last. They then broadcast by themselves, and make numpy's inner loops long.
        sums, size = w.real.T, abs(e) + TINY
        n, error_sum, error_count = sums[COUNT], sums[ERROR_SUM], sums[ERROR_COUNT]
        limit = HUBER_DEVIATIONS * (abs(error_sum) / (abs(error_count) + TINY)) ** 0.5
        is_too_early = (n < ROWS_TO_DISTRUST) | (error_count == 0)
        q = smaller(limit / size + is_too_early, 1.0)  # 1 while it is too early

        x = np.empty((self.side, *w.shape[:-1]), w.dtype)
        x[0], x[-1 - u.shape[-1] : -1], x[-1] = 1, u.T, d
        state = self.forgetting * w.T
        moments = state[:ERROR_SUM]
        moments += products(conj(x) * q, x).reshape(moments.shape)
        judged = 1.0 * (n >= ROWS_TO_JUDGE_ERRORS)
        state[ERROR_SUM] += judged * (q * size) ** 2
        state[ERROR_COUNT] += judged
        return state.T, e

    def idle(self, state: Array, steps: Any) -> Array:
        to_the_floor = self.kept_rows / np.maximum(state[..., :1].real, TINY)
        return np.minimum(np.maximum(self.forgetting ** np.asarray(steps)[..., None], to_the_floor), 1.0) * state

    @remembering
    def weights(self, state: Array) -> Array:
        """It works on the transposes."""
        sums, side, lanes = state.T, self.side, state.T.shape[1:]
        n = larger(sums[COUNT].real, TINY)
        moments = sums[:ERROR_SUM] / n
        mean = moments[:side]
        covariance = moments - products(conj(mean), mean).reshape(moments.shape) if self.intercept else moments
        variance = covariance[:: side + 1].real
        varies = variance > CONSTANT_BELOW * power(mean)

        # In units of each input's deviation the system is well scaled; constant inputs get slope 0.
        unit = varies / np.sqrt(np.abs(variance) + TINY)
        unit[-1] = 1
        scaled = covariance * products(unit, unit).reshape(moments.shape)
        scaled[:: side + 1] = 1 + RIDGE / n
        rows = scaled.reshape((side, side, *lanes))[1:-1]
        slopes = unit[1:-1] * solve(transposed(rows[:, 1:-1].T), rows[:, -1].T).T
        if not self.intercept:
            return slopes.T
        return joined(as_vector(mean.T[..., -1] - dot(slopes.T, mean[1:-1].T)), slopes.T)

    def multiplications(self, taps: int) -> float:
        """Forgetting, the outer product, the covariance and its scaling, then an LU solve."""
        return round(7 * (taps + 1) ** 2 + taps**3 / 3 + taps**2)
