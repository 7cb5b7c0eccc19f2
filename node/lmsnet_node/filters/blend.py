"""Co-operation that does not hurt: lean on the shared model only as far as it predicts well."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, power
from lmsnet_node.filters.base import Filter
from lmsnet_node.memory import Memory

SCORE_FORGETTING = 0.99
SHARPNESS = 4
CATCH_UP_ROWS = 100
SHARED, OWN, PERSISTENCE = range(3)


def saved_shares(memory: Memory) -> Array:
    """Those of a blend's weights, from the blend as it is saved."""
    if memory["rows"] < memory.get("trusted_rows", 0):
        return np.eye(len(memory["scores"]))[SHARED]
    return _shares(memory["scores"], memory["rows"] >= memory["own_counts_from"])


def _shares(scores: Array, own_counts: bool) -> Array:
    scores = scores + 1e-300  # equal shares while all are 0
    if not own_counts:
        scores[OWN] = np.inf
    merit = (scores.min() / scores) ** SHARPNESS
    return merit / merit.sum()


class Blend(Filter):
    """A convex mix of the shared model, a model of this node's rows alone, and persistence.

    Each has a score S = 0.99 S + e^2, and a weight proportional to S^-4. The mix is still one linear
    model. Until the node has had `trusted_rows`, its scores are luck, so the weights that it saves are the shared
    model's. Only recordings are blended, so there is no axis of trials.
    """

    can_run_away = False
    counters = ("rows", "own_counts_from", "trusted_rows")

    def __init__(self, shared: Filter, own: Filter, persistence: int | None, trusted_rows: int) -> None:
        self.shared, self.own, self.persistence, self.trusted_rows = shared, own, persistence, trusted_rows
        self.scores = np.zeros(2 if persistence is None else 3)
        self.rows = self.own_counts_from = 0

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        self.own_state = self.own.start(shape, taps, dtype)
        return self.shared.start(shape, taps, dtype)

    def joined_late(self) -> None:
        if self.rows < CATCH_UP_ROWS:
            self.own_counts_from = CATCH_UP_ROWS

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        mix = _shares(self.scores, own_counts=self.rows >= self.own_counts_from)
        state, shared_error = self.shared.adapt(w, u, d)
        self.own_state, own_error = self.own.adapt(self.own_state, u, d)
        naive = [] if self.persistence is None else [d - u[self.persistence]]
        errors = np.array([shared_error, own_error, *naive])
        if self.rows:  # no model can have predicted the first row
            self.scores = SCORE_FORGETTING * self.scores + power(errors)
        if self.rows < self.own_counts_from:
            self.scores[OWN] = self.scores[SHARED]  # its early errors are not held against it
        self.rows += 1
        return state, mix.dot(errors)

    def idle(self, state: Array, steps: int) -> Array:
        self.own_state = self.own.idle(self.own_state, steps)
        return self.shared.idle(state, steps)

    def weights(self, state: Array) -> Array:
        mix = saved_shares(vars(self))
        w = mix[SHARED] * self.shared.weights(state) + mix[OWN] * self.own.weights(self.own_state)
        if self.persistence is not None:
            w[self.persistence] += mix[PERSISTENCE]
        return w

    def as_estimate(self, state: Array) -> Array:
        return self.shared.as_estimate(state)

    def multiplications(self, taps: int) -> float | None:
        each = self.shared.multiplications(taps)
        return each and 2 * each
