"""Co-operation that does not hurt: lean on the shared model only as far as it predicts well."""

import numpy as np

from lmsnet_node.arrays import Array, PerLane, Shape, dot, power, scale
from lmsnet_node.checkpoint import StateDict
from lmsnet_node.filters.algebra import TINY, Scalar
from lmsnet_node.filters.base import Filter

SCORE_FORGETTING = 0.99
SHARPNESS = 4  # a model's share goes as its score to the power of minus this
CATCH_UP_ROWS = 100  # a node that joins late gives its own model no share until it has had so many rows
SHARED, OWN, PERSISTENCE = range(3)  # the models' places on the last axis of the scores


def saved_shares(memory: StateDict) -> Array:
    """Return each model's share in a blend's weights, as (..., models), given the blend's saved state."""
    scores = memory["scores"]
    rows = np.asarray(memory["rows"])
    is_too_early = rows < memory.get("trusted_rows", 0)
    only_shared = np.eye(scores.shape[-1])[SHARED]
    return np.where(is_too_early[..., None], only_shared, _shares(scores, rows, memory["own_counts_from"]))


def _shares(scores: Array, rows: int | Array, own_counts_from: int) -> Array:
    """Return the shares, (..., models), that these scores earn. They add up to 1."""
    scores = scores.T + TINY  # so that the shares are equal while all scores are 0
    if own_counts_from and rows < own_counts_from:
        scores[OWN] = np.inf
    merit = (scores.min(axis=0) / scores) ** SHARPNESS
    return (merit / merit.sum(axis=0)).T


class Blend(Filter):
    """A blend predicts by a convex mix of the shared model, a model of this node's rows alone, and persistence.

    Each model has a score S = 0.99 S + |e|^2, and a share that is proportional to S^-4. Persistence predicts the
    target by the input whose index is `persistence`, so the mix is still one linear model.

    Until the node has had `trusted_rows`, its scores are luck, so the weights that it saves are the shared model's.
    Only a single node ever joins late, never a group of lanes.
    """

    can_run_away = False
    saved = ("shared", "own", "own_state", "scores", "rows", "own_counts_from", "trusted_rows")
    optional = ("trusted_rows",)

    def __init__(self, shared: Filter, own: Filter, persistence: int | None, trusted_rows: int) -> None:
        self.shared = shared
        self.own = own
        self.persistence = persistence
        self.trusted_rows = trusted_rows
        self.own_counts_from = 0  # the row from which the node's own model has a share

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        models = 2 if self.persistence is None else 3
        self.scores = np.zeros((*shape, models))
        self.rows: int | Array = np.zeros(shape, int) if shape else 0
        self.own_state = self.own.start(shape, taps, dtype)
        return self.shared.start(shape, taps, dtype)

    def joined_late(self) -> None:
        if self.rows < CATCH_UP_ROWS:
            self.own_counts_from = CATCH_UP_ROWS

    def adapt(self, w: Array, u: Array, d: Scalar) -> tuple[Array, Scalar]:
        shares = _shares(self.scores, self.rows, self.own_counts_from)
        state, model_errors = self._adapt_both(w, u, d)
        if self.persistence is not None:
            model_errors.append(d - u.T[self.persistence])
        errors = np.array(model_errors).T
        counts = self.rows > 0  # no model can have predicted the first row
        self.scores = SCORE_FORGETTING * self.scores + scale(power(errors), counts)
        if self.own_counts_from and self.rows < self.own_counts_from:
            self.scores[OWN] = self.scores[SHARED]  # its early errors are not held against it
        self.rows = self.rows + 1
        return state, dot(shares, errors)

    def _adapt_both(self, w: Array, u: Array, d: Scalar) -> tuple[Array, list[Scalar]]:
        """Adapt the shared model and the node's own. Return the shared model's new state, and the errors of both."""
        if w.ndim == 1:
            state, shared_error = self.shared.adapt(w, u, d)
            self.own_state, own_error = self.own.adapt(self.own_state, u, d)
            return state, [shared_error, own_error]
        # The two models become lanes of one call, which halves the overhead. Their settings differ only on a ring,
        # and a ring never has lanes.
        lanes = len(w)
        both_states = np.concatenate((w, self.own_state))
        states, errors = self.own.adapt(both_states, np.concatenate((u, u)), np.concatenate((d, d)))
        assert isinstance(errors, np.ndarray)
        self.own_state = states[lanes:]
        return states[:lanes], [errors[:lanes], errors[lanes:]]

    def idle(self, state: Array, steps: PerLane) -> Array:
        self.own_state = self.own.idle(self.own_state, steps)
        return self.shared.idle(state, steps)

    def weights(self, state: Array) -> Array:
        shares = saved_shares(vars(self)).T
        from_shared = scale(self.shared.weights(state), shares[SHARED])
        from_own = scale(self.own.weights(self.own_state), shares[OWN])
        w = from_shared + from_own
        if self.persistence is not None:
            w[..., self.persistence] += shares[PERSISTENCE]
        return w

    def as_estimate(self, state: Array) -> Array:
        return self.shared.as_estimate(state)

    def multiplications(self, taps: int) -> float | None:
        each = self.shared.multiplications(taps)
        return None if each is None else 2 * each
