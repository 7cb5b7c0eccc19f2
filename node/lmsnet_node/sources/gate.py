"""The sample gate: which readings are not to be learnt. It judges readings, never errors, so it suits every filter."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.memory import Checkpointed

# A reading's verdict. An impossible reading is a wild one that cannot be a measurement, so it is not scored either.
SOUND, STUCK, WILD, IMPOSSIBLE = range(4)
VERDICT_NAMES = ("sound", "stuck", "wild", "impossible")

BLOCK = 128
PRIMING_CHANGES = 64
MARGIN = 4.0
YOUNG_CHANGES = 16
FIRST_CHANGE = 100.0
CENTRE_KEEPS, REACH_KEEPS = 0.99, 0.999  # per change
SHIFT_READINGS = 4
STUCK_CHANCE = 1e-9


class Gate(Checkpointed):
    """Judges readings of shape (steps, columns), where NaN is missing. Each column stands alone.

    A column has a centre, which follows its readings, and a reach, its largest recent distance from the centre.
    A reading beyond MARGIN reaches is *wild*, and moves neither. A true shift keeps changing, and so gets in: each
    further wild reading doubles the limit, and after SHIFT_READINGS one that lies near the last is admitted.

    The first `targets` columns are *stuck* while they have repeated a value for longer than their own share of
    repeats makes plausible.
    """

    def __init__(self, first_readings: Array, targets: int = 1) -> None:
        """Takes its bearings from `first_readings`, so that even the very first of them can be found wild."""
        self.centre, self.reach, self.changes = map(np.array, zip(*map(_bearings, first_readings.T), strict=True))
        self.last = self.centre
        self.streak = np.zeros(len(self.centre))  # wild readings in a row, not counting repeats
        self.seen, self.changed_at, self.target_changes = np.zeros((3, targets))

    def judge(self, readings: Array) -> Array:
        """The verdict on each: SOUND, STUCK or WILD."""
        present = ~np.isnan(readings)
        filled = np.concatenate([self.last[None], readings])
        if not present.all():  # a missing reading changes nothing, as a repeat does not
            latest = np.maximum.accumulate(present * np.arange(1, len(filled))[:, None])
            filled[1:] = np.take_along_axis(filled, latest, axis=0)
        changed = filled[1:] != filled[:-1]
        verdicts = np.zeros(readings.shape, np.int8)
        targets = np.s_[:, : len(self.seen)]
        with np.errstate(over="ignore"):
            verdicts[targets] = STUCK * self._stuck(present[targets], changed[targets])
            for start in range(0, len(readings), BLOCK):
                rows = slice(start, start + BLOCK)
                verdicts[rows][self._wild(filled[1:][rows], changed[rows])] = WILD
        return verdicts * present

    def _wild(self, x: Array, changed: Array) -> Array:
        """Many rows are taken at once if none of them is in doubt. Otherwise they are halved."""
        distance, limit = abs(x - self.centre), _limit(self.centre, self.reach, self.changes)
        is_new = changed | (self.reach == 0)
        wild = is_new & (distance > limit)
        if len(x) > 1 and wild.any():
            half = len(x) // 2
            return np.concatenate([self._wild(x[:half], changed[:half]), self._wild(x[half:], changed[half:])])
        if self.streak.any():
            has_settled = (self.streak >= SHIFT_READINGS) & (abs(x - self.last) <= limit)
            has_no_past = (self.streak > 0) & (self.reach == 0)  # as when a pump starts for the first time
            wild &= (distance > limit * 2 ** np.maximum(self.streak - 1, 0)) & ~has_settled & ~has_no_past
            wild |= (self.streak > 0) & ~np.logical_or.accumulate(is_new)  # a wild value stays so while it repeats
        self._follow(x, distance, taken=is_new & ~wild & (changed | (distance > 0)))
        self.last, self.streak = x[-1], wild[-1] * (self.streak + changed[-1])
        return wild

    def _follow(self, x: Array, distance: Array, taken: Array) -> None:
        count = taken.sum(axis=0)
        self.changes = self.changes + count
        self.reach = np.maximum(REACH_KEEPS**count * self.reach, distance.max(axis=0, where=taken, initial=0))
        gain = np.maximum(1 - CENTRE_KEEPS**count, count / (self.changes + 1))
        self.centre = self.centre + gain * (x - self.centre).sum(axis=0, where=taken) / np.maximum(count, 1)

    def _stuck(self, present: Array, changed: Array) -> Array:
        seen, changes = self.seen + present.cumsum(axis=0), self.target_changes + changed.cumsum(axis=0)
        changed_at = np.maximum.accumulate(np.where(changed, seen, self.changed_at))
        if len(seen):
            self.seen, self.changed_at, self.target_changes = seen[-1], changed_at[-1], changes[-1]
        chance_of_a_repeat = (changed_at - changes + 1) / (changed_at + 2)
        return (seen - changed_at) * np.log(chance_of_a_repeat) < np.log(STUCK_CHANCE)


def _limit(centre: Any, reach: Array, changes: Array) -> Array:
    """How far from the centre a reading may lie. A column that has seldom changed gets more room."""
    youth = 1 + (YOUNG_CHANGES / np.maximum(changes, 1)) ** 2
    return np.where(reach > 0, MARGIN * youth * reach, np.maximum(abs(centre), FIRST_CHANGE))


def _bearings(column: Array) -> tuple[Any, float, int]:
    """The centre, reach and count of changes that a column's first readings give, leaving out the wild ones."""
    readings = column[~np.isnan(column)]
    if not len(readings):
        return column.dtype.type(0), 0.0, 0
    ends = np.flatnonzero(readings[1:] != readings[:-1])[PRIMING_CHANGES : PRIMING_CHANGES + 1]
    distinct, counts = np.unique(readings[: ends[0] + 1 if len(ends) else None], return_counts=True)
    values = np.repeat(distinct, np.minimum(counts, 2))  # so that a marker cannot outvote the readings
    centre = values[len(values) // 2]
    with np.errstate(over="ignore"):
        distances, ranks = np.sort(abs(values - centre)), np.arange(1, len(values))
        is_cut = (distances[1:] > _limit(centre, distances[:-1], ranks)) & (ranks >= len(values) / 2)
    kept = ranks[is_cut].min(initial=len(values))
    return centre, float(distances[kept - 1]), int(kept)


def judge_recording(readings: Array, may_be_flat: bool = False) -> Array:
    """The verdicts on a whole recording, whose target is column 0.

    With hindsight, a wild reading is IMPOSSIBLE if it lies further outside all admitted readings than those span.
    The others are real but sudden, and leaving them out of the scores would flatter every method.
    """
    verdicts = Gate(readings, targets=int(not may_be_flat)).judge(readings)
    for column in np.flatnonzero((verdicts == WILD).any(axis=0)):
        values, is_wild = readings[:, column].real, verdicts[:, column] == WILD
        admitted = values[~is_wild & ~np.isnan(values)]
        low, high = admitted.min(), admitted.max()
        verdicts[is_wild & ((values < 2 * low - high) | (values > 2 * high - low)), column] = IMPOSSIBLE
    return verdicts
