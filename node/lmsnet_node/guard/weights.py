"""The gate for neighbours' weight vectors."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, any_of, scale
from lmsnet_node.filters import Filter
from lmsnet_node.guard.bars import HUGE, OVERSHOOTS, LinkGate
from lmsnet_node.guard.record import Record
from lmsnet_node.guard.rows import Rows
from lmsnet_node.guard.votes import CALM, RECKLESS
from lmsnet_node.sources.samples import Samples

MISLED = "this node's estimate has gone wrong, so it trusts nobody for now"
HUGE_POWER = 100  # of a difference, over that of the data and of the node's own vector


class WeightGate(LinkGate):
    """Bars a neighbour whose vector is huge, or whose steps overshoot while this node's do not. An alarm bars all.

    Each is let back once its vectors predict this node's rows about as well as the node does: some 120 rows later.
    """

    saved = ("record",)

    def __init__(self, filter_: Filter, shape: Shape, taps: int, dtype: type, step_share: float) -> None:
        """A node that takes only `step_share` of each step is judged as if it took the whole."""
        super().__init__(shape)
        self.record, self._stretch = Record(shape, taps, dtype), 1 / step_share
        self._filter = filter_
        self._round: tuple[Rows, Any] | None = None  # its rows and their gain, if it has any
        self._has_observed = False

    @property
    def overshoots(self) -> Any:
        is_reckless = self.record.votes > RECKLESS
        if not self._shape:
            return bool(is_reckless)
        return is_reckless if is_reckless.any() else False

    def see(self, samples: Samples, state: Array) -> Array:
        """Without rows a node could judge nothing. So it drops what it took in that time, if that proves absurd."""
        admitted = samples.admitted()
        filter_ = self._filter
        self._round = None
        if not len(admitted.d):
            return state
        rows = Rows(admitted, filter_)
        self._round, self._has_observed = (rows, self.record.see(rows)), False
        if (misled := self.record.was_misled(*self._round, filter_.as_estimate(state))) is False:
            return state
        self._bar({MISLED: misled}, self.bars.barred)
        return scale(state, ~misled)

    def observe(self, before: Array, after: Array) -> None:
        if self._round and not self._has_observed:
            self._has_observed = True
            before = self._filter.as_estimate(before)
            after = self._filter.as_estimate(after)
            whole_step = after if self._stretch == 1 else before + self._stretch * (after - before)
            self.record.observe(*self._round, before, whole_step)

    def is_huge(self, own: Array, theirs: Array) -> Array:
        record = self.record
        filter_ = self._filter
        is_absurd = filter_.is_absurd(own, theirs)
        own, theirs = filter_.as_estimate(own), filter_.as_estimate(theirs)
        limit = HUGE_POWER * record.leeway * (record.target_power + record.size(own))
        if any_of(limit == 0):  # there is nothing to go by
            limit = np.where(limit == 0, 1e300, limit)
        is_huge = ~(record.size(theirs - own) <= limit)
        return is_huge if is_absurd is False else is_huge | is_absurd

    def judge(self, theirs: Array, is_huge: Array, overshoots: Any, heard: Any) -> None:
        record, bars, alarm = self.record, self.bars, self.record.alarm
        if not (bars.any or overshoots is not False or any_of(alarm) or any_of(is_huge)):
            return
        if self._round:
            rows, gain = self._round
            misses = np.fmin(rows.misses(self._filter.as_estimate(theirs)), 8 * record.level)
            bars.standing = bars.standing + heard * gain * (misses - bars.standing)
        causes = {HUGE: heard & is_huge, OVERSHOOTS: heard & overshoots & (record.votes < CALM), MISLED: alarm}
        self._bar(causes, bars.barred & (bars.standing > 1.25 * record.level))

    def _bar(self, causes: dict[str, Any], still_barred: Array) -> None:
        anew = np.zeros_like(still_barred)
        for marked in causes.values():
            anew |= marked
        self.bars.standing = np.where(anew, 4 * self.record.level, self.bars.standing)
        self.bars.update(anew | still_barred, causes)
