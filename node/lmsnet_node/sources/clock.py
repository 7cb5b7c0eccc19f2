"""Places live readings in time: by their stamps where they have any, and otherwise by when they come."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lmsnet_node.errors import BadInput, setting
from lmsnet_node.memory import Memory, require_names
from lmsnet_node.parsing.stamps import Stamp, Stamps, step_seconds
from lmsnet_node.settings import Data
from lmsnet_node.sources.timeline import Timeline

if TYPE_CHECKING:
    from lmsnet_node.sources.live import Reading


class Placed(NamedTuple):
    steps: int  # since the last reading; 0 for one that is to be left out
    stamp: Stamp
    step_length: float = 0.0


class Clock:
    def __init__(self, data: Data, warn: Callable[[str], None]) -> None:
        self._data, self._warn = data, warn
        self._stamps = Stamps(data.time_format, data.day_first, data.time_zone)
        step = None if data.step is None else step_seconds(data.step)
        self._timeline, self._arrivals = Timeline(step, warn), Timeline(step, warn)
        self._last_values: Sequence[float] = ()
        self._last_cells: Sequence[Any] = ()
        self._has_begun = self._is_coarse = self._has_doubted = False
        self.stalled = 0  # readings in a row that were left out, and whose time did not move

    @property
    def step(self) -> float | None:
        """The time between two readings, if it is given or their stamps show it."""
        return self._timeline.step

    def require_time(self, reading: "Reading") -> None:
        """Any thread may. A column that is only named like a time may hold anything."""
        if reading.time_cells and self._is_meant(reading) and not self._stamps.read(reading.time_cells):
            fix = f"describe the spelling with data.time_format, as in {setting('time_format', '%d.%m.%Y %H:%M')}"
            raise BadInput(f"{_written(reading)!r} is not a time; {fix}")

    def _is_meant(self, reading: "Reading") -> bool:
        return reading.is_timed or bool(self._data.time)

    def place(self, reading: "Reading", wall_time: float, now: float) -> Placed:
        stamp = self._stamps.read(reading.time_cells) if reading.time_cells else None
        if stamp:
            placed = self._by_stamp(reading, self._timeline.disambiguated(stamp))
        elif reading.time_cells and self._is_meant(reading):
            if not self._has_begun and any(reading.time_cells):
                self.require_time(reading)
            self._warn(f"{_written(reading)!r} is not a time, so its reading is left out")
            placed = Placed(0, Stamp.of_clock(wall_time))
        else:
            placed = Placed(self._arrivals.steps_to_arrival(now), Stamp.of_clock(wall_time), self._arrivals.step or 0)
        has_stalled = not placed.steps and (not stamp or reading.time_cells == self._last_cells)
        self.stalled, self._last_cells = (self.stalled + 1) * has_stalled, reading.time_cells
        self._has_begun |= bool(placed.steps)
        return placed

    def _by_stamp(self, reading: "Reading", stamp: Stamp) -> Placed:
        """Radios and brokers repeat messages. But a stamp that unlike readings share is too coarse to tell."""
        timeline, is_alike = self._timeline, np.array_equal(reading.values, self._last_values, equal_nan=True)
        if stamp.is_doubtful and not self._has_doubted:
            self._has_doubted = True
            self._warn(
                f"{stamp.written!r} is read with the month first; if the day is, add {setting('day_first', True)}"
            )
        self._is_coarse |= stamp.seconds == timeline.last and not is_alike and not self._is_meant(reading)
        if is_alike and not self._is_coarse and timeline.is_no_further(stamp):
            return Placed(0, stamp)
        self._last_values = reading.values
        return Placed(timeline.steps_to(stamp, self._is_meant(reading)), stamp, timeline.step or 0)

    def save(self) -> Memory | None:
        timeline = self._timeline
        return None if timeline.last is None else {"last": np.array(timeline.last), "gaps": np.array(timeline.gaps)}

    def load(self, memory: Memory) -> None:
        require_names(memory, ("last", "gaps"), optional=(), owner=self)
        self._timeline.resume(float(memory["last"]), memory["gaps"].tolist())


def _written(reading: "Reading") -> str:
    return " ".join(map(str, reading.time_cells))[:40]
