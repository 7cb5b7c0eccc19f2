"""The interface between filters and protocols."""

from typing import Any, NamedTuple

import numpy as np

from lmsnet_node.arrays import Array, Shape, dot
from lmsnet_node.checkpoint import Checkpointed
from lmsnet_node.errors import require
from lmsnet_node.filters.partial import Selector


class FilterChoice(NamedTuple):
    """The filter that a method has chosen for one node, with the settings that must suit each other."""

    name: str
    taps: int
    forgetting: float
    partial: str | None
    updated_taps: int | None
    eta: float | None


class FilterPrior(NamedTuple):
    """What is known beforehand of the network, and of a synthetic signal."""

    nodes: int  # that co-operate
    drift_var: float | None = None
    noise_var: float | None = None


def require_forgetting(forgetting: float) -> None:
    require(0 < forgetting <= 1, f"forgetting is {forgetting}; it must be above 0 and at most 1")


def selected(partial: Selector | None, u: Array) -> Any:
    """mask * conj(u), or None if this sample is skipped."""
    return u.conj() if partial is None else partial.select(u)


class Filter(Checkpointed):
    """Learns d = u.w (no conjugate) from samples. A new filter overrides `adapt`.

    The *state* is one vector, which protocols send, average and hand back; for most filters it is w.
    Arrays kept as attributes stay private. They are saved with the model: all those of a user's class, and those
    that a built-in class names in `saved`. Its settings are the arguments of its constructor; `taps` and `intercept`
    come from the data.
    """

    can_run_away = True  # if not, a huge error is the data's doing, and no reason to stop
    steps_by_error = True  # if perhaps not, the guard takes it as no fault that a step overshoots a small error
    shares_moments = False  # its state is no weight vector
    is_scale_free = False  # it needs no common scaling, and may be blended
    keeps_a_matrix = False  # of taps by taps
    # The attributes that `adapt` changes. A built-in class that declares them itself can be compiled.
    kept: tuple[str, ...] = ()

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        """Return the new state and the a-priori error, leaving w as it is. w, u: (..., taps); d: (...)."""
        raise NotImplementedError(f"{type(self).__name__} needs a method adapt(self, w, u, d)")

    def adapt_many(self, w: Array, u: Array, d: Array) -> tuple[Array, Array]:
        """The same for samples stacked along axis 0."""
        if len(d) == 1:
            w, error = self.adapt(w, u[0], d[0])
            return w, np.asarray(error, w.dtype)[None]
        errors = np.empty(d.shape, w.dtype)
        for t in range(len(d)):
            w, errors[t] = self.adapt(w, u[t], d[t])
        return w, errors

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        """The state before any sample."""
        return np.zeros((*shape, taps), dtype, order="F")

    def weights(self, state: Array) -> Array:
        return state

    def as_estimate(self, state: Array) -> Array:
        """The weights that any node's state stands for, in the filter's own units."""
        return self.weights(state)

    def is_absurd(self, own: Array, theirs: Array) -> Any:
        """False, or (links, ...): the neighbours' states that are wrong in a way that their weights do not show."""
        return False

    def in_own_units(self, u: Array, d: Any) -> tuple[Array, Any]:
        """Samples as `as_estimate` predicts them."""
        return u, d

    def idle(self, state: Array, steps: Any) -> Array:
        """Let time steps pass that had no sample. `steps` is a number, or (...)."""
        return state

    def joined_late(self) -> None:
        """The state was just taken over from others, who have been learning for a while."""

    def multiplications(self, taps: int) -> float | None:
        """Real multiplications per real sample, if known."""
        return None

    def state_for(self, weights: Array) -> Array:
        """The state that stands for these weights, if the state is a weight vector."""
        return weights

    @classmethod
    def check(cls, choice: FilterChoice) -> None:
        """Raise BadInput if one node's settings do not suit this filter, beyond what the constructor checks."""

    @classmethod
    def remarks(cls, choice: FilterChoice) -> list[str]:
        """What the user should know about those settings."""
        return []

    @classmethod
    def defaults(cls, prior: FilterPrior) -> dict[str, float]:
        """Return the settings for which the prior has better defaults than the constructor."""
        return {}

    @classmethod
    def with_step_share(cls, settings: dict[str, Any], share: float) -> dict[str, Any]:
        """The settings, defaults and all, of a node that takes only this part of each step, as on a ring."""
        return settings | {"mu": settings["mu"] * share} if settings.get("mu") else settings


class TapFilter(Filter):
    """A filter that may update only some taps: e = d - u.w and x = mask * conj(u), then `update`."""

    saved: tuple[str, ...] = ("partial",)
    optional = ("partial",)

    def __init__(self, partial: Selector | None) -> None:
        self.partial = partial

    def update(self, w: Array, u: Array, x: Array, e: Any) -> Array:
        raise NotImplementedError

    def cost(self, taps: int, updated: int) -> float:
        raise NotImplementedError

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        e, x = d - dot(u, w), selected(self.partial, u)
        return (w if x is None else self.update(w, u, x, e)), e

    def takes_blocks(self, u: Array) -> bool:
        """Whether solving for many samples at once is possible, and worth its overhead."""
        return len(u) >= 8 and u.ndim == 2 and self.partial is None

    def multiplications(self, taps: int) -> float:
        return self.cost(taps, taps) if self.partial is None else self.partial.cost(self.cost, taps)


class Wrapper(Filter):
    saved = ("inner",)

    def __init__(self, inner: Filter) -> None:
        self.inner, self.can_run_away, self.steps_by_error = inner, inner.can_run_away, inner.steps_by_error

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        return self.inner.start(shape, taps, dtype)

    def weights(self, state: Array) -> Array:
        return self.inner.weights(state)

    def idle(self, state: Array, steps: Any) -> Array:
        return self.inner.idle(state, steps)

    def as_estimate(self, state: Array) -> Array:
        return self.inner.as_estimate(state)

    def is_absurd(self, own: Array, theirs: Array) -> Any:
        return self.inner.is_absurd(own, theirs)

    def joined_late(self) -> None:
        self.inner.joined_late()

    def multiplications(self, taps: int) -> float | None:
        return self.inner.multiplications(taps)
