"""The Kalman filter for weights that walk at random, in information form."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, dot, scale
from lmsnet_node.errors import require, require_positive, require_range
from lmsnet_node.filters.matrix import MatrixFilter

if TYPE_CHECKING:
    from lmsnet_node.settings import Plan

OVERCONFIDENT = 1e4  # times this node's own information


class Kalman(MatrixFilter):
    """Omega = (Omega^-1 + q I)^-1;  xi = Omega w;  (Omega, xi) += (N / v) conj(u) (u^T, d);  w = Omega^-1 xi.

    q is the drift's variance per tap and sample, v the noise's, and N the number of nodes whose states are averaged.
    The state is the upper triangle of Omega - delta I, so that it starts at zero, and then xi.
    """

    can_run_away, shares_moments = False, True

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
    def defaults(cls, plan: "Plan", node: int) -> dict[str, Any]:
        """A synthetic signal's own variances."""
        found: dict[str, Any] = {"assumed_nodes": len(plan.layout.nodes) if plan.method.co_operates else 1}
        if plan.signal and plan.signal.kind == "identification":
            found |= {f"assumed_{key}": plan.signal.number(key, node) for key in ("drift_var", "noise_var")}
        return found

    @classmethod
    def with_step_share(cls, settings: dict[str, Any], share: float) -> dict[str, Any]:
        """A token is not averaged, and drifts once a lap."""
        shared = {"assumed_nodes": settings["assumed_nodes"] * share}
        return settings | shared | {"samples_per_round": settings["samples_per_round"] / share}

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        self._taps, self._upper = taps, np.triu_indices(taps)
        return np.zeros((*shape, taps * (taps + 3) // 2), dtype, order="F")

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        """`w` is the state, not the weights."""
        rows, columns = self._upper
        x = self.gain * u.conj()
        learnt = np.concatenate([x[..., rows] * u[..., columns], scale(x, d)], axis=-1)
        return self.idle(w, 1) + learnt, d - dot(u, self.weights(w))

    def idle(self, state: Array, steps: Any) -> Array:
        if not self.q:
            return state
        omega, eye = self._omega(state), np.eye(self._taps)
        both = np.concatenate([omega, state[..., -self._taps :, None]], axis=-1)
        both = _solve(eye + self.q * np.asarray(steps)[..., None, None] * omega, both)
        return np.concatenate([(both[..., :-1] - self.delta * eye)[(..., *self._upper)], both[..., -1]], axis=-1)

    def weights(self, state: Array) -> Array:
        if self._solved is None or self._solved[0] is not state:
            self._solved = state, _solve(self._omega(state), state[..., -self._taps :, None])[..., 0]
        return self._solved[1]

    def is_absurd(self, own: Array, theirs: Array) -> Any:
        """Information that is not positive definite, or so great that it would silence this node's."""
        levels = np.linalg.eigvalsh(self._omega(np.where(np.isfinite(theirs), theirs, -1.0)))
        known = np.einsum("...ii->...", self._omega(own)).real
        is_overconfident = (levels.sum(axis=-1) > OVERCONFIDENT * known) & (known > 2 * self._taps * self.delta)
        return is_overconfident | ~(levels[..., 0] > -1e-12 * levels[..., -1])

    def _omega(self, state: Array) -> Array:
        (rows, columns), triangle = self._upper, state[..., : -self._taps]
        omega = np.empty((*state.shape[:-1], self._taps, self._taps), state.dtype)
        omega[..., columns, rows] = triangle.conj()
        omega[..., rows, columns] = np.where(rows == columns, triangle.real + self.delta, triangle)
        return omega

    def multiplications(self, taps: int) -> float:
        """Two LU solves, of which one has a whole matrix on its right, and the outer product."""
        return round(5 * taps**3 / 3 + 2.5 * taps**2 + 3 * taps)


def _solve(matrices: Array, right: Array) -> Array:
    """A lie can make one of them singular, which must spoil no other."""
    try:
        return np.linalg.solve(matrices, right)
    except np.linalg.LinAlgError:
        is_singular = np.linalg.slogdet(matrices)[0][..., None, None] == 0
        return np.where(is_singular, np.nan, np.linalg.solve(matrices + is_singular * np.nan, right))
