"""Co-operation that does not hurt: lean on the shared model only as far as it predicts well."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, dot, power, scale
from lmsnet_node.checkpoint import StateDict
from lmsnet_node.filters.base import Filter

SCORE_FORGETTING = 0.99
SHARPNESS = 4
CATCH_UP_ROWS = 100
SHARED, OWN, PERSISTENCE = range(3)


def saved_shares(memory: StateDict) -> Array:
    """(..., models): those of a blend's weights, from the blend as it is saved."""
    scores, rows = memory["scores"], np.asarray(memory["rows"])
    is_too_early = (rows < memory.get("trusted_rows", 0))[..., None]
    return np.where(is_too_early, np.eye(scores.shape[-1])[SHARED], _shares(scores, rows, memory["own_counts_from"]))


def _shares(scores: Array, rows: Any, own_counts_from: int) -> Array:
    scores = scores.T + 1e-300  # equal shares while all are 0
    if own_counts_from and rows < own_counts_from:
        scores[OWN] = np.inf
    merit = (scores.min(axis=0) / scores) ** SHARPNESS
    return (merit / merit.sum(axis=0)).T


class Blend(Filter):
    """A convex mix of the shared model, a model of this node's rows alone, and persistence.

    Each has a score S = 0.99 S + e^2, and a weight proportional to S^-4. The mix is still one linear
    model. Until the node has had `trusted_rows`, its scores are luck, so the weights that it saves are the shared
    model's. Only a single node ever joins late.
    """

    can_run_away = False
    saved = ("shared", "own", "own_state", "scores", "rows", "own_counts_from", "trusted_rows")
    optional = ("trusted_rows",)

    def __init__(self, shared: Filter, own: Filter, persistence: int | None, trusted_rows: int) -> None:
        self.shared, self.own, self.persistence, self.trusted_rows = shared, own, persistence, trusted_rows
        self.own_counts_from = 0

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        self.scores = np.zeros((*shape, 2 if self.persistence is None else 3))
        self.rows: Any = np.zeros(shape, int) if shape else 0
        self.own_state = self.own.start(shape, taps, dtype)
        return self.shared.start(shape, taps, dtype)

    def joined_late(self) -> None:
        if self.rows < CATCH_UP_ROWS:
            self.own_counts_from = CATCH_UP_ROWS

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        mix = _shares(self.scores, self.rows, self.own_counts_from)
        state, self.own_state, shared_error, own_error = self._adapt_both(w, u, d)
        naive = [] if self.persistence is None else [d - u.T[self.persistence]]
        errors = np.array([shared_error, own_error, *naive]).T
        # No model can have predicted the first row.
        self.scores = SCORE_FORGETTING * self.scores + scale(power(errors), self.rows > 0)
        if self.own_counts_from and self.rows < self.own_counts_from:
            self.scores[OWN] = self.scores[SHARED]  # its early errors are not held against it
        self.rows = self.rows + 1
        return state, dot(mix, errors)

    def _adapt_both(self, w: Array, u: Array, d: Any) -> tuple[Array, Array, Any, Any]:
        """With lanes, the two models are lanes of one call, which halves the overhead. No ring has lanes."""
        if w.ndim == 1:
            (state, shared_error), (own, own_error) = self.shared.adapt(w, u, d), self.own.adapt(self.own_state, u, d)
            return state, own, shared_error, own_error
        states, errors = self.own.adapt(*map(np.concatenate, ((w, self.own_state), (u, u), (d, d))))
        return states[: len(w)], states[len(w) :], errors[: len(w)], errors[len(w) :]

    def idle(self, state: Array, steps: Any) -> Array:
        self.own_state = self.own.idle(self.own_state, steps)
        return self.shared.idle(state, steps)

    def weights(self, state: Array) -> Array:
        mix = saved_shares(vars(self)).T
        w = scale(self.shared.weights(state), mix[SHARED]) + scale(self.own.weights(self.own_state), mix[OWN])
        if self.persistence is not None:
            w[..., self.persistence] += mix[PERSISTENCE]
        return w

    def as_estimate(self, state: Array) -> Array:
        return self.shared.as_estimate(state)

    def multiplications(self, taps: int) -> float | None:
        each = self.shared.multiplications(taps)
        return each and 2 * each
