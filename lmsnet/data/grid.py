"""Lays irregular rows on one regular time grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lmsnet.data.recording import Account
from lmsnet.data.times import show_time
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, require_positive
from lmsnet_node.settings import Data

OFF_GRID = 0.35  # of a step
MOST_OFF_GRID = 0.2  # of a sensor's rows
EMPTIEST = 100  # grid steps per step that has a row
HOUR = 3600.0


@dataclass
class Series:
    """One sensor's rows."""

    name: str
    times: Array
    values: Array
    place: Callable[[int], str]  # of a row as first read
    account: Account
    rows: Array  # indices for `place`

    def keep(self, rows: Array, reason: str) -> None:
        """`rows` is a mask or an ordering."""
        before = len(self.times)
        self.times, self.values, self.rows = self.times[rows], self.values[rows], self.rows[rows]
        self.account.skip(reason, before - len(self.times))


@dataclass(frozen=True)
class Grid:
    start: float
    step: float
    steps: int
    is_date: bool

    def label(self, index: int) -> str:
        return show_time(self.start + index * self.step, self.is_date)

    @property
    def step_text(self) -> str:
        if not self.is_date:
            return f"{self.step:.6g}"
        whole = ((size, unit) for size, unit in ((86_400, "D"), (3600, "h"), (60, "min")) if self.step % size == 0)
        size, unit = next(whole, (1, "s"))
        return f"{self.step / size:.6g}{unit}"


def lay_out(sensors: Sequence[Series], data: Data, is_date: bool, is_local: bool) -> tuple[Grid, list[Array]]:
    """Returns each sensor's grid index per remaining row."""
    for sensor in sensors:
        sensor.keep(np.argsort(sensor.times, kind="stable"), "")
        _merge_repeats(sensor, data, is_date, is_local)
    filled = [sensor for sensor in sensors if len(sensor.times)]
    require(filled, "no row has a time; check data.time")
    given = _given_step(data.step, is_date)
    _drop_wild_times(filled, given or _typical_step(filled))
    filled = [sensor for sensor in filled if len(sensor.times)]
    step = given or _common_step(filled)
    if is_local and not data.time_zone:
        _refuse_skipped_hour(filled, step)

    first = min(sensor.times[0] for sensor in filled)
    origin = first + _phase(np.concatenate([sensor.times for sensor in filled]) - first, step)
    slots = [_snap(sensor, origin, step, is_step_given=bool(given)) for sensor in sensors]
    used = np.unique(np.concatenate(slots))
    grid = Grid(origin + used[0] * step, step, int(used[-1] - used[0]) + 1, is_date)
    _require_dense(grid, used - used[0], len(sensors) * len(data.columns()))
    return grid, [indices - used[0] for indices in slots]


def _given_step(step: float | str | None, is_date: bool) -> float | None:
    wanted = 'seconds, or a length such as "10min"' if is_date else "a plain number, since the times are not dates"
    if isinstance(step, str):
        try:
            step = pd.Timedelta(step).total_seconds() if is_date and step.strip()[-1:].isalpha() else float(step)
        except ValueError:
            raise BadInput(f"data.step is {step!r}; write {wanted}") from None
    require_positive("data.step", step)
    return step


def _merge_repeats(sensor: Series, data: Data, is_date: bool, is_local: bool) -> None:
    is_repeat = np.diff(sensor.times, prepend=-np.inf) == 0
    if not is_repeat.any():
        return
    groups = pd.DataFrame(sensor.values).groupby(sensor.times)
    if data.repeats is None and (clashes := (groups.max() > groups.min()).any(axis=1)).any():
        time = clashes.idxmax()
        rows = sensor.rows[sensor.times == time]
        zone = 'If the clocks went back, set data.time_zone, such as "Europe/Paris". ' if is_local else ""
        seems_long = not data.sensor and clashes.mean() > 0.5
        several = "If the file holds several sensors, set data.sensor. " if seems_long else ""
        raise BadInput(
            f"{sensor.place(rows[0])} and {sensor.place(rows[-1])} give different readings of {sensor.name} "
            f'at {show_time(time, is_date)}. {several}{zone}To keep one, set data.repeats to "first", "last" or "mean"'
        )
    merged = groups.agg(data.repeats or "first").to_numpy()
    sensor.keep(~is_repeat, "repeated time")
    sensor.values = merged


def _typical_step(sensors: Sequence[Series]) -> float:
    gaps = np.concatenate([np.diff(sensor.times) for sensor in sensors])
    return float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else 1.0


def _drop_wild_times(sensors: Sequence[Series], step: float) -> None:
    """A few rows at either end are wild if they lie further from the rest than the rest is long."""
    times = np.unique(np.concatenate([sensor.times for sensor in sensors]))
    few = max(len(times) // 100, min(3, len(times) // 5))
    low, high = few, len(times) - 1 - few
    breaks = np.flatnonzero(np.diff(times) > max(times[high] - times[low], 100 * step))
    first = times[breaks[breaks < low].max(initial=-1) + 1]
    last = times[breaks[breaks >= high].min(initial=len(times) - 1)]
    for sensor in sensors:
        sensor.keep((sensor.times >= first) & (sensor.times <= last), "wild time")


def _common_step(sensors: Sequence[Series]) -> float:
    """The median sensor's, so that one odd clock does not spoil the grid. Of two, the rounder."""
    steps = sorted(_fitted_step(sensor) for sensor in sensors if len(sensor.times) > 2)
    middle = steps[(len(steps) - 1) // 2 : len(steps) // 2 + 1]
    alike = [step for step in middle if step < 1.1 * middle[0]]
    return min(alike, key=_digits, default=_typical_step(sensors))


def _digits(number: float) -> int:
    return len(repr(number))


def _fitted_step(sensor: Series) -> float:
    """The slope of time against step count, since the error of a median would add up over a long record."""
    step, gaps, elapsed = _typical_step([sensor]), np.diff(sensor.times), sensor.times - sensor.times[0]
    if not np.allclose(gaps / step, np.round(gaps / step), rtol=0, atol=1e-9):
        step = float(gaps[np.round(gaps / step) == 1].mean())
        for longest in (3, np.inf):  # first within unbroken stretches, whose counts are sure
            strides = np.append(0, np.round(gaps / step))
            frame = pd.DataFrame({"count": strides.cumsum(), "time": elapsed})
            count, time = (frame - frame.groupby((strides > longest).cumsum()).transform("mean")).to_numpy().T
            step = float(count @ time / (count @ count))
    rounded = (float(f"{step:.{digits}g}") for digits in range(1, 7))
    return next((neat for neat in rounded if abs(neat / step - 1) * elapsed[-1] < 0.1 * step), step)


def _refuse_skipped_hour(sensors: Sequence[Series], step: float) -> None:
    """In spring a wall clock skips an hour in the small hours of a Sunday, which looks like a gap."""
    times = np.unique(np.concatenate([sensor.times for sensor in sensors]))
    for at in np.flatnonzero(abs(np.diff(times) - step - HOUR) < step / 2) if step <= HOUR else ():
        after = pd.Timestamp(times[at + 1], unit="s").round("min")
        if after.day_name() == "Sunday" and after.month in (3, 4, 9, 10) and after.hour in (2, 3, 4):
            raise BadInput(
                f"no sensor has rows in the hour before {after}, as if the clocks went forward; "
                'set data.time_zone to where they were, such as "Europe/Paris", or to "UTC" if it is a real gap'
            )


def _phase(times: Array, step: float) -> float:
    """The typical offset from a multiple of the step."""
    turns = np.exp(2j * np.pi * (times / step % 1))
    return round(float(np.angle(turns.mean())) / (2 * np.pi), 9) * step


def _snap(sensor: Series, origin: float, step: float, is_step_given: bool) -> Array:
    """A sensor may keep its own phase. Of several rows for one step, the nearest is used."""
    if not len(sensor.times):
        return np.empty(0, int)
    position = (sensor.times - origin - _phase(sensor.times - origin, step)) / step
    slots = np.round(position)
    miss = abs(position - slots)
    keeps_the_beat = abs(np.diff(position, prepend=-np.inf) - 1) < 0.05  # as a drifting clock does
    is_near = is_step_given | (miss <= OFF_GRID) | keeps_the_beat
    nearest_first = np.lexsort((miss, slots))
    is_best = np.zeros(len(slots), bool)
    is_best[nearest_first[np.diff(slots[nearest_first], prepend=-np.inf) > 0]] = True
    kept = is_near & is_best
    if not is_step_given and (~kept).mean() > MOST_OFF_GRID:
        raise BadInput(
            f"{sensor.place(sensor.rows[kept.argmin()])}: {(~kept).mean():.0%} of the times of {sensor.name} do not "
            f"fit a regular step of {step:.6g}; set data.step, and the row nearest to each step is used"
        )
    sensor.keep(kept, "off the grid")
    return slots[kept].astype(np.int64)


def _require_dense(grid: Grid, used: Array, numbers_per_step: int) -> None:
    if grid.steps <= min(EMPTIEST * len(used) + 10_000, limits.RECORDED_VALUES // numbers_per_step):
        return
    at = int(np.diff(used).argmax())
    limit = f" (the limit is {limits.RECORDED_VALUES:,} numbers)" if grid.steps <= EMPTIEST * len(used) else ""
    raise BadInput(
        f"a step of {grid.step_text} makes a grid of {grid.steps:,} steps for {len(used):,} times, with the longest "
        f"gap from {grid.label(used[at])} to {grid.label(used[at + 1])}; correct those times, raise data.step, "
        f"or split the data{limit}"
    )
