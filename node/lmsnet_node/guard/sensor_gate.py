"""The gate for real sensors, which switch, pulse, rest, fall silent and send markers."""

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.guard.levels import ALIKE_FACTOR, RECURRING_VISITS, FarLevels
from lmsnet_node.guard.markers import is_marker
from lmsnet_node.guard.readings import IMPOSSIBLE, SOUND, STUCK, WILD, Gate, Readings

ABSURD = 1e15  # times a column's level; such a number is a marker too, as 3.4e38 is
RANGE_MARGIN = 0.25  # of the range: how far outside it a true reading may happen to equal a marker
NEAR_ZERO = 0.05  # of the range
SWITCHING_CHANGE = 30.0  # times the usual change
# Each such number of silent steps widens the limit by once its size.
GAP_STEPS = 16
WIDEST_AFTER_A_GAP = 32.0
NEVER_READ = -1.0
# A target whose standstills have ended this often, and make up this share of its readings, rests by nature.
USUAL_RESTS = 2
RESTING_SHARE = 0.02
FAR_OUTSIDE = 3.0  # times the range
RESTS = ("ended_rests", "resting_readings", "is_resting")


class SensorGate(Gate):
    """A `Gate` that knows what healthy sensors do.

    - A far level is admitted once it has lasted or recurred, unless it is a marker.
    - A marker is IMPOSSIBLE unless it lies within the range of the sound readings, or just outside.
    - A target that stands still is not stuck if it is off, at an end of its range, or at a level that it jumped to.
      Nor is one that has often stood still and gone on, as a battery at its limit or a day's yield does.
    - After a gap, a reading may lie further from the centre.
    """

    saved = (*Gate.saved, "low", "high", "silent_steps", "levels", "last_change", "log_changes", *RESTS)
    optional = RESTS

    def __init__(self, first_readings: Array, may_be_flat: bool = False) -> None:
        """Take bearings from those first readings that are not markers. The target is column 0."""
        measured = np.where(is_marker(first_readings), np.nan, first_readings)
        super().__init__(measured, targets=1)
        self._may_be_flat = may_be_flat
        # The range of the sound readings.
        self.low = self.centre
        self.high = self.centre
        with np.errstate(over="ignore"):
            self._widen_range(measured, abs(measured - self.centre) <= self.reach)
        self.silent_steps = np.full(len(self.centre), NEVER_READ)  # since each column's last reading
        self.levels = FarLevels()
        # A rest is a run of the target's readings that seem stuck.
        self.ended_rests = 0
        self.resting_readings = 0
        self.is_resting = 0  # or 1
        self.last_change = 0.0  # the size of the target's latest change
        self.log_changes = 0.0  # the sum of the logarithms of all those sizes

    def judge(self, values: Array, elapsed: Array | None = None) -> Array:
        """Return the verdict on each reading. `elapsed` gives the time steps before each row, if not always one."""
        is_refused_marker = self._are_refused_markers(values)
        waits = self._waits(~np.isnan(values) & ~is_refused_marker, elapsed)
        readings = self._filled_in(values, waits)
        verdicts = self._verdicts(readings)
        is_sound = (waits > 0) & (verdicts != WILD)
        is_stuck = verdicts[:, 0] == STUCK
        if is_stuck.any():
            verdicts[is_stuck & self._could_be_resting(readings, is_sound[:, 0]), 0] = SOUND
        if self.is_resting or is_stuck.any():
            self._note_rests(verdicts[waits[:, 0] > 0, 0] == STUCK)
            verdicts[(verdicts == STUCK) & self.rests_by_nature] = SOUND
        self._widen_range(readings.values, is_sound)
        self._note_changes(abs(readings.changes[:, 0]))
        verdicts[is_refused_marker] = IMPOSSIBLE
        return verdicts

    def count_plainly_sound(self, values: Array) -> int:
        """Return how many of these rows, from the first on, give no cause for doubt. The gate does not change."""
        readings = self._filled_in(values, waits=~np.isnan(values))
        is_present = readings.waits > 0
        is_stuck, _ = self._standstills(is_present[:, :1], readings.changes[:, :1] != 0)
        with np.errstate(over="ignore"):
            is_far = abs(values - self.centre) > self.limit
        is_doubtful = is_far | is_stuck | (self.streak > 0) | self._are_refused_markers(values)
        is_plain = ~(is_doubtful & is_present).any(axis=1)
        return int(np.logical_and.accumulate(is_plain).sum())

    @property
    def rests_by_nature(self) -> bool:
        return bool(self.ended_rests >= USUAL_RESTS and self.resting_readings > RESTING_SHARE * self.seen[0])

    def _note_rests(self, is_still: Array) -> None:
        """Count the rests that end among these readings of the target, and the readings that belong to rests."""
        states = np.append(self.is_resting, is_still)
        self.ended_rests += int((np.diff(states) < 0).sum())
        self.resting_readings += int(is_still.sum())
        self.is_resting = int(states[-1])

    def is_within_range(self, values: Array) -> Array:
        """Return which values lie among the sound readings so far, or just outside them."""
        size = abs(values)
        margin = np.clip(RANGE_MARGIN * (self.high - self.low), 0.02 * size, 0.5 * size)
        return (values >= self.low - margin) & (values <= self.high + margin)

    def _are_refused_markers(self, values: Array) -> Array:
        """Return which values are markers or absurdly large, and do not lie among the sound readings."""
        suspects = is_marker(values) | (abs(values) / ABSURD > np.maximum(abs(self.centre), 1))
        return suspects & ~self.is_within_range(values) if suspects.any() else suspects

    def _waits(self, is_present: Array, elapsed: Array | None) -> Array:
        """Return for each reading the time steps since its column's last, and 0 where there is no reading."""
        times = np.arange(1.0, len(is_present) + 1) if elapsed is None else np.cumsum(elapsed, dtype=float)
        read_before = np.where(self.silent_steps == NEVER_READ, -np.inf, -self.silent_steps)
        read_now = np.where(is_present, times[:, None], -np.inf)
        read_at = np.maximum.accumulate(np.concatenate([read_before[None], read_now]))
        if len(times):
            self.silent_steps = np.where(np.isfinite(read_at[-1]), times[-1] - read_at[-1], NEVER_READ)
        waits = times[:, None] - read_at[:-1]
        return is_present * np.where(np.isfinite(waits), waits, 1)

    def _is_in_doubt(self, readings: Readings, wild: Array) -> bool:
        # The repeats of a wild reading are counted one by one too, since they may show a new level.
        return bool(wild.any() or (self.streak.any() and readings.waits[:, self.streak > 0].any()))

    def _excused(self, reading: Readings, wild: Array, limit: Array) -> Array:
        """Return which of one row's wild readings a gap explains, or lie at a level that has become ordinary."""
        values = reading.values[0]
        waits = reading.waits[0]
        widening = np.minimum(1 + (waits - 1) / GAP_STEPS, WIDEST_AFTER_A_GAP)
        candidates = wild[0] & (waits > 0) & ~is_marker(values)
        excused = candidates & (waits > 1) & (abs(values - self.centre) <= widening * limit)
        for column in np.flatnonzero(candidates & ~excused).tolist():
            wild_before = float(self.last[column]) if self.streak[column] else None
            value = float(values[column])
            centre = float(self.centre[column])
            now = float(self.changes[column])
            excused[column] = self.levels.visit(column, value, centre, wild_before, now)
        return excused[None]

    def _could_be_resting(self, readings: Readings, is_sound: Array) -> Array:
        """Return for each row whether it would be normal for the target to stand still at its value."""
        target = readings.values[:, 0]
        sizes = abs(readings.changes[:, 0])
        low = np.minimum.accumulate(np.where(is_sound, target, np.inf)).clip(max=self.low[0])
        high = np.maximum.accumulate(np.where(is_sound, target, -np.inf)).clip(min=self.high[0])
        is_at_an_end = (target <= low) | (target >= high)
        near_zero = NEAR_ZERO * (high - low)
        is_off = (target == 0) | ((abs(target) <= near_zero) & (low >= -near_zero))

        # A sensor that freezes repeats its last ordinary reading. One that is switched jumps to its new value.
        latest = np.maximum.accumulate((sizes > 0) * np.arange(1, len(sizes) + 1))
        arrival = np.append(self.last_change, sizes)[latest]
        log_changes = self.log_changes + np.log(sizes[sizes > 0]).sum()
        usual_change = np.exp(log_changes / max(self.target_changes[0], 1))
        was_switched = arrival > SWITCHING_CHANGE * usual_change
        return self._may_be_flat | is_at_an_end | is_off | was_switched

    def _widen_range(self, values: Array, is_sound: Array) -> None:
        self.low = np.minimum(self.low, values.min(axis=0, where=is_sound, initial=np.inf))
        self.high = np.maximum(self.high, values.max(axis=0, where=is_sound, initial=-np.inf))

    def _note_changes(self, sizes: Array) -> None:
        sizes = sizes[(sizes > 0) & (sizes < np.inf)]
        if len(sizes):
            self.last_change = sizes[-1]
            self.log_changes = self.log_changes + np.log(sizes).sum()


def judge_recording(values: Array, may_be_flat: bool = False) -> Array:
    """Return the verdicts on a whole recording, whose target is column 0. They are made with hindsight."""
    if np.iscomplexobj(values):  # which comes from a radio or a formula, and not from a logger
        return Gate(values, targets=int(not may_be_flat)).judge(values)
    gate = SensorGate(values, may_be_flat)
    verdicts = gate.judge(values)
    if (gate.is_within_range(values) & (verdicts == IMPOSSIBLE)).any():
        # True readings were taken for markers before the range was known.
        informed = SensorGate(values, may_be_flat)
        informed.low = gate.low
        informed.high = gate.high
        gate = informed
        verdicts = gate.judge(values)
    is_within_range = gate.is_within_range(values)
    for column in np.flatnonzero((verdicts == WILD).any(axis=0)):
        rows = np.flatnonzero(~np.isnan(values[:, column]) & (verdicts[:, column] != IMPOSSIBLE))
        cells = (rows, column)
        verdicts[cells] = _reconsidered(
            values[cells], verdicts[cells], is_within_range[cells], gate.low[column], gate.high[column]
        )
    return verdicts


def _reconsidered(series: Array, verdicts: Array, is_within_range: Array, low: float, high: float) -> Array:
    """Return one column's verdicts, with the wild readings judged again by the whole series and its sound range.

    Some prove ordinary, and some impossible. The others stay wild: they are real but sudden, and leaving them out of
    the scores would flatter every method.
    """
    is_wild = verdicts == WILD
    with np.errstate(over="ignore"):
        is_ordinary = is_within_range & _jumps_recur(series, is_wild)
        is_far_outside = np.maximum(low - series, series - high) > FAR_OUTSIDE * (high - low)
        is_lone = ~_are_in_a_pulse(series, is_wild, centre=(low + high) / 2)
        is_impossible = is_marker(series) | (is_far_outside & is_lone)
    revised = verdicts.copy()
    revised[is_wild & is_ordinary] = SOUND
    revised[is_wild & is_impossible] = IMPOSSIBLE
    return revised


def _jumps_recur(series: Array, is_wild: Array) -> Array:
    """Return for each reading whether the series often jumps as it did from the last sound reading to this one."""
    last_sound = np.maximum.accumulate(np.where(is_wild, np.argmin(is_wild), np.arange(len(series))))
    jumps = series - series[last_sound]
    changes = np.sort(np.diff(series))
    bounds = np.sort([jumps / ALIKE_FACTOR, jumps * ALIKE_FACTOR], axis=0)
    return changes.searchsorted(bounds[1], "right") - changes.searchsorted(bounds[0]) >= RECURRING_VISITS


def _are_in_a_pulse(series: Array, is_wild: Array, centre: float) -> Array:
    """Return which readings stand beside a wild one that is alike but not equal, as those of one real pulse do."""
    heights = series - centre
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = heights[1:] / heights[:-1]
    are_alike = (ratios >= 1 / ALIKE_FACTOR) & (ratios <= ALIKE_FACTOR) & (ratios != 1)
    are_a_pair = are_alike & is_wild[1:] & is_wild[:-1]
    return np.append(are_a_pair, False) | np.append(False, are_a_pair)
