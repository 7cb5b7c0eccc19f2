"""The Kalman filter for weights that walk at random, in information form."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, dot, scale
from lmsnet_node.errors import require, require_positive, require_range
from lmsnet_node.filters.algebra import conj, joined, mirrored, picked, remembering, solve
from lmsnet_node.filters.base import FilterPrior
from lmsnet_node.filters.matrix import MatrixFilter

OVERCONFIDENT = 1e4  # times this node's own information


class Kalman(MatrixFilter):
    """Omega = (Omega^-1 + q I)^-1;  xi = Omega w;  (Omega, xi) += (N / v) conj(u) (u^T, d);  w = Omega^-1 xi.

    q is the drift's variance per tap and sample, v the noise's, and N the number of nodes whose states are averaged.
    The state is the upper triangle of Omega - delta I, so that it starts at zero, and then xi.
    """

    can_run_away, shares_moments = False, True
    kept = ()

    def __init__(
        self,
        assumed_drift_var: float = 1e-5,
        assumed_noise_var: float = 0.01,
        assumed_nodes: float = 1.0,
        delta: float = 0.01,
        samples_per_round: float = 1,
    ) -> None:
        require_range("assumed_drift_var", assumed_drift_var, 0)
        require(assumed_noise_var > 0, "kalman divides by the noise's variance; give an assumed_noise_var above 0")
        require_positive("assumed_nodes", assumed_nodes)
        require_positive("delta", delta)
        self.q, self.gain, self.delta = assumed_drift_var / samples_per_round, assumed_nodes / assumed_noise_var, delta
        self._solved: tuple[Array, Array] | None = None

    @classmethod
    def defaults(cls, prior: FilterPrior) -> dict[str, float]:
        """Assume the size of the network, and a synthetic signal's own variances."""
        return {f"assumed_{key}": value for key, value in prior._asdict().items() if value is not None}

    @classmethod
    def with_step_share(cls, settings: dict[str, Any], share: float) -> dict[str, Any]:
        """A token is not averaged, and drifts once a lap."""
        shared = {"assumed_nodes": settings["assumed_nodes"] * share}
        return settings | shared | {"samples_per_round": settings["samples_per_round"] / share}

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        rows, columns = np.triu_indices(taps)
        places = np.zeros((taps, taps), int)
        places[rows, columns] = places[columns, rows] = np.arange(len(rows))
        self.upper = rows, columns, np.append(rows * (taps + 1) + columns, np.arange(taps) * (taps + 1) + taps)
        self.square = places.ravel(), np.eye(taps), np.append(rows == columns, np.zeros(taps))
        self.taps = taps
        return np.zeros((*shape, taps * (taps + 3) // 2), dtype, order="F")

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        """`w` is the state, not the weights."""
        rows, columns, _ = self.upper
        x = self.gain * conj(u)
        learnt = joined(picked(x, rows) * picked(u, columns), scale(x, d))
        return self._drifted(w, self.q) + learnt, d - dot(u, self.weights(w))

    def idle(self, state: Array, steps: Any) -> Array:
        return self._drifted(state, self.q * np.asarray(steps)[..., None, None])

    def _drifted(self, state: Array, variance: Any) -> Array:
        if not self.q:
            return state
        omega, (_, eye, diagonal) = self._omega(state), self.square
        both = solve(eye + variance * omega, joined(omega, np.expand_dims(state[..., -self.taps :], -1)))
        return picked(both.reshape((*state.shape[:-1], -1)), self.upper[2]) - self.delta * diagonal

    @remembering
    def weights(self, state: Array) -> Array:
        return solve(self._omega(state), state[..., -self.taps :])

    def is_absurd(self, own: Array, theirs: Array) -> Any:
        """Information that is not positive definite, or so great that it would silence this node's."""
        levels = np.linalg.eigvalsh(self._omega(np.where(np.isfinite(theirs), theirs, -1.0)))
        known = np.einsum("...ii->...", self._omega(own)).real
        limit = OVERCONFIDENT * (known + self.gain * self.taps)  # with a usual row, as the first may happen to be faint
        is_overconfident = (levels.sum(axis=-1) > limit) & (known > 2 * self.taps * self.delta)
        return is_overconfident | ~(levels[..., 0] > -1e-12 * levels[..., -1])

    def _omega(self, state: Array) -> Array:
        places, eye, _ = self.square
        return mirrored(picked(state, places).reshape((*state.shape[:-1], self.taps, self.taps))) + self.delta * eye

    def multiplications(self, taps: int) -> float:
        """Two LU solves, of which one has a whole matrix on its right, and the outer product."""
        return round(5 * taps**3 / 3 + 2.5 * taps**2 + 3 * taps)
