"""The gate for a node's own readings. It judges readings, never errors, so it suits every filter."""

from typing import NamedTuple

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed

# A reading's verdict. An impossible reading is a wild one that cannot be a measurement, so it is not scored either.
SOUND, STUCK, WILD, IMPOSSIBLE = range(4)
VERDICT_NAMES = ("sound", "stuck", "wild", "impossible")

BLOCK = 128  # the most rows that are judged by one centre and reach
PRIMING_CHANGES = 64  # of a column, from which the gate takes its bearings
MARGIN = 4.0  # reaches from the centre, beyond which a reading is wild
YOUNG_CHANGES = 16  # a column that has changed this often has twice the margin, and a younger one far more
FIRST_CHANGE = 100.0  # by which a column that has never changed may move, or by its own level if that is more
# How much of the old centre and reach is kept at each change of the reading.
CENTRE_KEEPS = 0.99
REACH_KEEPS = 0.999
SHIFT_READINGS = 4  # wild readings in a row, after which a new level is believed
STUCK_CHANCE = 1e-9  # a run of repeats that is less likely than this means that the sensor is stuck


class Readings(NamedTuple):
    """Readings as a gate sees them. Each array is (steps, columns)."""

    values: Array  # a missing reading is filled in by the one before it
    changes: Array  # from the reading before
    waits: Array  # how many time steps have passed since the reading before, or 0 where there is no reading

    def rows(self, start: int, stop: int) -> "Readings":
        return Readings(self.values[start:stop], self.changes[start:stop], self.waits[start:stop])


class Gate(Checkpointed):
    """Judges readings of shape (steps, columns), where NaN is missing. Each column stands alone.

    A column has a centre, which follows its readings, and a reach, its largest recent distance from the centre.
    A reading beyond MARGIN reaches is *wild*, and moves neither. A true shift keeps changing, and so gets in: each
    further wild reading doubles the limit, and after SHIFT_READINGS one that lies near the last is admitted.

    The first `targets` columns are *stuck* while they have repeated a value for longer than their own share of
    repeats makes plausible.

    That suits a synthetic signal, which never rests or switches. Real sensors do, and so get a `SensorGate`.
    """

    saved: tuple[str, ...] = ("centre", "reach", "changes", "last", "streak", "seen", "changed_at", "target_changes")

    def __init__(self, first_readings: Array, targets: int = 1) -> None:
        """Take bearings from `first_readings`, so that even the very first of them can be found wild."""
        bearings = [_bearings(column) for column in first_readings.T]
        self.centre = np.array([each.centre for each in bearings])
        self.reach = np.array([each.reach for each in bearings])
        self.changes = np.array([each.changes for each in bearings])  # how many have been admitted
        self.last = self.centre  # each column's latest reading
        self.streak = np.zeros(len(self.centre))  # wild readings in a row, not counting repeats
        # For each target: how many readings it has had, how many it had at its latest change, and how often it changed.
        self.seen = np.zeros(targets)
        self.changed_at = np.zeros(targets)
        self.target_changes = np.zeros(targets)

    def judge(self, values: Array) -> Array:
        """Return the verdict on each reading: SOUND, STUCK or WILD."""
        return self._verdicts(self._filled_in(values, waits=~np.isnan(values)))

    @property
    def limit(self) -> Array:
        """How far from its centre each column's reading may lie."""
        return _limit(self.centre, self.reach, self.changes)

    def _filled_in(self, values: Array, waits: Array) -> Readings:
        """Return the readings with each missing one as a repeat of the one before, since neither changes anything."""
        filled = np.concatenate([self.last[None], values])
        if not waits.all():
            row_numbers = np.arange(1, len(filled))[:, None]
            latest = np.maximum.accumulate((waits > 0) * row_numbers)  # the row of each column's latest reading
            filled[1:] = np.take_along_axis(filled, latest, axis=0)
        with np.errstate(over="ignore"):
            return Readings(filled[1:], filled[1:] - filled[:-1], waits)

    def _verdicts(self, readings: Readings) -> Array:
        """Return the verdicts. A missing reading is SOUND, and one that is both stuck and wild is WILD."""
        is_present = readings.waits > 0
        verdicts = np.zeros(is_present.shape, np.int8)
        targets = np.s_[:, : len(self.seen)]
        with np.errstate(over="ignore"):
            verdicts[targets] = STUCK * self._stuck(is_present[targets], readings.changes[targets] != 0)
            for start in range(0, len(verdicts), BLOCK):
                is_wild = self._wild(readings.rows(start, start + BLOCK))
                verdicts[start : start + BLOCK][is_wild] = WILD
        return verdicts * is_present

    def _wild(self, readings: Readings) -> Array:
        """Return which readings are wild, and follow the others.

        Many rows are taken at once if none of them is in doubt. Otherwise they are halved.
        """
        x = readings.values
        changed = readings.changes != 0
        distance = abs(x - self.centre)
        limit = self.limit
        is_new = changed | (self.reach == 0)
        wild = is_new & (distance > limit)
        if len(x) > 1 and self._is_in_doubt(readings, wild):
            half = len(x) // 2
            return np.concatenate([self._wild(readings.rows(0, half)), self._wild(readings.rows(half, len(x)))])
        if self.streak.any():
            has_settled = (self.streak >= SHIFT_READINGS) & (abs(x - self.last) <= limit)
            has_no_past = (self.streak > 0) & (self.reach == 0)  # as when a pump starts for the first time
            widened_limit = limit * 2 ** np.maximum(self.streak - 1, 0)
            wild &= (distance > widened_limit) & ~has_settled & ~has_no_past
            wild |= (self.streak > 0) & ~np.logical_or.accumulate(is_new)  # a wild value stays so while it repeats
        taken = is_new & ~wild & (changed | (distance > 0))
        if len(x) == 1 and wild.any():
            excused = self._excused(readings, wild, limit)
            wild &= ~excused
            taken |= excused
        self._follow(x, distance, taken)
        self.last = x[-1]
        self.streak = wild[-1] * (self.streak + changed[-1])
        return wild

    def _is_in_doubt(self, readings: Readings, wild: Array) -> bool:
        """Return whether these rows have to be judged one by one."""
        return bool(wild.any())

    def _excused(self, reading: Readings, wild: Array, limit: Array) -> Array:
        """Return which of one row's wild readings are to be admitted all the same."""
        return np.zeros_like(wild)

    def _follow(self, x: Array, distance: Array, taken: Array) -> None:
        """Move the centre and the reach by the readings that are marked as `taken`."""
        count = taken.sum(axis=0)
        self.changes = self.changes + count
        self.reach = np.maximum(REACH_KEEPS**count * self.reach, distance.max(axis=0, where=taken, initial=0))
        gain = np.maximum(1 - CENTRE_KEEPS**count, count / (self.changes + 1))
        self.centre = self.centre + gain * (x - self.centre).sum(axis=0, where=taken) / np.maximum(count, 1)

    def _stuck(self, present: Array, changed: Array) -> Array:
        """Return which of the targets' readings are stuck, and count them all. The masks are (steps, targets)."""
        is_stuck, counts = self._standstills(present, changed)
        if len(is_stuck):
            self.seen, self.changed_at, self.target_changes = (count[-1] for count in counts)
        return is_stuck

    def _standstills(self, present: Array, changed: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        """Return which readings are stuck, and `seen`, `changed_at` and `target_changes` after each of them."""
        seen = self.seen + present.cumsum(axis=0)
        changes = self.target_changes + changed.cumsum(axis=0)
        changed_at = np.maximum.accumulate(np.where(changed, seen, self.changed_at))
        # This is Laplace's rule of succession, on the readings before the present run of repeats.
        chance_of_a_repeat = (changed_at - changes + 1) / (changed_at + 2)
        repeats = seen - changed_at
        return repeats * np.log(chance_of_a_repeat) < np.log(STUCK_CHANCE), (seen, changed_at, changes)


def _limit(centre: complex | Array, reach: Array, changes: Array) -> Array:
    """Return how far from the centre a reading may lie. A column that has seldom changed gets more room."""
    youth = 1 + (YOUNG_CHANGES / np.maximum(changes, 1)) ** 2
    return np.where(reach > 0, MARGIN * youth * reach, np.maximum(np.abs(centre), FIRST_CHANGE))


class Bearings(NamedTuple):
    """Where one column starts from."""

    centre: complex  # of the readings' own type
    reach: float
    changes: int


def _bearings(column: Array) -> Bearings:
    """Return the bearings that a column's first readings give, leaving out the wild ones."""
    readings = column[~np.isnan(column)]
    if not len(readings):
        return Bearings(column.dtype.type(0), 0.0, 0)
    before_changes = np.flatnonzero(readings[1:] != readings[:-1])
    if len(before_changes) > PRIMING_CHANGES:
        readings = readings[: before_changes[PRIMING_CHANGES] + 1]
    distinct, counts = np.unique(readings, return_counts=True)
    values = np.repeat(distinct, np.minimum(counts, 2))  # so that a marker cannot outvote the readings
    centre = values[len(values) // 2]

    # Going outwards from the median, the first value that the nearer ones would call wild ends the sound ones.
    # The nearer half is always sound.
    with np.errstate(over="ignore"):
        distances = np.sort(abs(values - centre))
        ranks = np.arange(1, len(values))
        is_wild = (distances[1:] > _limit(centre, distances[:-1], ranks)) & (ranks >= len(values) / 2)
    sound = ranks[is_wild].min(initial=len(values))
    return Bearings(centre, float(distances[sound - 1]), int(sound))
