"""Lays irregular rows on one regular time grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from lmsnet.data import steps
from lmsnet.data.series import Series
from lmsnet.data.times import show_time
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, setting
from lmsnet_node.settings import Data

OFF_GRID = 0.35  # of a step
MOST_OFF_GRID = 0.2  # of a sensor's rows
EMPTIEST = 100  # grid steps per step that has a row
PHASE_SAMPLE = 20_000
SHORTEST_MONTH = 28 * 24 * steps.HOUR


@dataclass(frozen=True)
class Grid:
    start: float
    step: float
    steps: int
    is_date: bool
    dates: tuple[float, ...] = ()  # those of the rows, if the step is in months, which differ in length

    def label(self, index: int) -> str:
        time = self.start + index * self.step
        nearest = min(self.dates, key=lambda date: abs(date - time), default=time)
        return show_time(nearest if abs(nearest - time) < OFF_GRID * self.step else time, self.is_date)

    def labels(self, indices: Array) -> pa.Array:
        """The same for many, which is quick where the times are whole."""
        times = self.start + indices * self.step
        if self.dates or (times % 1).any() or abs(times).max(initial=0) >= 1e11:
            return pa.array(map(self.label, indices.tolist()), pa.string())
        return pa.array(times.astype(np.int64), pa.timestamp("s") if self.is_date else pa.int64()).cast(pa.string())

    @property
    def step_text(self) -> str:
        return steps.step_text(self.step, self.is_date)


class OffGrid(Exception):
    """Says which rows fit no regular step."""


def lay_out(sensors: Sequence[Series], data: Data, is_date: bool, is_local: bool) -> tuple[Grid, list[Array]]:
    """Returns each sensor's grid index per remaining row. Rows with no reading have no say in the grid."""
    for sensor in sensors:
        sensor.sort_and_merge(data, is_date, is_local)
    require(any(len(sensor.times) for sensor in sensors), "no row has a time; check data.time")
    given = steps.given_step(data.step, is_date)
    _drop_wild_times(sensors, given or steps.typical_step(_reading_times(sensors)))
    times = _reading_times(sensors)
    step = given or (steps.step_for_holding if data.hold else steps.common_step)(times, is_date)
    if is_local and not data.time_zone:
        _refuse_skipped_hour(sensors, step)

    origin = min(each[0] for each in times)
    if data.hold:
        slots = [_next_slots(sensor, origin, step) for sensor in sensors]
    else:
        if data.hold is None and _logs_only_changes(sensors, times, step):
            raise BadInput(
                f"{sensors[0].place(0)}: no row repeats the reading before it, and many steps have no row. If a row is "
                f"written only on change, use {_holding(times, given, is_date)}; "
                f"if those are gaps, {setting('hold', False)}"
            )
        origin += _common_phase(times, origin, step)
        try:
            slots = [_snap(sensor, origin, step, is_step_given=bool(given)) for sensor in sensors]
        except OffGrid as error:
            raise BadInput(
                f"{error} do not fit a regular step of {steps.step_text(step, is_date)}. If a reading stands until the "
                f"next row, use {_holding(times, given, is_date)}; to take the row nearest to each step, "
                f"{setting('step', _as_setting(step, is_date))}"
            ) from None
    used = _distinct(slots)
    dates = _distinct([sensor.times for sensor in sensors]).tolist() if is_date and step > SHORTEST_MONTH else ()
    grid = Grid(origin + used[0] * step, step, int(used[-1] - used[0]) + 1, is_date, tuple(dates))
    _require_dense(grid, used - used[0], len(sensors) * len(data.used_columns()), bool(data.hold))
    for indices in slots:
        indices -= used[0]
    return grid, slots


def _reading_times(sensors: Sequence[Series]) -> list[Array]:
    return [times for s in sensors if len(times := s.reading_times)] or [s.times for s in sensors if len(s.times)]


def _distinct(runs: Sequence[Array]) -> Array:
    """The values of some sorted runs, in order. Most sensors share their times, so runs are merged by halves."""
    half = len(runs) // 2
    values = np.concatenate([_distinct(runs[:half]), _distinct(runs[half:])] if half > 2 else runs)
    values.sort(kind="stable")
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]


def _as_setting(step: float, is_date: bool) -> str | float:
    return steps.step_text(step, is_date) if is_date else step


def _holding(times: Sequence[Array], given: float | None, is_date: bool) -> str:
    step = given or steps.step_for_holding(times, is_date)
    return f"{setting('hold', True)} {setting('step', _as_setting(step, is_date))}"


def _drop_wild_times(sensors: Sequence[Series], step: float) -> None:
    """A few rows at either end are wild if they lie further from the rest than the rest is long."""
    times = _distinct([sensor.times for sensor in sensors])
    few = max(len(times) // 100, min(3, len(times) // 5))
    low, high = few, len(times) - 1 - few
    breaks = np.flatnonzero(np.diff(times) > max(times[high] - times[low], 100 * step))
    first = times[breaks[breaks < low].max(initial=-1) + 1]
    last = times[breaks[breaks >= high].min(initial=len(times) - 1)]
    for sensor in sensors:
        sensor.keep((sensor.times >= first) & (sensor.times <= last), "wild time")


def _refuse_skipped_hour(sensors: Sequence[Series], step: float) -> None:
    """In spring a wall clock skips an hour in the small hours of a Sunday, which looks like a gap."""
    times = _distinct([sensor.times for sensor in sensors])
    for at in np.flatnonzero(abs(np.diff(times) - step - steps.HOUR) < step / 2) if step <= steps.HOUR else ():
        after = pd.Timestamp(times[at + 1], unit="s").round("min")
        if after.day_name() == "Sunday" and after.month in (3, 4, 9, 10) and after.hour in (2, 3, 4):
            raise BadInput(
                f"no sensor has rows in the hour before {after}, as if the clocks went forward; name the place, as in "
                f"{setting('time_zone', 'Europe/Paris')}, or if it is a real gap, use {setting('time_zone', 'UTC')}"
            )


def _logs_only_changes(sensors: Sequence[Series], times: Sequence[Array], step: float) -> bool:
    """A coarse reading that is sampled at a fixed pace often repeats. One that is logged on change never does."""
    if np.concatenate([np.diff(each[:PHASE_SAMPLE]) > 1.5 * step for each in times]).sum() < 0.25 * sum(
        min(len(each), PHASE_SAMPLE) for each in times
    ):
        return False
    changes = np.concatenate([np.diff(sensor.values[:PHASE_SAMPLE, 0].real) for sensor in sensors])
    changes = changes[np.isfinite(changes)]
    if len(changes) < 20 or min((changes > 0).mean(), (changes < 0).mean()) < 0.1 or (changes == 0).mean() > 0.1:
        return False
    return bool((abs(changes) < 1.5 * abs(changes[changes != 0]).min()).mean() > 0.6)


def _mean_turn(times: Array, step: float) -> complex:
    """Its angle is the times' typical offset from a multiple of the step, and its size is how well they agree."""
    return complex(np.exp(2j * np.pi * (times[:: len(times) // PHASE_SAMPLE + 1] / step % 1)).mean())


def _phase(times: Array, step: float) -> float:
    return round(float(np.angle(_mean_turn(times, step))) / (2 * np.pi), 9) * step


def _common_phase(sensors: Sequence[Array], origin: float, step: float) -> float:
    """Sensors that are polled in turn share none. Then one turn, from the earliest row on, is one step."""
    times = np.concatenate(sensors) - origin
    if abs(_mean_turn(times, step)) > 0.3:
        return _phase(times, step)
    first, *others = (_phase(each - origin, step) for each in sorted(sensors, key=lambda each: each[0]))
    return first + max(((phase - first) % step for phase in others), default=0) / 2


def _next_slots(sensor: Series, origin: float, step: float) -> Array:
    """Each row counts from the first step that is not before it, unless a later row does so too."""
    slots = np.ceil((sensor.times - origin) / step - 1e-6).astype(np.int64)
    is_last = np.diff(slots, append=np.inf) > 0
    sensor.keep(is_last, "replaced within its step")
    return slots[is_last]


def _snap(sensor: Series, origin: float, step: float, is_step_given: bool) -> Array:
    """A sensor may keep its own phase. Of several rows for one step, the nearest is used."""
    if not len(sensor.times):
        return np.empty(0, int)
    has_reading = ~sensor.is_blank
    phase = _phase(sensor.reading_times - origin, step) if has_reading.any() else 0.0
    position = (sensor.times - origin - phase) / step
    keeps_the_beat = np.append(False, abs(np.diff(position) - 1) < 0.05)  # as a drifting clock does
    slots = np.round(position)
    miss = np.abs(position - slots, out=position)
    kept = is_step_given | (miss <= OFF_GRID) | keeps_the_beat
    # A row with no reading may be a step to forecast, but only if it is as punctual as the others.
    kept &= has_reading | keeps_the_beat | (miss <= miss.max(where=kept & has_reading, initial=0) + 1e-3)
    if (slots[1:] == slots[:-1]).any():
        nearest_first = np.lexsort((miss, sensor.is_blank, slots))
        kept[nearest_first[np.diff(slots[nearest_first], prepend=-np.inf) == 0]] = False
    is_lost = has_reading & ~kept
    if not is_step_given and is_lost.sum() > MOST_OFF_GRID * has_reading.sum():
        share = is_lost.sum() / has_reading.sum()
        raise OffGrid(f"{sensor.place(int(is_lost.argmax()))}: {share:.0%} of the times of {sensor.name}")
    sensor.keep(kept, "off the grid")
    return slots[kept].astype(np.int64)


def _require_dense(grid: Grid, used: Array, numbers_per_step: int, is_held: bool) -> None:
    is_dense = is_held or grid.steps <= EMPTIEST * len(used) + 10_000
    if is_dense and grid.steps <= limits.RECORDED_VALUES // numbers_per_step:
        return
    at = int(np.diff(used).argmax())
    limit = f" (the limit is {limits.RECORDED_VALUES:,} numbers)" if is_dense else ""
    raise BadInput(
        f"a step of {grid.step_text} makes a grid of {grid.steps:,} steps for {len(used):,} times, with the longest "
        f"gap from {grid.label(used[at])} to {grid.label(used[at + 1])}; correct those times, raise data.step, "
        f"or split the data{limit}"
    )
