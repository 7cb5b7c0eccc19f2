"""Judges a node's own model: how well it predicts the node's rows, and whether it is fit to be saved."""

from collections import deque
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, any_of, dot, inner, larger, power, scale, smaller
from lmsnet_node.checkpoint import Checkpointed
from lmsnet_node.filters import Filter
from lmsnet_node.sources.samples import Samples

SMALL_STEP = 0.1  # a length, in the space of the weights
RECKLESS, CALM = 0.5, 0.1
KEEPS = 0.98  # of a running mean, per row
YOUTH_ROWS = 50
ABSURD_POWER = 1e6
ALARM = 3.0  # times the error that is to be expected
ROWS = 32
REMEMBERED_CHANGES = 100_000
PATIENCE = 60  # saves without a new row, after which the old rows no longer count against what the neighbours learn


class Rows:
    """In the filter's own units. `count` is a number, or one for each lane; a lane's absent rows are zeros."""

    __slots__ = ("_is_one", "_steps_by_error", "count", "d", "u")

    u: Array
    d: Any

    def __init__(self, admitted: Samples, filter_: Filter) -> None:
        """There must be at least one."""
        u, d = filter_.in_own_units(admitted.u, admitted.d)
        self.count: Any = len(d)
        if (absent := admitted.absent) is not None:
            u, d, self.count = u * ~absent[..., None], d * ~absent, len(d) - absent.sum(axis=0)
        self._steps_by_error = filter_.steps_by_error
        self._is_one = len(d) == 1  # the usual round, which needs no axis of rows
        self.u, self.d = (u[0], d[0]) if self._is_one else (u, d)

    def mean(self, by_row: Any) -> Any:
        return by_row if self._is_one else (by_row.sum(axis=0).T / np.maximum(self.count, 1)).T

    def miss(self, w: Array) -> Any:
        """(...): the mean size of the errors of these weights."""
        miss = self.mean(abs(self.d - dot(w, self.u) if self._is_one else self.d - dot(self.u, w)))
        return miss if miss.ndim else float(miss)  # which compares several times faster

    def excusing(self, miss: Any) -> Any:
        """The error that a step is held to, if it found this one. One of a fixed length overshoots any small one."""
        return miss if self._steps_by_error else larger(miss, SMALL_STEP * self.mean(inner(self.u, self.u) ** 0.5))

    def misses(self, by_link: Array) -> Array:
        """(links, ...): the same for each link's weights."""
        return self.miss(by_link) if self._is_one else np.array([self.miss(w) for w in by_link])


def tallied(votes: Any, miss_before: Any, miss_after: Any, has_rows: Any) -> Any:
    """The votes after one more step. They stay near 0 at any step size that is stable with a margin."""
    vote = 1.0 * (miss_after > 2 * miss_before) + 3.0 * (miss_after > 8 * miss_before)
    return votes + 0.05 * has_rows * (vote - votes)


class ErrorTracker(Checkpointed):
    """Each number is a running mean over rows, for each lane.

    The *anchor* is an old estimate, replaced only by a clearly better one. There is an *alarm* while the estimate
    predicts three times worse than the anchor does, and than it used to. A change of the truth spoils the anchor too,
    and so raises none.
    """

    saved = (
        "rows", "target_power", "input_power", "votes", "jitter", "wild_share",
        "miss", "anchor_miss", "usual_miss", "anchor", "previous",
    )  # fmt: skip

    def __init__(self, shape: Shape, taps: int, dtype: type) -> None:
        zero: Any = np.zeros(shape)[()]
        self.rows = self.target_power = self.votes = zero
        self.miss = self.anchor_miss = self.usual_miss = zero
        self.jitter = zero  # how far the estimate moves per row; a lively filter's errors vary more
        self.wild_share = zero  # of its early errors: those that were well above the data
        self._settling_rows, self._probation_rows = 16 + taps, YOUTH_ROWS + 3 * taps
        self.input_power = np.zeros((*shape, taps), order="F")
        self.anchor: Array = np.zeros((*shape, taps), dtype, order="F")
        self.previous = self.anchor

    def size(self, w: Array) -> Any:
        """The power that these weights would give, were the inputs uncorrelated."""
        return dot(power(w), self.input_power)

    @property
    def leeway(self) -> Any:
        """A factor on limits, which is large until the powers rest on more rows than there are taps."""
        return 1 + smaller((self._settling_rows / larger(self.rows, 1)) ** 5, ABSURD_POWER)

    @property
    def alarm(self) -> Any:
        return self.miss > ALARM * larger(self.anchor_miss, self.usual_miss) + 1e-9 * self.target_power**0.5

    @property
    def level(self) -> Any:
        """The error that a sound estimate makes."""
        return smaller(self.miss, self.anchor_miss)

    def see(self, rows: Rows) -> Any:
        """Returns the gain with which these rows enter the means."""
        self.rows = self.rows + rows.count
        gain = larger(1 - KEEPS**rows.count, rows.count / larger(self.rows, 1))
        self.target_power = self.target_power + gain * (rows.mean(power(rows.d)) - self.target_power)
        self.input_power = self.input_power + scale(rows.mean(power(rows.u)) - self.input_power, gain)
        return gain

    def was_misled(self, rows: Rows, gain: Any, w: Array) -> Any:
        """Whether what a young node has taken on trust is far worse than no estimate. If so, the record starts anew.

        Anything short of absurd is judged only when the probation ends, since RLS may burst until it has had some rows.
        """
        if not any_of(is_on_probation := self.rows - rows.count < self._probation_rows):
            return False
        error_power, data_power = rows.miss(w) ** 2, 4 * self.target_power + self.input_power.sum(axis=-1)
        self.wild_share = self.wild_share + gain * ((error_power > data_power) - self.wild_share)
        has_failed = (self.rows >= self._probation_rows) & (self.wild_share > 0.5)
        misled = is_on_probation & (self.votes < CALM) & (has_failed | (error_power > ABSURD_POWER * data_power))
        if not any_of(misled):
            return False
        self.wild_share, self.jitter = self.wild_share * ~misled, self.jitter * ~misled
        self.anchor, self.previous = scale(self.anchor, ~misled), scale(self.previous, ~misled)
        for name in ("miss", "anchor_miss", "usual_miss"):
            setattr(self, name, np.where(misled, self.target_power**0.5, getattr(self, name)))
        return misled

    def observe(self, rows: Rows, gain: Any, before: Array, after: Array) -> None:
        """The weights around a step on these rows."""
        miss, has_rows = rows.miss(before), rows.count > 0
        self.votes = tallied(self.votes, rows.excusing(miss), rows.miss(after), has_rows)
        self.anchor_miss = self.anchor_miss + gain * (rows.miss(self.anchor) - self.anchor_miss)
        self.miss = self.miss + gain * (smaller(miss, 8 * larger(self.anchor_miss, self.usual_miss)) - self.miss)
        moved = (self.size(before - self.previous) / larger(rows.count, 1)) ** 0.5
        self.jitter = self.jitter + gain * (moved - self.jitter)
        self.previous = before if has_rows is True else np.where(has_rows[..., None], before, self.previous)

        usual = larger(self.miss, 20 * self.jitter)
        self.usual_miss = self.usual_miss + gain * smaller(usual - self.usual_miss, 0)
        if any_of(renews := (self.anchor_miss > 1.2 * self.miss) | (self.rows - rows.count < YOUTH_ROWS)):
            renews = renews & has_rows
            self.anchor = np.where(renews[..., None], before, self.anchor)
            self.anchor_miss = np.where(renews, self.miss, self.anchor_miss)[()]
            self.usual_miss = np.where(renews, usual, self.usual_miss)[()]


class CheckpointValidator:
    """A model is *spoilt* if, on the latest rows, it errs three times as much as the best saved one, or as zeros.

    A real sensor may rest, as solar power does at night, and then the smallest error looks large. So its model is not
    spoilt while it errs less than the sensor usually changes from one row to the next.
    """

    def __init__(self, samples_per_round: int, is_real_sensor: bool) -> None:
        self._latest: deque[Samples] = deque(maxlen=-(-ROWS // samples_per_round))
        self.best: Array | None = None
        self._idle_saves = 0
        self._is_real_sensor = is_real_sensor
        self._last_target: complex | None = None
        # How many have been seen, and their mean square.
        self._changes = 0
        self._change_power = 0.0

    def add(self, samples: Samples) -> None:
        if len(samples.d) and (samples.refused is None or not samples.refused.all()):
            self._latest.append(samples)
            self._idle_saves = 0
            if self._is_real_sensor:
                self._note_changes(samples.admitted().d.tolist())

    def _note_changes(self, targets: list[complex]) -> None:
        for target in targets:
            if self._last_target is not None:
                self._changes += 1
                change = abs(target - self._last_target)
                self._change_power += (change * change - self._change_power) / min(self._changes, REMEMBERED_CHANGES)
            self._last_target = target

    def is_spoilt(self, weights: Array | None) -> bool:
        """If not, these weights count as saved."""
        if weights is None or not self._latest or self._idle_saves > PATIENCE:
            self.best = weights
            return False
        admitted = [samples.admitted() for samples in self._latest]
        u, d = np.concatenate([each.u for each in admitted]), np.concatenate([each.d for each in admitted])
        miss, size = abs(d - u @ weights).mean(), abs(d).mean()
        best_miss = size if self.best is None else abs(d - u @ self.best).mean()
        if not miss <= max(ALARM * best_miss + 1e-9 * size, self._change_power**0.5):
            return True
        if self.best is None or miss <= best_miss:  # or else it could grow worse in small steps
            self.best = weights
        self._idle_saves += 1
        return False
