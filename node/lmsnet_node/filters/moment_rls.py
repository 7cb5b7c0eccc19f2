"""RLS in information form: nodes share moments, and each solves for the weights."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, dot, power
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
COUNT, MOMENTS, ERROR_SUM, ERROR_COUNT = 0, slice(-2), -2, -1


class MomentRLS(MatrixFilter):
    """G = forgetting G + q conj(x) x^T, with x = [1, u, d]. It needs no step size and no scaling.

    The slopes solve (C_uu + ridge / n diag C_uu) w = C_ud, with the covariance C and the count n from G.
    q = min(1, 3 sigma / |e|) plays down outliers. The state is G, then the sum and count behind sigma^2.
    With `intercept`, u[0] must be 1. Steps without a sample forget too, but only down to `kept_rows`.
    """

    can_run_away, shares_moments, is_scale_free = False, True, True

    def __init__(self, forgetting: float = 0.99, intercept: bool = False, kept_rows: float = TRUSTED_ROWS) -> None:
        require_forgetting(forgetting)
        self.forgetting, self.intercept = forgetting, intercept
        self._kept_rows = kept_rows if forgetting == 1 else min(kept_rows, 0.5 / (1 - forgetting))
        self._solved: tuple[Array, Array] | None = None

    @classmethod
    def with_step_share(cls, settings: dict[str, Any], share: float) -> dict[str, Any]:
        return settings | {"forgetting": settings["forgetting"] ** share}

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        self._side = taps + (1 if self.intercept else 2)
        self._diagonal = np.diag_indices(self._side - 2)
        return np.zeros((*shape, self._side**2 + 2), dtype, order="F")

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        """`w` is the state, not the weights."""
        e = d - dot(u, self.weights(w))
        # Transposed, any lanes come last. They then broadcast by themselves, and make numpy's inner loops long.
        sums, size = w.real.T, abs(e.T) + TINY
        n, error_sum, error_count = sums[COUNT], sums[ERROR_SUM], sums[ERROR_COUNT]
        limit = HUBER_DEVIATIONS * (abs(error_sum) / (abs(error_count) + TINY)) ** 0.5
        is_too_early = (n < ROWS_TO_DISTRUST) | (error_count == 0)
        q = np.minimum(limit / size + is_too_early, 1.0)  # 1 while it is too early

        x = np.empty((self._side, *n.shape), w.dtype)
        x[0], x[-1 - u.shape[-1] : -1], x[-1] = 1, u.T, np.asarray(d).T
        state = self.forgetting * w.T
        state[MOMENTS] += ((x.conj() * q)[:, None] * x).reshape(-1, *n.shape)
        judged = 1.0 * (n >= ROWS_TO_JUDGE_ERRORS)
        state[ERROR_SUM] += judged * (q * size) ** 2
        state[ERROR_COUNT] += judged
        return state.T, e

    def idle(self, state: Array, steps: Any) -> Array:
        to_the_floor = self._kept_rows / np.maximum(state[..., :1].real, TINY)
        return np.minimum(np.maximum(self.forgetting ** np.asarray(steps)[..., None], to_the_floor), 1.0) * state

    def weights(self, state: Array) -> Array:
        if self._solved is None or self._solved[0] is not state:
            self._solved = state, self._solve(state.T).T
        return self._solved[1]

    def _solve(self, state: Array) -> Array:
        """`state` and the result are transposed."""
        n = np.maximum(state[COUNT].real, TINY)
        moments = (state[MOMENTS] / n).reshape(self._side, self._side, *n.shape)
        mean, covariance = moments[0, 1:], moments[1:-1, 1:]
        if self.intercept:
            covariance = covariance - mean[:-1, None].conj() * mean
        variance = covariance[self._diagonal].real
        varies = variance > CONSTANT_BELOW * power(mean[:-1])

        # In units of each input's deviation the system is well scaled; constant inputs get slope 0.
        unit = varies * (abs(variance) + TINY) ** -0.5
        rows = covariance * unit[:, None]
        system = rows[:, :-1] * unit
        system[self._diagonal] = 1 + RIDGE / n
        slopes = unit * np.linalg.solve(system.T.mT, rows[:, -1].T[..., None])[..., 0].T
        if not self.intercept:
            return slopes
        return np.concatenate([mean[-1:] - (slopes * mean[:-1]).sum(axis=0), slopes])

    def multiplications(self, taps: int) -> float:
        """Forgetting, the outer product, the covariance and its scaling, then an LU solve."""
        return round(7 * (taps + 1) ** 2 + taps**3 / 3 + taps**2)
