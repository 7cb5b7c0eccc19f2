"""Judges a node's own model: how well it predicts the node's rows, and whether it is fit to be saved.

A *miss* is a mean absolute error, |d - u w|. The word is part of the names under which the state is saved.
"""

from collections import deque
from math import ceil
from typing import Any, Literal

import numpy as np

from lmsnet_node.arrays import Array, LaneMask, PerLane, Shape, any_of, dot, inner, larger, power, scale, smaller
from lmsnet_node.checkpoint import Checkpointed
from lmsnet_node.filters import Filter
from lmsnet_node.sources.samples import Samples

SMALL_STEP = 0.1  # a length, in the space of the weights
# Steps overshoot if their votes are above RECKLESS, and do not if those are below CALM.
RECKLESS = 0.5
CALM = 0.1
KEEPS = 0.98  # of a running mean, per row
YOUTH_ROWS = 50  # during which the anchor simply follows the estimate
ABSURD_POWER = 1e6  # of an error, over that of the data
ALARM = 3.0  # times the error that is to be expected
VALIDATION_ROWS = 32  # the latest ones, on which a model is judged before it is saved
REMEMBERED_CHANGES = 100_000  # of a real sensor's target
PATIENCE = 60  # saves without a new row, after which the old rows no longer count against what the neighbours learn


class Rows:
    """A round's admitted rows, in the filter's own units, by which estimates are measured.

    `u` is (rows, ..., taps) and `d` is (rows, ...). The usual round has one row, and then they lack the first axis.
    `count` is a number, or one for each lane. A lane's absent rows are zeros.
    """

    __slots__ = ("_is_one", "_steps_by_error", "count", "d", "u")

    u: Array
    d: Array

    def __init__(self, admitted: Samples, filter_: Filter) -> None:
        """Convert the samples, of which there must be at least one."""
        u, d = filter_.in_own_units(admitted.u, admitted.d)
        self.count: Any = len(d)
        absent = admitted.absent
        if absent is not None:
            u = u * ~absent[..., None]
            d = d * ~absent
            self.count = len(d) - absent.sum(axis=0)
        self._steps_by_error = filter_.steps_by_error
        self._is_one = len(d) == 1
        self.u = u[0] if self._is_one else u
        self.d = d[0] if self._is_one else d

    def mean(self, by_row: Array) -> Array:
        """Return each lane's mean over its rows, of something that is shaped like `d` or `u`."""
        if self._is_one:
            return by_row
        return (by_row.sum(axis=0).T / np.maximum(self.count, 1)).T

    def miss(self, w: Array) -> PerLane:
        """Return the mean absolute error of these weights on the rows."""
        prediction = dot(w, self.u) if self._is_one else dot(self.u, w)
        miss = self.mean(abs(self.d - prediction))
        return miss if miss.ndim else float(miss)  # which compares several times faster

    def excusing(self, miss: PerLane) -> PerLane:
        """Return the error that a step is held to, if it found this one.

        A step of a fixed length overshoots any small error, so it is held to no less than what a SMALL_STEP changes.
        """
        if self._steps_by_error:
            return miss
        input_length = self.mean(inner(self.u, self.u) ** 0.5)
        return larger(miss, SMALL_STEP * input_length)

    def misses(self, by_link: Array) -> PerLane:
        """Return the mean absolute error of each link's weights, as (links, ...)."""
        if self._is_one:
            return self.miss(by_link)
        return np.array([self.miss(w) for w in by_link])


def tallied(votes: PerLane, miss_before: PerLane, miss_after: PerLane, has_rows: LaneMask) -> PerLane:
    """Return the running mean of the votes that steps overshoot, after one more step.

    A step gets one vote if it doubles the error, and four if it makes it eight times as large. The mean stays near 0 at
    any step size that is stable with a margin.
    """
    vote = 1.0 * (miss_after > 2 * miss_before) + 3.0 * (miss_after > 8 * miss_before)
    return votes + 0.05 * has_rows * (vote - votes)


class ErrorTracker(Checkpointed):
    """Tracks how well a node's estimate predicts its rows. Each number is a running mean over rows, for each lane.

    The *anchor* is an old estimate, replaced only by a clearly better one. There is an *alarm* while the estimate
    predicts three times worse than the anchor does, and than it used to. A change of the truth spoils the anchor too,
    and so raises none.
    """

    saved = (
        "rows", "target_power", "input_power", "votes", "jitter", "wild_share",
        "miss", "anchor_miss", "usual_miss", "anchor", "previous",
    )  # fmt: skip

    def __init__(self, shape: Shape, taps: int, dtype: type) -> None:
        zero: Array = np.zeros(shape)[()]  # without lanes this is a numpy scalar, which is faster
        self.rows = zero  # how many it has seen
        self.target_power = zero
        self.input_power = np.zeros((*shape, taps), order="F")
        self.votes: PerLane = zero  # that the node's own steps overshoot
        self.miss = zero  # of the estimate
        self.anchor_miss = zero
        self.usual_miss = zero  # what the estimate used to miss by; it only falls, until the anchor is replaced
        self.jitter = zero  # how far the estimate moves per row; a lively filter's errors vary more
        self.wild_share = zero  # of its early errors: those that were well above the data
        self.anchor: Array = np.zeros((*shape, taps), dtype, order="F")
        self.previous = self.anchor  # the estimate before the latest step
        self._settling_rows = 16 + taps
        self._probation_rows = YOUTH_ROWS + 3 * taps

    def size(self, w: Array) -> Array:
        """Return the power that these weights would give, were the inputs uncorrelated."""
        return dot(power(w), self.input_power)

    @property
    def leeway(self) -> Array:
        """A factor on limits, which is large until the powers rest on more rows than there are taps."""
        return 1 + smaller((self._settling_rows / larger(self.rows, 1)) ** 5, ABSURD_POWER)

    @property
    def alarm(self) -> Array:
        """Whether the estimate has gone wrong. Errors that are mere rounding raise no alarm."""
        return self.miss > ALARM * larger(self.anchor_miss, self.usual_miss) + 1e-9 * self.target_power**0.5

    @property
    def level(self) -> Array:
        """The error that a sound estimate makes."""
        return smaller(self.miss, self.anchor_miss)

    def see(self, rows: Rows) -> PerLane:
        """Take a round's rows into the powers, and return the gain with which they enter every running mean."""
        self.rows = self.rows + rows.count
        gain = larger(1 - KEEPS**rows.count, rows.count / larger(self.rows, 1))  # at first, that of a plain mean
        self.target_power = self.target_power + gain * (rows.mean(power(rows.d)) - self.target_power)
        self.input_power = self.input_power + scale(rows.mean(power(rows.u)) - self.input_power, gain)
        return gain

    def was_misled(self, rows: Rows, gain: PerLane, w: Array) -> Array | Literal[False]:
        """Return the lanes in which what a young node has taken on trust is far worse than no estimate, or False.

        In those lanes the tracker starts anew. Anything short of absurd is judged only when the probation ends, since
        RLS may burst until it has had some rows.
        """
        is_on_probation = self.rows - rows.count < self._probation_rows
        if not any_of(is_on_probation):
            return False
        error_power = rows.miss(w) ** 2
        data_power = 4 * self.target_power + self.input_power.sum(axis=-1)
        self.wild_share = self.wild_share + gain * ((error_power > data_power) - self.wild_share)
        has_failed = (self.rows >= self._probation_rows) & (self.wild_share > 0.5)
        is_absurd = error_power > ABSURD_POWER * data_power
        # If its own steps overshoot, the neighbours are not to blame.
        misled = is_on_probation & (self.votes < CALM) & (has_failed | is_absurd)
        if not any_of(misled):
            return False
        self._start_anew(misled)
        return misled

    def _start_anew(self, lanes: Array) -> None:
        """Make these lanes as if their estimate had always been zeros."""
        kept = ~lanes
        self.wild_share = self.wild_share * kept
        self.jitter = self.jitter * kept
        self.anchor = scale(self.anchor, kept)
        self.previous = scale(self.previous, kept)
        miss_of_zeros = self.target_power**0.5
        self.miss = np.where(lanes, miss_of_zeros, self.miss)
        self.anchor_miss = np.where(lanes, miss_of_zeros, self.anchor_miss)
        self.usual_miss = np.where(lanes, miss_of_zeros, self.usual_miss)

    def observe(self, rows: Rows, gain: PerLane, before: Array, after: Array) -> None:
        """Bring the running means up to date, given the weights before and after a step on these rows."""
        miss = rows.miss(before)
        has_rows = rows.count > 0
        self.votes = tallied(self.votes, rows.excusing(miss), rows.miss(after), has_rows)
        self.anchor_miss = self.anchor_miss + gain * (rows.miss(self.anchor) - self.anchor_miss)
        # The cap keeps a single outlier from raising the alarm.
        capped_miss = smaller(miss, 8 * larger(self.anchor_miss, self.usual_miss))
        self.miss = self.miss + gain * (capped_miss - self.miss)

        moved = (self.size(before - self.previous) / larger(rows.count, 1)) ** 0.5
        self.jitter = self.jitter + gain * (moved - self.jitter)
        self.previous = before if has_rows is True else np.where(has_rows[..., None], before, self.previous)
        usual = larger(self.miss, 20 * self.jitter)
        self.usual_miss = self.usual_miss + gain * smaller(usual - self.usual_miss, 0)

        is_clearly_better = self.anchor_miss > 1.2 * self.miss
        is_young = self.rows - rows.count < YOUTH_ROWS
        replaces_anchor = is_clearly_better | is_young
        if any_of(replaces_anchor):
            replaces_anchor = replaces_anchor & has_rows
            self.anchor = np.where(replaces_anchor[..., None], before, self.anchor)
            self.anchor_miss = np.where(replaces_anchor, self.miss, self.anchor_miss)[()]
            self.usual_miss = np.where(replaces_anchor, usual, self.usual_miss)[()]


class CheckpointValidator:
    """Decides whether a model is fit to be saved.

    A model is *degraded* if, on the latest rows, it errs three times as much as the best saved one, or as zeros if none
    has been saved. A real sensor may rest, as solar power does at night, and then the smallest error looks large. So
    its model is not degraded while it errs less than the sensor usually changes from one row to the next.
    """

    def __init__(self, samples_per_round: int, is_real_sensor: bool) -> None:
        self._latest: deque[Samples] = deque(maxlen=ceil(VALIDATION_ROWS / samples_per_round))
        self.best: Array | None = None
        self._idle_saves = 0  # since the latest row
        self._is_real_sensor = is_real_sensor
        self._last_target: complex | None = None
        # How many changes of the target have been seen, and their mean square.
        self._changes = 0
        self._change_power = 0.0

    def add(self, samples: Samples) -> None:
        """Remember a round's samples, if any of them was admitted."""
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

    def is_degraded(self, weights: Array | None) -> bool:
        """Return whether these weights are degraded. If they are not, they count as saved from now on."""
        if weights is None or not self._latest or self._idle_saves > PATIENCE:
            self.best = weights
            return False
        admitted = [samples.admitted() for samples in self._latest]
        u = np.concatenate([each.u for each in admitted])
        d = np.concatenate([each.d for each in admitted])
        miss = abs(d - u @ weights).mean()
        miss_of_zeros = abs(d).mean()
        best_miss = miss_of_zeros if self.best is None else abs(d - u @ self.best).mean()
        limit = max(ALARM * best_miss + 1e-9 * miss_of_zeros, self._change_power**0.5)
        if not miss <= limit:  # which holds for NaN too
            return True
        if self.best is None or miss <= best_miss:  # or else it could grow worse in small steps
            self.best = weights
        self._idle_saves += 1
        return False
