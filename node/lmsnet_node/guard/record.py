"""How well a node's estimate predicts its own rows, now and in the past."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, any_of, dot, larger, power, scale, smaller
from lmsnet_node.guard.rows import Rows
from lmsnet_node.guard.votes import CALM, tallied
from lmsnet_node.memory import Checkpointed

KEEPS = 0.98  # of a running mean, per row
YOUTH_ROWS = 50
ABSURD_POWER = 1e6
ALARM = 3.0  # times the error that is to be expected


class Record(Checkpointed):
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
