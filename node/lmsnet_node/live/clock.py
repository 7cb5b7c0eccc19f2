"""Places live readings in time, so that lags never cross a gap: by their stamps, or else by when they come."""

from collections import deque
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from math import floor, isfinite, isnan
from typing import Any, NamedTuple

import numpy as np

from lmsnet_node.checkpoint import StateDict, require_names
from lmsnet_node.errors import require
from lmsnet_node.live.lines import Reading
from lmsnet_node.parsing import times
from lmsnet_node.parsing.numbers import SEVERAL
from lmsnet_node.parsing.steps import DAY, burst_gap, neat_step, step_seconds, usual_gap
from lmsnet_node.settings import Data

REMEMBERED_GAPS = 15
BACKWARD_READINGS = 3  # in a row, after which it is the clock that was wrong
UNKNOWN = 2**40  # steps, so many that no lag spans them
# Arrival is a rough clock, so a pause must be long to count, and the pace slow enough to be the sensor's own.
PAUSE_STEPS, PAUSE_S, FASTEST_ARRIVAL_S = 3.5, 2.0, 0.05
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Stamp(NamedTuple):
    seconds: float  # or a plain count
    written: Any
    spell: Callable[[float], Any]  # writes another time alike


class Placed(NamedTuple):
    steps: int  # since the last reading; 0 for one that is to be left out
    stamp: Stamp
    step_length: float = 0.0
    before: float = 0.0  # the time of the last reading


class Timeline:
    """Counts the steps between times. The step is given, or else the last few gaps show it."""

    def __init__(self, step: float | None) -> None:
        self._given = step
        self.is_date = True
        self.last: float | None = None
        self.gaps: deque[float] = deque(maxlen=REMEMBERED_GAPS)
        self.backward = 0  # readings in a row
        self._before_jump: float | None = None  # the time before the last, if the last one was far from it
        self._on_grid = 0.0  # the last reading's place on a given step's grid

    @property
    def step(self) -> float | None:
        return self._given or (
            neat_step(usual_gap(sorted(self.gaps), self.is_date), self.is_date) if self.gaps else None
        )

    def start(self, now: float) -> int:
        self._before_jump, self.last = self.last, now
        self._on_grid, self.backward = now, 0
        return UNKNOWN

    def is_repeat(self, now: float) -> bool:
        """Return whether a reading that equals the last one is near enough to it to be the same message."""
        step = self.step
        near = step / 4 if step else 0.999 * self.is_date
        near = near if self._given or len(self.gaps) > 1 else min(near, 0.999)  # a first gap may be an outage
        return self.last is not None and 0 <= now - self.last <= near

    def steps_to(self, now: float, is_trusted: bool) -> int:
        """Return 1 for the next step, and 0 for a reading to leave out. A time that is not trusted only shows gaps."""
        last, before_jump, step = self.last, self._before_jump, self.step
        if last is None or (before_jump is not None and before_jump < now and not before_jump < last <= now):
            steps = self.start(now)  # if there was a jump, it was one wrong time
            self._before_jump = None
            return steps
        if now < last or (now == last and is_trusted):
            self.backward += now < last
            return self.start(now) if self.backward > BACKWARD_READINGS or not is_trusted else 0
        self.backward = 0
        if self._given:
            steps = self._along_grid(now, self._given) or int(now == last)
        else:
            self.gaps.extend([now - last] if now > last else [])
            step = self.step
            if step and 0 < now - last <= burst_gap(step, self.is_date) and len(self.gaps) > SEVERAL:
                return 0
            self.last = now
            steps = max(floor(min((now - last) / step, UNKNOWN) + 0.5), 1) if step else 1
            is_other_gap = step and now > last and not step / 1.5 <= now - last < 1.5 * step
            if is_other_gap and len(self.gaps) <= SEVERAL:  # so far, either length could be the step
                steps = UNKNOWN
        self._before_jump = last if 1 < steps < UNKNOWN or now - last > DAY else None
        return steps

    def _along_grid(self, now: float, step: float) -> int:
        """The grid gives way a little to each reading, so that a clock may drift."""
        steps = floor(min((now - self._on_grid) / step, UNKNOWN) + 0.25)
        if steps > 0:
            self._on_grid += steps * step
            self._on_grid += 0.1 * min(now - self._on_grid, 0)
            self.last = now
        return max(steps, 0)

    def steps_to_arrival(self, now: float) -> int:
        last, usual, self.last = self.last, self.step, now
        if last is None:
            return UNKNOWN
        self.gaps.append(gap := max(now - last, 1e-6))
        is_paced = usual and (self._given or (len(self.gaps) > 4 and usual >= FASTEST_ARRIVAL_S))
        return round(gap / usual) if usual and is_paced and gap > max(PAUSE_STEPS * usual, PAUSE_S) else 1


class Clock:
    """Reads each reading's time, and says how many steps it lies after the last."""

    def __init__(self, data: Data, warn: Callable[[str], None]) -> None:
        self._data = data
        self._warn = warn
        self._zone = times.zone_named(data.time_zone) if data.time_zone else None
        self._day_first = data.day_first
        self._style = times.Style(times.WRITTEN)
        self._is_local = False
        self._has_marks = False  # whether its dates are of a kind that may start with the day or the month
        self._samples: deque[list[str]] = deque(maxlen=SEVERAL)  # the latest times, by which the style is settled
        self._readable = self._unreadable = 0  # times in all, and in a row
        step = None if data.step is None else step_seconds(data.step)
        self._timeline, self._arrivals = Timeline(step), Timeline(step)
        self._last: Reading | None = None
        self._shared_stamps = 0  # how often unlike readings have had one time, which shows a coarse clock
        self.stalled = 0  # readings in a row that were left out, and whose time did not move

    @property
    def step(self) -> float | None:
        """The time between two readings, if it is given or their stamps show it."""
        return self._timeline.step

    def require_time(self, reading: Reading) -> None:
        """Any thread may call this. A column that is only named like a time may hold anything."""
        cells = _as_text(reading.time_cells)
        if cells and self._is_meant(reading) and not _is_time(cells, self._style):
            style = times.find_style(reading.time_names, [cells], self._data)
            require(_is_time(cells, style), times.complaint(" ".join(cells)))

    def _is_meant(self, reading: Reading) -> bool:
        return reading.is_timed or bool(self._data.time)

    def place(self, reading: Reading, wall_time: float, now: float) -> Placed:
        is_empty = all(map(isnan, reading.values)) and self._readable >= SEVERAL
        if is_empty and reading.time_cells and not _is_time(_as_text(reading.time_cells), self._style):
            return Placed(0, _arrival(wall_time))  # a message, which says nothing about how times are written
        stamp = self._stamp(reading, wall_time) if reading.time_cells else None
        before, step, last = self._timeline.last or 0.0, self._timeline.step or 0.0, self._last
        if stamp:
            placed = Placed(self._steps_to(reading, stamp), stamp, step, before)
        elif reading.time_cells and (self._is_meant(reading) or self._readable >= SEVERAL > self._unreadable):
            complaint = times.complaint(" ".join(_as_text(reading.time_cells)))
            require(self._readable or self._unreadable < SEVERAL, complaint)
            self._warn(f"a reading is left out: {complaint}")
            placed = Placed(0, _arrival(wall_time))
        else:
            before = wall_time - (now - (self._arrivals.last or now))
            placed = Placed(self._arrivals.steps_to_arrival(now), _arrival(wall_time), self._arrivals.step or 0, before)
        is_standing = not stamp or (last is not None and _as_text(reading.time_cells) == _as_text(last.time_cells))
        self.stalled = self.stalled + 1 if not placed.steps and is_standing else 0
        self._last = reading if stamp else last
        return placed

    def _steps_to(self, reading: Reading, stamp: Stamp) -> int:
        """Radios and brokers repeat messages. But a stamp that unlike readings share is too coarse to tell."""
        timeline, is_meant = self._timeline, self._is_meant(reading)
        is_alike = self._last is None or np.array_equal(reading.values, self._last.values, equal_nan=True)
        self._shared_stamps += stamp.seconds == timeline.last and not is_alike and not is_meant
        if is_alike and self._shared_stamps < 2 and timeline.is_repeat(stamp.seconds):
            return 0
        last = timeline.last
        steps = timeline.steps_to(stamp.seconds, is_meant)
        if last is not None and (stamp.seconds < last or (stamp.seconds == last and not steps)):
            outcome = "starts a new series" if steps else "is left out"
            zone = "; if the clocks have gone back, set data.time_zone" if self._is_local and not self._zone else ""
            self._warn(f"the reading of {stamp.written} is no later than the one before, and {outcome}{zone}")
        return steps

    def _stamp(self, reading: Reading, wall_time: float) -> Stamp | None:
        cells = _as_text(reading.time_cells)
        if self._samples and len(self._samples[0]) != len(cells):
            self._samples.clear()
        self._samples.append(cells)
        if self._is_unsettled:
            self._style = times.find_style(reading.time_names, self._samples, self._data)
            self._timeline.is_date = self._style.is_date
        text = " ".join(cells)
        stamp = self._written(text, wall_time) if self._style.patterns else _of_number(text, self._style)
        self._readable += stamp is not None
        self._unreadable = 0 if stamp else self._unreadable + 1
        return stamp

    @property
    def _is_unsettled(self) -> bool:
        return self._readable < SEVERAL or self._unreadable >= SEVERAL - 1

    def _written(self, text: str, wall_time: float) -> Stamp | None:
        parts = times.parts_of(text, self._style)
        if parts.mark and not self._has_marks and not self._is_unsettled:
            return None  # it has lost its first digits
        self._has_marks |= bool(parts.mark)
        if parts.mark and self._day_first is None:
            columns = times.Parts(*(np.array([part]) for part in parts))
            self._day_first = times.day_comes_first(columns, f"a reading has the time {text!r}", wall_time)
        if isnan(seconds := float(parts.seconds(self._day_first))):
            return None
        last = self._timeline.last
        if seconds <= DAY and parts.year == 1970:  # a clock alone, which passes midnight
            seconds += 0 if last is None else DAY * round((last - seconds) / DAY)
            return Stamp(seconds, text, lambda at: times.show_time(at % DAY)[11:19])
        is_local = self._is_local = isnan(parts.offset)
        if is_local and self._zone:
            first, again = (seconds - offset for offset in times.offsets_at(seconds, self._zone))
            seconds = again if last is not None and times.has_gone_back(first - last, self.step) else first
        zone = (self._zone or UTC) if is_local else timezone(timedelta(seconds=parts.offset))
        return Stamp(seconds, text, lambda at: self._spelt(at, zone, is_local))

    def _spelt(self, seconds: float, zone: tzinfo, is_local: bool) -> str:
        moment = (EPOCH + timedelta(seconds=seconds)).astimezone(zone)
        if self._data.time_format:
            return moment.strftime(self._data.time_format)
        return (moment.replace(tzinfo=None) if is_local else moment).isoformat()

    def save(self) -> StateDict | None:
        timeline = self._timeline
        return None if timeline.last is None else {"last": np.array(timeline.last), "gaps": np.array(timeline.gaps)}

    def load(self, memory: StateDict) -> None:
        require_names(memory, ("last", "gaps"), optional=(), owner=self)
        self._timeline.start(float(memory["last"]))
        self._timeline.backward = BACKWARD_READINGS  # so that a feed which starts again earlier loses nothing
        self._timeline.gaps.extend(memory["gaps"].tolist())


def _as_text(cells: Sequence[Any]) -> list[str]:
    return [cell.isoformat() if isinstance(cell, datetime) else str(cell).strip() for cell in cells]


def _is_time(cells: list[str], style: times.Style) -> bool:
    if not style.patterns:
        return _of_number(" ".join(cells), style) is not None
    parts = times.parts_of(" ".join(cells), style)
    return isfinite(parts.seconds(False)) or isfinite(parts.seconds(True))


def _of_number(text: str, style: times.Style) -> Stamp | None:
    number = times.number_in(text)
    if isnan(seconds := float(times.seconds_of_numbers(number, style))):
        return None
    written = int(text) if text.isascii() and text.isdecimal() and number < 2**63 else number

    def spell(at: float) -> float:
        count = at * style.per_second + style.at_1970
        return round(count) if isinstance(written, int) and not style.at_1970 else count

    return Stamp(seconds, written, spell)


def _arrival(wall_time: float) -> Stamp:
    def spell(at: float) -> str:
        return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")

    return Stamp(wall_time, spell(wall_time), spell)
