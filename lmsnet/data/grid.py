"""Lays each sensor's irregular rows on one regular time grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from lmsnet.data.sheets import Sheet
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, setting
from lmsnet_node.parsing import steps
from lmsnet_node.parsing.headers import names_a_sensor
from lmsnet_node.parsing.numbers import is_number
from lmsnet_node.parsing.times import show_time
from lmsnet_node.settings import Data

OFF_GRID = 0.35  # of a step
MOST_OFF_GRID = 0.2  # of a sensor's rows
EMPTIEST = 100  # grid steps per step that has a row
PHASE_SAMPLE = 20_000
SHORTEST_MONTH = 28 * 24 * steps.HOUR


@dataclass
class Account:
    """What became of one sensor's rows."""

    rows: int = 0
    skipped: dict[str, int] = field(default_factory=dict)

    def skip(self, reason: str, count: int | np.integer) -> None:
        if count:
            self.skipped[reason] = self.skipped.get(reason, 0) + int(count)


@dataclass
class Piece:
    """The rows that one sheet has for one sensor."""

    sheet: Sheet
    rows: Array
    times: Array | None
    values: Array  # (rows, columns)
    is_blank: Array  # the row has no reading at all, as when it notes an event
    is_invalid: Array  # a reading was outside its valid range


class Series:
    def __init__(self, name: str, pieces: list[Piece]) -> None:
        self.name, self._sources = name, [(piece.sheet, piece.rows) for piece in pieces]
        self.values, self.is_blank, self.is_invalid = (
            np.concatenate([getattr(piece, part) for piece in pieces]) for part in ("values", "is_blank", "is_invalid")
        )
        self.rows = np.arange(len(self.values), dtype=np.int32)  # as first read
        dated = [piece.times for piece in pieces if piece.times is not None]
        self.times: Array = np.concatenate(dated) if dated else self.rows
        self.account = Account(len(self.rows))

    @property
    def reading_times(self) -> Array:
        return self.times[~self.is_blank] if self.is_blank.any() else self.times

    def keep(self, rows: Array, reason: str) -> None:
        """`rows` is a mask or an ordering."""
        if rows.dtype != bool or not rows.all():
            before = len(self.times)
            self.times, self.values, self.rows = self.times[rows], self.values[rows], self.rows[rows]
            self.is_blank, self.is_invalid = self.is_blank[rows], self.is_invalid[rows]
            self.account.skip(reason, before - len(self.times))

    def drop_bursts(self, longest_gap: float) -> None:
        """Keep only the first of the readings that follow each other this closely."""
        gaps = np.diff(self.times, prepend=-np.inf)
        self.keep((gaps > longest_gap) | np.roll(self.is_blank, 1), "part of a burst")

    def source(self, index: int) -> tuple[Sheet, int]:
        """The sheet and the row that an entry came from."""
        row = int(self.rows[index])
        for sheet, rows in self._sources:
            if row < len(rows):
                return sheet, int(rows[row])
            row -= len(rows)
        raise IndexError(index)

    def place(self, index: int) -> str:
        sheet, row = self.source(index)
        return sheet.place(row)

    def sort_and_merge(self, data: Data, is_date: bool, is_local: bool) -> None:
        """Leaves one row for each time, in order."""
        if (np.diff(self.times) > 0).all():
            return
        self.keep(np.lexsort((self.is_blank, self.times)), "")
        is_repeat = np.diff(self.times, prepend=-np.inf) == 0
        if not is_repeat.any():
            return
        groups = pd.DataFrame(self.values).groupby(self.times)
        if data.repeats is None and (clashes := (groups.max() > groups.min()).any(axis=1)).any():
            first, *others = np.flatnonzero(self.times == clashes.idxmax()).tolist()
            second = next(at for at in others if not np.array_equal(self.values[first], self.values[at], True))
            advice = self._advice(first, second, clashes.mean(), data, is_local)
            raise BadInput(
                f"{self.place(first)} and {self.place(second)} give different readings of {self.name} at "
                f"{show_time(self.times[first], is_date)}. {advice}"
            )
        merged = groups.agg(data.repeats or "first").to_numpy()
        self.keep(~is_repeat, "repeated time")
        self.values = merged

    def _advice(self, first: int, second: int, share: float, data: Data, is_local: bool) -> str:
        """Merging is right only for readings of one thing, so it is not offered where there are signs of two."""
        (sheet, row), (other, other_row) = self.source(first), self.source(second)
        used = {at for name in (*data.time_columns, *data.used_columns()) for at in sheet.header.matches(name)}
        for at, name in enumerate(sheet.header.names if share > 0.1 else ()):
            if at in used or len(other.header.matches(name)) != 1 or len(sheet.header.matches(name)) != 1:
                continue
            ours, theirs = sheet.text(name)[row].as_py(), other.text(name)[other_row].as_py()
            if ours != theirs and (names_a_sensor(name) or not (is_number(ours) or is_number(theirs) or data.wide)):
                sensor = "" if data.sensor or data.wide else f", or if it names sensors, {setting('sensor', name)}"
                return f"They differ in {name}: keep one kind with {setting(f'where.{name}', ours)}{sensor}"
        if share > 0.5 and sheet is not other:
            return "These files seem to hold different sensors under one name; read them apart, or rename one"
        keep = f'{setting("repeats", "mean")}, or "first" or "last"'
        if share > 0.5:
            return f"Add any finer column to data.time. Only if one sensor read several times at once, use {keep}"
        zone = f"If the clocks went back, name the place, as in {setting('time_zone', 'Europe/Paris')}. " * is_local
        return f"{zone}To keep one reading, use {keep}"


@dataclass(frozen=True)
class Grid:
    start: float
    step: float
    steps: int
    is_date: bool
    drift: float = 0.0  # how much longer than `step` the loggers really take
    dates: tuple[float, ...] = ()  # those of the rows, if the step is in months, which differ in length

    def label(self, index: int) -> str:
        time = self.start + index * (self.step + self.drift)
        nearest = min(self.dates, key=lambda date: abs(date - time), default=time)
        return show_time(nearest if abs(nearest - time) < OFF_GRID * self.step else time, self.is_date)

    def labels(self, indices: Array) -> pa.Array:
        """The same for many, which is quick where the times are whole."""
        times = self.start + indices * (self.step + self.drift)
        if self.dates or (times % 1).any() or abs(times).max(initial=0) >= 1e11:
            return pa.array(map(self.label, indices.tolist()), pa.string())
        return pa.array(times.astype(np.int64), pa.timestamp("s") if self.is_date else pa.int64()).cast(pa.string())

    @property
    def step_text(self) -> str:
        return steps.step_text(self.step, self.is_date)


def lay_out(sensors: Sequence[Series], data: Data, is_date: bool, is_local: bool) -> tuple[Grid, list[Array]]:
    """Returns each sensor's grid index per remaining row. Rows with no reading have no say in the grid."""
    for sensor in sensors:
        sensor.sort_and_merge(data, is_date, is_local)
    require(any(len(sensor.times) for sensor in sensors), "no row has a time; check data.time")
    require(
        is_date or not str(data.step or 1)[-1:].isalpha(),
        f"data.step is {data.step!r}; write a plain number, since the times are not dates",
    )
    given = None if data.step is None else steps.step_seconds(data.step)
    usual = _usual_gap(_reading_times(sensors), is_date)
    _drop_wild_times(sensors, given or usual)
    if not data.hold:
        for sensor in sensors:
            sensor.drop_bursts(steps.burst_gap(min(usual, given or usual), is_date))
    times = _reading_times(sensors)
    pace = _pace(times, is_date)
    step = given or (_step_for_holding(times, is_date) if data.hold else steps.neat_step(pace, is_date))
    if is_local and not data.time_zone:
        _refuse_skipped_hour(sensors, step)

    origin, length = min(each[0] for each in times), step
    if data.hold:
        slots = [_next_slots(sensor, origin, step) for sensor in sensors]
    else:
        held_step = steps.step_text(given or _step_for_holding(times, is_date), is_date)
        holding = f"{setting('hold', True)} {setting('step', held_step)}"
        if data.hold is None and _is_irregular(times, pace) and _logs_only_changes(sensors):
            raise BadInput(
                f"{sensors[0].place(0)}: no row repeats the reading before it, and the rows keep no step. If a row is "
                f"written only on change, use {holding}; if those are gaps, {setting('hold', False)}"
            )
        length = pace if not given or abs(pace / step - 1) <= steps.LARGEST_DRIFT else step
        is_thinned = step > 1.5 * pace  # then the rows cannot say where the steps lie
        origin, lags = (origin // step * step, [0.0] * len(sensors)) if is_thinned else _beats(sensors, origin, length)
        nearest = setting("step", steps.step_text(step, is_date))
        remedy = (
            f"If a reading stands until the next row, use {holding}; to take the row nearest to each step, {nearest}"
        )
        slots = [
            _snap(sensor, origin + lag, length, is_date, None if given else remedy)
            for sensor, lag in zip(sensors, lags, strict=True)
        ]
    used = _distinct(slots)
    require(len(used), f"no row has a reading of {data.target_column!r} at a regular time; check data.target")
    dates = _distinct([sensor.times for sensor in sensors]).tolist() if is_date and step > SHORTEST_MONTH else ()
    grid = Grid(origin + used[0] * length, step, int(used[-1] - used[0]) + 1, is_date, length - step, tuple(dates))
    _require_dense(grid, used - used[0], len(sensors) * len(data.used_columns()), bool(data.hold))
    return grid, [(each - used[0]).astype(np.int64) for each in slots]


def _reading_times(sensors: Sequence[Series]) -> list[Array]:
    return [times for s in sensors if len(times := s.reading_times)] or [s.times for s in sensors if len(s.times)]


def _distinct(runs: Sequence[Array]) -> Array:
    """The values of some sorted runs, in order. Most sensors share their times, so runs are merged by halves."""
    half = len(runs) // 2
    values = np.concatenate([_distinct(runs[:half]), _distinct(runs[half:])] if half > 2 else runs)
    values.sort(kind="stable")
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]


def _usual_gap(sensors: Sequence[Array], is_date: bool) -> float:
    gaps = np.concatenate([np.diff(times[: 5 * PHASE_SAMPLE]) for times in sensors])
    return steps.usual_gap(np.sort(gaps), is_date) if len(gaps) else 1.0  # type: ignore[arg-type]


def _pace(sensors: Sequence[Array], is_date: bool) -> float:
    """Return the time from one reading to the next, of the median sensor. It is neat, unless its clock drifts."""
    paces = []
    for times in [times for times in sensors if len(times) > 2] or sensors:
        gaps, usual = np.diff(times), _usual_gap([times], is_date)
        gaps = gaps[abs(gaps / usual - 1) < OFF_GRID]
        pace = float(gaps.mean()) if len(gaps) else usual
        neat = steps.neat_step(usual if np.isclose(gaps, usual).mean() > 0.5 else pace, is_date) if len(gaps) else usual
        # A restart or a late row shifts one part of the record, but drift shows in all of them.
        sides = [np.sign(round(part.mean() / neat - 1, 7)) for part in np.array_split(gaps, 8) if len(part)]
        paces.append(pace if abs(sum(sides)) > 6 else neat)
    return sorted(paces)[(len(paces) - 1) // 2]


def _step_for_holding(sensors: Sequence[Array], is_date: bool) -> float:
    """Return the step that all times fall on, or else a neat one that is shorter than nine gaps in ten."""
    heads = [times[:PHASE_SAMPLE] for times in sensors]
    times, gaps = np.concatenate(heads), np.concatenate([np.diff(head) for head in heads])
    short = float(np.quantile(gaps, 0.1, method="lower")) if len(gaps) else 1.0
    milliseconds = np.round(1000 * (times - times.min())).clip(max=2**62).astype(np.int64)
    tick = float(np.gcd.reduce(milliseconds)) / 1000
    if 30 * tick >= short:
        return tick
    return max((step for step in steps.NEAT_STEPS if step <= short and is_date), default=float(f"{short:.1g}"))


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


def _is_irregular(sensors: Sequence[Array], step: float) -> bool:
    gaps = np.concatenate([np.diff(times[:PHASE_SAMPLE]) for times in sensors])
    return bool((abs(gaps / step - 1) > 0.15).sum() > len(gaps) / 4)


def _logs_only_changes(sensors: Sequence[Series]) -> bool:
    """A coarse reading that is sampled at a fixed pace often repeats. One that is logged on change never does."""
    changes = np.concatenate([np.diff(sensor.values[:PHASE_SAMPLE, 0].real) for sensor in sensors])
    changes = changes[np.isfinite(changes)]
    if len(changes) < 20 or min((changes > 0).mean(), (changes < 0).mean()) < 0.1 or (changes == 0).mean() > 0.1:
        return False
    return bool((abs(changes) < 1.5 * abs(changes[changes != 0]).min()).mean() > 0.6)


def _gathered(phases: Array) -> Array:
    """Return some fractions of a step, sorted, and shifted by whole steps so that they lie as close as they can.

    If it makes little difference, as with sensors that are polled in turn, the step begins with the one nearest to 0.
    """
    phases = np.sort(np.round(phases, 9) % 1)
    room = np.diff(phases, prepend=phases[-1] - 1)
    first = 0 if room[0] > 0.8 * room.max() else room.argmax()
    return np.append(phases[first:] - (first > 0), phases[:first])


def _beats(sensors: Sequence[Series], earliest: float, step: float) -> tuple[float, list[float]]:
    """Return a time of the grid, and for each sensor how long after that the middle of its readings comes."""
    samples = (sensor.reading_times[:: len(sensor.times) // PHASE_SAMPLE + 1] for sensor in sensors)
    phases = [_gathered((times - earliest) / step if len(times) else np.zeros(1)) for times in samples]
    middles = np.array([np.quantile(each, [0.05, 0.95]).mean() for each in phases])
    shifts = np.ceil(_gathered(middles)[0] - middles - 1e-6)  # whole steps that bring the sensors together
    low, usual, high = np.quantile(np.concatenate([*map(np.add, phases, shifts)]), [0.05, 0.5, 0.95], method="lower")
    round_time = np.ceil((earliest + (low - 0.01) * step) / step) * step
    origin = round_time if round_time <= earliest + (high + 0.01) * step else round(earliest + usual * step, 6)
    return origin, (earliest + (middles + shifts) * step - origin).tolist()


def _next_slots(sensor: Series, origin: float, step: float) -> Array:
    """Each row counts from the first step that is not before it, unless a later row does so too."""
    slots = np.ceil((sensor.times - origin) / step - 1e-6)
    is_last = np.diff(slots, append=np.inf) > 0
    sensor.keep(is_last, "replaced within its step")
    return slots[is_last]


def _snap(sensor: Series, origin: float, step: float, is_date: bool, remedy: str | None) -> Array:
    """Return each row's step. Of several rows for one, the nearest is used.

    If many rows fit no step, raise BadInput with the `remedy`. Without one, the step was given, and any row fits.
    """
    has_reading = ~sensor.is_blank
    position = (sensor.times - origin) / step
    is_on_beat = abs(np.diff(position, prepend=np.nan) - 1) < 0.05  # as a drifting or a restarted clock is
    keeps_the_beat = is_on_beat | np.roll(is_on_beat, -1)
    slots = np.floor(position + 0.5)
    miss = np.abs(position - slots, out=position)
    kept = (remedy is None) | (miss <= OFF_GRID) | keeps_the_beat
    # A row with no reading may be a step to forecast, but only if it is as punctual as the others.
    kept &= has_reading | keeps_the_beat | (miss <= miss.max(where=kept & has_reading, initial=0) + 1e-3)
    if (slots[1:] == slots[:-1]).any():
        nearest_first = np.lexsort((miss, sensor.is_blank, slots))
        kept[nearest_first[np.diff(slots[nearest_first], prepend=-np.inf) == 0]] = False
    is_lost = has_reading & ~kept
    if remedy and (share := is_lost.sum() / max(has_reading.sum(), 1)) > MOST_OFF_GRID:
        place = sensor.place(int(is_lost.argmax()))
        raise BadInput(f"{place}: {share:.0%} of the times of {sensor.name} do not fit a regular step. {remedy}")
    sensor.keep(kept, "off the grid")
    return slots[kept]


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
