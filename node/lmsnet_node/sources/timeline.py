"""How many time steps lie between two live readings, so that lags never cross a gap."""

from collections import deque
from collections.abc import Callable
from math import floor
from statistics import median_high, median_low

from lmsnet_node.parsing.stamps import DAY, Stamp

REMEMBERED_GAPS = 15
BACKWARD_READINGS = 3  # in a row, after which it is the clock that was wrong
UNKNOWN = 2**40  # steps, so many that no lag spans them
# Arrival is a rough clock, so a pause must be long to count, and the pace slow enough to be the sensor's own.
PAUSE_STEPS, PAUSE_S, FASTEST_ARRIVAL_S = 3.5, 2.0, 0.05


def is_same_step(one: float, other: float) -> bool:
    """Return whether two lengths of a time step differ by no more than a measured one may be off."""
    return max(one, other) <= 1.25 * min(one, other)


class Timeline:
    """The step is given, or else the median of the last few gaps."""

    def __init__(self, step: float | None, warn: Callable[[str], None]) -> None:
        self._given, self._warn = step, warn
        self.last: float | None = None
        self.gaps: deque[float] = deque(maxlen=REMEMBERED_GAPS)
        self._on_grid, self._backward = 0.0, 0  # the last reading's place on a given step's grid

    @property
    def step(self) -> float | None:
        return self._given or (median_low(self.gaps) if self.gaps else None)

    def resume(self, last: float, gaps: list[float]) -> None:
        """A feed that starts again from an earlier time loses nothing."""
        self.last, self._on_grid, self._backward = last, last, BACKWARD_READINGS
        self.gaps.extend(gaps)

    def disambiguated(self, stamp: Stamp) -> Stamp:
        """In the hour that comes twice as summer time ends, it is the second if the first has passed."""
        is_hourly = (self.step or 0) >= stamp.again_after
        has_passed = self.last is not None and (stamp.seconds < self.last or (stamp.seconds == self.last and is_hourly))
        return stamp._replace(seconds=stamp.seconds + stamp.again_after) if has_passed else stamp

    def is_no_further(self, stamp: Stamp) -> bool:
        """Whether it is of the same step as the last reading, as a repeated message is."""
        usual = self._given or (median_high(self.gaps) if self.gaps else 0)
        return self.last is not None and 0 <= stamp.seconds - self.last <= usual / 4

    def steps_to(self, stamp: Stamp, is_trusted: bool) -> int:
        """1 for the next step, and 0 for a reading to leave out. A stamp that is not trusted only ever shows gaps."""
        if self.last is None:
            return self._start(stamp)
        gap = (
            (stamp.seconds - self.last + DAY / 2) % DAY - DAY / 2 if stamp.is_clock_only else stamp.seconds - self.last
        )
        if gap < 0 or (gap == 0 and is_trusted):
            self._backward += gap < 0
            if self._backward > BACKWARD_READINGS or not is_trusted:
                return self._start(stamp)
            self._warn(f"the reading of {stamp.written} is no later than the one before, and is left out")
            return 0
        self._backward, usual = 0, self.step
        if self._given:
            return self._along_grid(stamp, gap, self._given) or int(not is_trusted)
        self.last = stamp.seconds
        if gap > 0:
            self.gaps.append(gap)
        if usual and len(self.gaps) <= 3 and 0 < 1.5 * gap < usual:  # what it took for the step was a gap
            return UNKNOWN
        return max(floor(gap / usual + 0.5), 1) if usual else 1

    def _along_grid(self, stamp: Stamp, gap: float, step: float) -> int:
        """The grid gives way a little to each reading, so that a clock may drift."""
        assert self.last is not None
        offset = gap + self.last - self._on_grid
        if (steps := floor(offset / step + 0.25)) < 1:
            return 0
        early = min(offset - steps * step, 0)
        self.last, self._on_grid = stamp.seconds, stamp.seconds - (offset - steps * step) + 0.1 * early
        return steps

    def steps_to_arrival(self, now: float) -> int:
        """For a reading without a time."""
        last, usual, self.last = self.last, self.step, now
        if last is None:
            return UNKNOWN
        self.gaps.append(gap := now - last)
        is_paced = usual and (self._given or (len(self.gaps) > 4 and usual >= FASTEST_ARRIVAL_S))
        return round(gap / usual) if usual and is_paced and gap > max(PAUSE_STEPS * usual, PAUSE_S) else 1

    def _start(self, stamp: Stamp) -> int:
        self.last, self._on_grid, self._backward = stamp.seconds, stamp.seconds, 0
        return UNKNOWN
