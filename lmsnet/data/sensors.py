"""Splits sheets into sensors, and lays those on one time grid."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lmsnet.basics.text import common_start, counted
from lmsnet.data.grid import Account, Grid, Piece, Series, lay_out
from lmsnet.data.recording import Recording
from lmsnet.data.sheets import Sheet, matching, to_numbers
from lmsnet.data.times import Times, from_wall_clock, read_times
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, require_range, suggest
from lmsnet_node.parsing.headers import column_key
from lmsnet_node.parsing.numbers import is_few
from lmsnet_node.parsing.steps import DAY
from lmsnet_node.settings import Data
from lmsnet_node.sources.recorded import Recorded

DATE_IN_A_NAME = r"[-_. ]?(?<!\d)(19|20)\d\d([-_.]?[01]\d([-_.]?[0-3]\d([-_T ]?\d\d([-_.]?\d\d){0,2})?)?)?(?!\d)"


def select(sheets: dict[str, Sheet], data: Data) -> dict[str, Sheet]:
    """Keeps the rows that `where` asks for, and the sheets that have any."""
    for name, wanted in data.wanted_labels().items():
        found: set[str] = set()
        for sheet in sheets.values():
            codes, labels = sheet.labels(name)
            sheet.keep(np.array([label.casefold() in wanted for label in labels], bool)[codes])
            found.update(labels)
        for label in sorted(wanted - {label.casefold() for label in found}):
            require(len(wanted) > 1, f"data.where: no row has {name} = {label!r}; {suggest(label, sorted(found))}")
        sheets = {key: sheet for key, sheet in sheets.items() if len(sheet)}
        require(sheets, f"data.where: no row has such a {name}; choose from {', '.join(sorted(found)[:40])}")
    return sheets


def joined_names(names: list[str], join: str | None) -> list[str]:
    """The sensor of each file."""
    if join == "all":
        return [common_start(names).strip("-_. /") or names[0]] * len(names)
    return [re.sub(DATE_IN_A_NAME, "", name).strip("-_. /") or "sensor" for name in names] if join == "dates" else names


def assemble(sheets: dict[str, Sheet], data: Data) -> Recording:
    """A sheet's key names its sensor, unless it holds several."""
    sheets = select(sheets, data)
    times = read_times(list(sheets.values()), data) if data.time else []
    is_date, is_local = any(t.is_date for t in times), any(t.is_local for t in times)
    sensors, columns = _gather(sheets, times, data), data.used_columns()
    del times  # each sensor has a copy of its own
    if data.time:
        grid, slots = lay_out(sensors, data, is_date, is_local)
        description = f"every {grid.step_text} from {grid.label(0)}"
    else:
        slots, description = [sensor.rows for sensor in sensors], "row order"
        grid = Grid(0, 1, max(map(len, slots)), is_date=False)
        require_range("the count of numbers", grid.steps * len(slots) * len(columns), 0, limits.RECORDED_VALUES)
    is_complex = any(np.iscomplexobj(sensor.values) for sensor in sensors)
    model = replace(data.model(), complex=is_complex, grid=description, step=grid.step if data.time else None)
    recording = Recording([s.name for s in sensors], columns, [], model, [s.account for s in sensors], grid)
    for node, (sensor, indices) in enumerate(zip(sensors, slots, strict=True)):
        values: Array = np.full((grid.steps, len(columns)), np.nan, model.dtype)
        has_row, is_invalid = np.zeros((2, grid.steps), bool)
        values[indices], has_row[indices], is_invalid[indices] = sensor.values, True, sensor.is_invalid
        recording.columns.append(values[_latest(has_row)] if data.hold else values)
        _account_for_steps(sensor.account, source := recording.source(node), has_row, is_invalid)
        if len(indices) > 1 and not source.complete.any() and (stride := np.median(np.diff(indices))) > 1:
            recording.remarks.append(
                f"{sensor.name} has a row only every {stride:g} steps of {grid.step_text}, so none has its lags; "
                "to use it, raise data.step, or set data.hold if a reading stands until the next"
            )
    recording.remarks.extend(filter(None, map(_damage, sheets.values())))
    return recording


def _latest(is_set: Array) -> Array:
    """For each entry, the index of the last one that is set; 0 before the first."""
    return np.maximum.accumulate(is_set * np.arange(len(is_set)))


def _gather(sheets: dict[str, Sheet], times: list[Times], data: Data) -> list[Series]:
    pieces: dict[str, list[Piece]] = {}
    spellings: dict[str, str] = {}
    file_names = joined_names(list(sheets), data.join)
    for index, (file_name, sheet) in enumerate(zip(file_names, sheets.values(), strict=True)):
        for name, piece in _split(sheet, times[index] if times else None, data, file_name):
            name = spellings.setdefault(name.casefold() if data.sensor or data.wide else name, name)
            pieces.setdefault(name, []).append(piece)
        require_range("the number of sensors", len(pieces), 0, limits.NODES)
    require(pieces, "the files hold a header but no data")
    are_numbers = all(name.isdecimal() for name in pieces)
    return [Series(name, pieces.pop(name)) for name in sorted(pieces, key=int if are_numbers else str)]


def reading_columns(sheet: Sheet, data: Data) -> dict[str, str]:
    """The sheet's columns that hold readings, each with the name by which the settings know it."""
    if not data.wide:
        for name, _ in data.lagged():
            twin = next(used for used in data.used_columns() if column_key(used) == column_key(name))
            require(
                sheet.position(name) == sheet.position(twin),
                f"{sheet.name}: {name} and {twin} differ only in case; to use both, rename them with data.columns",
            )
        return {name: name for name in data.used_columns()}
    spared = {at for name in (*data.time_columns, *data.ignore, *data.where) for at in sheet.header.matches(name)}
    names = [name for name in sheet.header.named() if not spared.intersection(sheet.header.matches(name))]
    require(names, f"{sheet.name} has no column besides the time")
    return dict.fromkeys(names, data.target_column)


def _readings(sheet: Sheet, data: Data, columns: dict[str, str]) -> tuple[list[Array], list[Array], list[Array]]:
    """Return each column with NaN where it has no reading, which of its cells are missing, and which out of range."""
    numbers = to_numbers(sheet, {name: data.missing_words(known) for name, known in columns.items()}, data.decimal)
    are_missing, are_invalid = [], []
    for at, known in enumerate(columns.values()):
        values, (low, high) = numbers[at], data.valid_range(known)
        is_missing = np.isin(values, data.missing_numbers(known)) | ~np.isfinite(values)
        are_missing.append(is_missing)
        are_invalid.append(~is_missing & ((values.real < low) | (values.real > high)))
        numbers[at] = np.where(is_missing | are_invalid[-1], np.nan, values)
    return numbers, are_missing, are_invalid


def _written_cells(sheet: Sheet, data: Data, names: list[str]) -> list[Array]:
    """Where only the cell that changed is written, an empty one beside it is no gap. A row of empty ones is."""
    keys = {sheet.position(name) for name in (*data.time_columns, *data.sensor_columns, *data.where)}
    filled = {
        at: np.isfinite(cells) if isinstance(cells, np.ndarray) else matching(cells, ".")
        for at, cells in enumerate(sheet.cells)
        if at not in keys
    }
    is_empty = ~np.any(list(filled.values()), axis=0)
    return [filled.get(sheet.position(name), ~is_empty) | is_empty for name in names]


def _split(sheet: Sheet, times: Times | None, data: Data, file_name: str) -> Iterator[tuple[str, Piece]]:
    """Each sensor's name and rows."""
    columns = reading_columns(sheet, data)
    names, (numbers, are_missing, are_invalid) = list(columns), _readings(sheet, data, columns)
    are_written = _written_cells(sheet, data, names) if data.hold else []

    def piece(rows: Array, chosen: range) -> Piece:
        row_times = None if times is None else _true_times(sheet, times, rows, data)
        values = [numbers[at][rows] for at in chosen]
        if are_written and row_times is not None:
            order = np.argsort(row_times, kind="stable")
            for column, at in zip(values, chosen, strict=True):
                column[order] = column[order[_latest(are_written[at][rows][order])]]
        is_blank = np.all([are_missing[at][rows] for at in (range(len(names)) if data.hold else chosen)], axis=0)
        is_invalid = np.any([are_invalid[at][rows] for at in chosen], axis=0)
        return Piece(sheet, rows, row_times, np.column_stack(values), is_blank, is_invalid)

    every_row, every_column = np.arange(len(sheet), dtype=np.int32), range(len(names))
    if data.wide:
        yield from ((name, piece(every_row, every_column[at : at + 1])) for at, name in enumerate(names))
    elif data.sensor:
        yield from ((name, piece(rows, every_column)) for name, rows in _rows_by_sensor(sheet, data.sensor_columns))
    else:
        yield file_name, piece(every_row, every_column)


def _rows_by_sensor(sheet: Sheet, columns: list[str]) -> Iterator[tuple[str, Array]]:
    codes, labels = sheet.labels(*columns)
    column = " and ".join(columns)
    require_range(f"the number of sensors that {column} names", len(labels) - ("" in labels), 0, limits.NODES)
    order = np.argsort(codes.astype(np.int16), kind="stable").astype(np.int32)
    for label, rows in zip(labels, np.split(order, np.bincount(codes).cumsum()), strict=False):
        if label.strip("/"):
            yield label, rows
        elif not is_few(len(set(sheet.lines[rows]).difference(sheet.damaged)), len(sheet)):
            raise BadInput(f"{sheet.place(rows[0])}: {column} is empty; name the sensor in every row")
        else:
            sheet.damaged += sheet.lines[rows].tolist()


def _true_times(sheet: Sheet, times: Times, rows: Array, data: Data) -> Array:
    values = times.values[rows]
    is_clock_only = times.is_date and 0 <= values.min(initial=0) <= values.max(initial=0) <= DAY
    if is_clock_only and np.diff(values).min(initial=0) < -DAY / 2:
        raise BadInput(f"{sheet.name} gives clock times that pass midnight; add the date to data.time")
    return from_wall_clock(values, data.time_zone) if times.is_local and data.time_zone and len(rows) else values


def _damage(sheet: Sheet) -> str | None:
    lines = sorted(set(sheet.damaged))
    if not lines:
        return None
    count = counted(len(lines), "damaged line")
    return f"{sheet.name} has {count}, first line {lines[0]}; what may be torn counts as missing"


def _account_for_steps(account: Account, source: Recorded, has_row: Array, is_invalid: Array) -> None:
    """Say why each row that reached the grid is still not a sample."""
    unused = has_row.copy()
    unused[source.lead :] &= ~source.complete
    lacks_target = ~np.isfinite(source.columns[:, 0])
    account.skip("outside the valid range", (unused & is_invalid).sum())
    account.skip("target missing", (unused & ~is_invalid & lacks_target).sum())
    account.skip("an input or lag missing", (unused & ~is_invalid & ~lacks_target).sum())
