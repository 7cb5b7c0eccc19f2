"""Splits sheets into sensors, and lays those on one time grid."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lmsnet.data.grid import Grid, Series, lay_out
from lmsnet.data.numbers import to_numbers
from lmsnet.data.recording import Account, Recording
from lmsnet.data.sheets import MOST_DAMAGED, Sheet
from lmsnet.data.times import from_wall_clock, read_times
from lmsnet.text import counted
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.settings import Data
from lmsnet_node.settings.data import column_key
from lmsnet_node.sources.recorded import Recorded


@dataclass
class Piece:
    """The rows that one file has for one sensor."""

    sheet: Sheet
    rows: Array
    times: Array | None
    values: Array


def assemble(sheets: dict[str, Sheet], data: Data) -> Recording:
    """A sheet's key names its sensor, unless it holds several."""
    times = read_times(list(sheets.values()), data) if data.time else None
    pieces: dict[str, list[Piece]] = {}
    spellings: dict[str, str] = {}
    for index, (file_name, sheet) in enumerate(sheets.items()):
        for name, rows, values in _split(sheet, data, file_name):
            name = spellings.setdefault(name.casefold() if data.sensor or data.wide else name, name)
            row_times = times[index].values[rows] if times else None
            if times and row_times is not None and len(rows):
                require(
                    not (times[index].is_clock_only and np.diff(row_times).min(initial=0) < -12 * 3600),
                    f"{sheet.path.name} gives clock times that pass midnight; add the date to data.time",
                )
                if times[index].is_local and data.time_zone:
                    row_times = from_wall_clock(row_times, data.time_zone)
            pieces.setdefault(name, []).append(Piece(sheet, rows, row_times, values))
        require_range("the number of sensors", len(pieces), 0, limits.NODES)
    require(pieces, "the files hold a header but no data")
    are_numbers = all(name.isdecimal() for name in pieces)
    sensors = [_series(name, pieces[name]) for name in sorted(pieces, key=int if are_numbers else str)]

    if times:
        is_date, is_local = any(t.is_date for t in times), any(t.is_local for t in times)
        grid, slots = lay_out(sensors, data, is_date, is_local)
        description = f"every {grid.step_text} from {grid.label(0)}"
    else:
        slots, description = [sensor.rows for sensor in sensors], "row order"
        grid = Grid(0, 1, max(map(len, slots)), is_date=False)
        require_range("the count of numbers", grid.steps * len(slots) * len(data.columns()), 0, limits.RECORDED_VALUES)
    is_complex = any(np.iscomplexobj(sensor.values) for sensor in sensors)
    model = replace(data.model(), complex=is_complex, grid=description, step=grid.step if times else None)
    recording = Recording([s.name for s in sensors], data.columns(), [], model, [s.account for s in sensors], grid)
    for node, (sensor, indices) in enumerate(zip(sensors, slots, strict=True)):
        columns: Array = np.full((grid.steps, len(data.columns())), np.nan, model.dtype)
        has_row = np.zeros(grid.steps, bool)
        columns[indices], has_row[indices] = sensor.values, True
        is_invalid = _blank_out(columns, data)
        recording.columns.append(columns)
        _account_for_steps(sensor.account, source := recording.source(node), has_row, is_invalid)
        if len(indices) > 1 and not source.complete.any() and (stride := np.median(np.diff(indices))) > 1:
            recording.remarks.append(
                f"{sensor.name} has a row only every {stride:g} steps of {grid.step_text}, so none has its lags; "
                "to use it, raise data.step"
            )
    recording.remarks.extend(
        f"{sheet.path.name} has {counted(len(sheet.damaged), 'damaged line')}, first line {sheet.damaged[0]}; "
        "what may be torn counts as missing"
        for sheet in sheets.values()
        if sheet.damaged
    )
    return recording


def _split(sheet: Sheet, data: Data, file_name: str) -> Iterator[tuple[str, Array, Array]]:
    """Each sensor's name, rows and values."""
    spared = {column_key(name) for name in (*data.time_columns, *data.ignore)}
    names = [name for name in sheet.columns if column_key(name) not in spared] if data.wide else data.columns()
    require(names, f"{sheet.path.name} has no column besides the time")
    values = to_numbers(sheet, names, data.missing_words(), data.decimal)
    every_row = np.arange(len(values))
    if data.wide:
        for column, name in enumerate(names):
            yield name, every_row, values[:, column : column + 1]
    elif data.sensor:
        labels = sheet.text(data.sensor).str.normalize("NFKC").str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
        blank = np.flatnonzero(labels == "")
        if len(blank) > MOST_DAMAGED * len(labels):
            raise BadInput(f"{sheet.place(blank[0])}: {data.sensor} is empty; name the sensor in every row")
        sheet.damaged = sorted({*sheet.damaged, *sheet.lines[blank].tolist()})
        for rows in labels.groupby(labels.str.casefold().mask(labels == "")).indices.values():
            yield labels[rows].mode()[0], rows, values[rows]
    else:
        yield file_name, every_row, values


def _series(name: str, pieces: list[Piece]) -> Series:
    values = np.concatenate([piece.values for piece in pieces])
    order = np.arange(len(values))
    times = np.concatenate([order if piece.times is None else piece.times for piece in pieces])[: len(order)]

    def place(row: int) -> str:
        for piece in pieces:
            if row < len(piece.rows):
                break
            row -= len(piece.rows)
        return piece.sheet.place(piece.rows[row])

    return Series(name, times, values, place, Account(len(values)), order)


def _blank_out(columns: Array, data: Data) -> Array:
    """Make missing what the [data] table says is. Returns which rows had a reading out of range."""
    columns[np.isin(columns, data.missing_numbers()) | np.isinf(columns)] = np.nan
    low, high = np.array([data.valid_range(name) for name in data.columns()]).T
    is_invalid = (columns.real < low) | (columns.real > high)
    columns[is_invalid] = np.nan
    return is_invalid.any(axis=1)


def _account_for_steps(account: Account, source: Recorded, has_row: Array, is_invalid: Array) -> None:
    """Say why each row that reached the grid is still not a sample."""
    unused = has_row.copy()
    unused[source.lead :] &= ~source.complete
    lacks_target = ~np.isfinite(source.columns[:, 0])
    account.skip("outside the valid range", (unused & is_invalid).sum())
    account.skip("target missing", (unused & ~is_invalid & lacks_target).sum())
    account.skip("an input or lag missing", (unused & ~is_invalid & ~lacks_target).sum())
