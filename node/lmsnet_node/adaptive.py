"""A filter on its own, with no network."""

from collections import deque
from collections.abc import Iterable
from copy import deepcopy
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from lmsnet_node import compiled, limits
from lmsnet_node.arrays import Array, all_finite
from lmsnet_node.errors import Diverged, require, require_range
from lmsnet_node.filters import LMS, NLMS, Filter
from lmsnet_node.plugins.adapters import UsersFilter

REMEMBERED_SAMPLES = 100_000  # besides those of the last call
CONCLUSIVE_SAMPLES = 20
ROOM = 1024  # samples that come singly before the delay line is moved
MODEST = 1e30  # one step from numbers below this cannot overflow
PLAIN_NUMBERS = (float, np.float64, int)
# What numpy takes for a sample that is solved for in a block, for any other, and for each multiplication.
IN_BLOCK_S, SINGLY_S, MULTIPLICATION_S = 1.5e-6, 5e-6, 5e-9
DIVERGED = "the filter diverged; lower its step size, or scale the input to a power near 1"

_owners: "WeakValueDictionary[int, Adaptive]" = WeakValueDictionary()  # by the id of a filter or of its selector


class Adaptive:
    """Holds a filter's weights and delay line between calls, so a signal may be cut up in any way.

    `x` is the input signal, one sample or many, and goes through a delay line of `taps`.
    A two-dimensional `x`, or a vector with a single `d`, is taken as ready regressors.

    Each sample moves the delay line once: `learn` recognises samples that `predict` has just been given.
    """

    _at: int  # where the delay line starts in `_line`

    def __init__(self, filter: Filter, taps: int) -> None:
        require_range("taps", taps, 1, limits.TAPS)
        self._given = self._unshared(filter)
        self.filter = self._given if isinstance(self._given, Filter) else _as_filter(self._given)
        self.taps = taps
        self._state = self.filter.start((), taps, float)
        self._numpy_s = 0.0  # an estimate of what this signal has cost so far
        self._is_catching_up = False  # `learn` is working through what `predict` was given
        self._set_past(np.zeros(taps - 1))
        self._predicted: deque[Array] = deque()  # the regressors of each call of `predict`, until they are learnt
        self._predicted_count, self._is_modest = 0, True

    def _unshared(self, filter_: Any) -> Any:
        """Return the filter, or a copy if another instance is using it, since filters such as RLS keep a state."""
        parts = [part for part in (filter_, getattr(filter_, "partial", None)) if part is not None]
        if any(id(part) in _owners for part in parts):
            return deepcopy(filter_)
        _owners.update(dict.fromkeys(map(id, parts), self))
        return filter_

    @property
    def weights(self) -> Array:
        return self.filter.weights(self._state).copy()

    def learn(self, x: ArrayLike, d: ArrayLike) -> Any:
        """Adapt, and return the a-priori errors in the shape of `d`."""
        if type(d) in PLAIN_NUMBERS and (error := self._learn_one(x, d)) is not None:
            return error
        x, d = _numbers("x", x), _numbers("d", d)
        require(d.ndim <= 1, f"d has shape {d.shape}; give one number or a vector")
        x = x[None] if d.ndim == 0 and x.ndim == 1 else x
        predicted, waiting = self._find_predicted(x.reshape(-1)) if self._predicted and x.ndim < 2 else ([], 0)
        u, past = self._regressors(x.reshape(-1)[sum(map(len, predicted)) :] if predicted else x)
        u = np.concatenate([*predicted, u]) if predicted else u
        require(len(u) == d.size, f"x has {len(u)} samples and d has {d.size}; they must be equally long")
        state = self._state.astype(np.result_type(self._state, u, d), copy=False)
        try:
            with np.errstate(all="ignore"):
                state, errors = self._adapt_many(state, u, d.reshape(-1))
                finite = all_finite(state)
        except np.linalg.LinAlgError:
            finite = False
        if not finite:
            raise Diverged(DIVERGED)
        self._state = state
        if x.ndim < 2:
            self._set_past(past)
        if self._predicted and x.ndim < 2 and x.size:
            self._forget_predicted(keep=waiting)
            self._is_catching_up &= waiting > 0
        return errors.reshape(d.shape)[()]

    def _learn_one(self, x: Any, d: Any) -> Any:
        """The usual single sample, for which checks on arrays would cost more than the filter. None for any other."""
        at, is_new = self._at, type(x) in PLAIN_NUMBERS
        if not (-MODEST < d < MODEST and self._is_modest):
            return None
        if not is_new:
            if type(x) is not np.ndarray or x.shape != (self.taps,) or x.dtype != float or not x.dot(x) < MODEST:
                return None
            u = x
        elif not -MODEST < x < MODEST:
            return None
        elif not self._predicted:
            self._line[at - 1] = x
            u = self._line[at - 1 : at - 1 + self.taps]
        elif self._predicted_count == 1 and self._predicted[0][0, 0] == x:
            u, is_new = self._predicted.pop()[0], False
            self._predicted_count = 0
        else:
            return None
        state, error = self.filter.adapt(self._state, u, d)
        if not abs(state.dot(state)) < MODEST * MODEST:
            self._is_modest = False  # so the careful way takes over, with numpy's warnings off
            if not all_finite(state):
                raise Diverged(DIVERGED)
        self._state = state
        if is_new:
            self._at = at - 1
            if at == 1:
                self._set_past(self._past)
        return error

    def _adapt_many(self, state: Array, u: Array, d: Array) -> tuple[Array, Array]:
        filter_ = self.filter
        if len(d) > 1:
            each_s = IN_BLOCK_S if type(filter_) in (LMS, NLMS) else SINGLY_S
            self._numpy_s += len(d) * (each_s + MULTIPLICATION_S * min(filter_.multiplications(self.taps) or 0, 2e4))
        if compiled.repays(filter_, self._numpy_s) or compiled.is_at_hand(filter_, state):
            return compiled.adapt_many(filter_, state, u, d)
        return filter_.adapt_many(state, u, d)

    @property
    def _past(self) -> Array:
        """The delay line, the newest first."""
        return self._line[self._at : self._at + self.taps - 1]

    def _set_past(self, past: Array) -> None:
        """In a new array, since a filter may have kept regressors that are views of the last."""
        self._line = np.empty(ROOM + len(past), past.dtype)
        self._at = ROOM
        self._line[ROOM:] = past

    def predict(self, x: ArrayLike) -> Any:
        """The output with frozen weights. The delay line moves on."""
        x = _numbers("x", x)
        u, past = self._regressors(x)
        self._set_past(past)
        if x.ndim < 2 and x.size:
            self._forget_predicted(keep=REMEMBERED_SAMPLES)
            self._predicted.append(u)
            self._predicted_count += len(u)
        return (u @ self.weights).reshape(x.shape[:1])[()]

    def _find_predicted(self, x: Array) -> tuple[list[Array], int]:
        """The regressors that `predict` has made of these samples, and how many later ones it has made.

        The samples are those of its latest calls, or else the earliest that are not learnt yet.
        """
        latest = _enough(reversed(self._predicted), len(x))[::-1]
        are_latest = np.array_equal(np.concatenate([u[:, 0] for u in latest]), x)
        *earliest, last = _enough(self._predicted, len(x))
        earliest.append(last[: len(x) - sum(map(len, earliest))])
        samples = np.concatenate([u[:, 0] for u in earliest])
        # Labels that come late are learnt in the pieces that were predicted, a few pieces behind.
        is_late_piece = len(self._predicted[0]) == len(x) and len(self._predicted) < CONCLUSIVE_SAMPLES
        self._is_catching_up = bool((samples == x[: len(samples)]).all()) and (
            self._is_catching_up or is_late_piece or (not are_latest and self._is_no_coincidence(len(samples), x))
        )
        if self._is_catching_up:
            return earliest, self._predicted_count - len(samples)
        return latest if are_latest else [], 0

    def _is_no_coincidence(self, matching: int, x: Array) -> bool:
        """In a signal with few values, such as +1 and -1, a few new samples often equal the earliest predicted ones."""
        if matching >= CONCLUSIVE_SAMPLES:
            return True
        predicted = np.concatenate([u[:CONCLUSIVE_SAMPLES, 0] for u in _enough(self._predicted, CONCLUSIVE_SAMPLES)])
        before = self._predicted[0][0, 1:CONCLUSIVE_SAMPLES]
        values = np.concatenate([before[before != 0], max(predicted, x[:CONCLUSIVE_SAMPLES], key=len)])
        return len(np.unique(values)) == len(values) > 2

    def _forget_predicted(self, keep: int) -> None:
        while (excess := self._predicted_count - keep) > 0:
            oldest = self._predicted.popleft()
            self._predicted_count -= min(len(oldest), excess)
            if len(oldest) > excess:
                self._predicted.appendleft(oldest[excess:])

    def _regressors(self, x: Array) -> tuple[Array, Array]:
        if x.ndim >= 2:
            require(x.shape[1:] == (self.taps,), f"x has shape {x.shape}; each row must have {self.taps} taps")
            return x, self._past
        line = np.concatenate([x.reshape(-1)[::-1], self._past])  # backwards, so that each regressor is contiguous
        u = np.ndarray((x.size, self.taps), line.dtype, line, strides=line.strides * 2)[::-1]
        return u, line[: self.taps - 1]


def _as_filter(plain: Any) -> Filter:
    """Any object with an `adapt` method will do. It gets the defaults of the interface for whatever else it lacks."""
    require(hasattr(plain, "adapt"), f"{plain!r} is no filter; it needs a method adapt(self, w, u, d)")
    names = [name for name in dir(Filter) if not name.startswith("_") and callable(getattr(plain, name, None))]
    methods = {name: staticmethod(getattr(plain, name)) for name in names}
    return UsersFilter(type(type(plain).__name__, (Filter,), methods)())


def _enough(pieces: Iterable[Array], count: int) -> list[Array]:
    """The first pieces, until they hold this many rows."""
    taken = []
    for piece in pieces:
        taken.append(piece)
        if (count := count - len(piece)) <= 0:
            break
    return taken


def _numbers(name: str, values: ArrayLike) -> Array:
    array = np.asarray(values)
    array = array.astype(np.result_type(array, float), copy=False)
    require(np.isfinite(array).all(), f"{name} holds NaN or infinity; leave those samples out")
    return array
