"""A sensor's gate as it is without hindsight: no verdict depends on a later reading."""

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.guard.readings import BLOCK, PRIMING_CHANGES, SOUND, WILD
from lmsnet_node.guard.sensor_gate import SensorGate

SHARING_REPEATS = 16  # of a doubtful reading, which are given its verdict at once


class RunningGate:
    """Judges readings of shape (steps, columns) as they come. The target is column 0.

    A gate takes its bearings from its first readings. So until it has seen enough, it is made anew from all the
    readings so far, and judges them all again.
    """

    def __init__(self, columns: int, may_be_flat: bool, period: float | None, longest_lag: int = 0) -> None:
        """A `period` says that the target is an angle."""
        self._may_be_flat = may_be_flat
        self._period = period
        self._priming_steps = PRIMING_CHANGES + longest_lag
        self._first_readings = np.empty((0, columns))
        self.gate = SensorGate(self._first_readings, may_be_flat)
        self.is_primed = False

    def judge(self, readings: Array, elapsed: Array | None = None) -> Array:
        """Return the verdicts on these readings. Those on earlier ones come before them, if they were judged again."""
        if self.is_primed:
            verdicts = self.gate.judge(readings, elapsed)
        elif len(self._first_readings) or not np.isnan(readings).all():
            readings = np.concatenate([self._first_readings, readings])
            self._first_readings = readings
            self.gate = SensorGate(readings, self._may_be_flat)
            self.is_primed = len(readings) >= self._priming_steps
            verdicts = self.gate.judge(readings)
        else:
            return np.zeros(readings.shape, np.int8)
        if self._period:  # any angle is possible, however far from the last it seems to lie
            is_an_angle = abs(readings[:, 0]) <= self._period
            verdicts[is_an_angle & (verdicts[:, 0] >= WILD), 0] = SOUND
        return verdicts


def judge_in_order(series: Array, may_be_flat: bool, period: float | None) -> Array:
    """Return the verdicts on one sensor's readings, each made from that reading and the earlier ones alone.

    Judging them one by one would be slow. So a run of readings that are plainly sound goes through the gate at once,
    and so do the repeats of a reading that is not wild.
    """
    running = RunningGate(1, may_be_flat, period)
    verdicts = np.zeros(len(series), np.int8)
    column = series[:, None]
    at = int(np.isfinite(series).argmax())
    while at < len(series):
        run = running.gate.count_plainly_sound(column[at : at + BLOCK]) if running.is_primed else 0
        if not run:
            verdict = running.judge(column[at : at + 1])[-1, 0]
            verdicts[at] = verdict
            at += 1
            if running.is_primed and verdict < WILD:
                run = int(np.logical_and.accumulate(series[at : at + SHARING_REPEATS] == series[at - 1]).sum())
                verdicts[at : at + run] = verdict
        if run:
            running.judge(column[at : at + run])
            at += run
    return verdicts
