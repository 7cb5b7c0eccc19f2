"""From a [data] table to a recording: finds the files, splits them into sensors, and lays them on a grid."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lmsnet.data.arrays import blank_out
from lmsnet.data.grid import Grid, Series, lay_out
from lmsnet.data.numbers import to_numbers
from lmsnet.data.recording import Account, Recording, account_for_steps
from lmsnet.data.sheets import Sheet, open_sheet
from lmsnet.data.times import from_wall_clock, read_times
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, require_range, suggest
from lmsnet_node.settings import Data
from lmsnet_node.settings.data import column_key


@dataclass
class Piece:
    """The rows that one file has for one sensor."""

    sheet: Sheet
    rows: Array
    times: Array | None
    values: Array


def find_files(patterns: str | Sequence[str] | None, folder: Path) -> list[Path]:
    require(patterns, 'data.files is missing; name the recordings, such as files = "logs/*.csv"')
    paths: list[Path] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns or []:
        exact = folder / Path(pattern).expanduser()
        if exact.is_dir():
            found = [path for path in exact.iterdir() if not path.name.startswith(".")]
        else:
            matches = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
            found = [exact] if exact.exists() else [folder / match for match in matches]
        found = sorted(filter(Path.is_file, found))
        require(found, f"no file matches {pattern!r} in {folder}; paths are relative to the experiment file")
        paths += found
    return list(dict.fromkeys(paths))


def read_recording(data: Data, folder: Path, for_recall: bool = False) -> Recording:
    """For recall, the target column may be absent unless it is also an input."""
    paths = find_files(data.files, folder)
    if not (data.sensor or data.wide):
        require_range("the number of files, one per sensor,", len(paths), 1, limits.NODES)
    require(
        not data.wide or len(data.columns()) == 1,
        f"a wide file has one reading per sensor, so inputs can only name {data.target_column!r}",
    )
    used = [column_key(name) for name in data.columns()]
    for name in data.valid:
        require(
            column_key(name) in used, f"data.valid names {name!r}, which is not used; {suggest(name, data.columns())}"
        )
    wanted = [*data.time_columns, *([] if data.wide else data.columns()), *filter(None, [data.sensor])]
    spares_target = for_recall and not data.wide and all(column for column, _ in data.taps())
    sheets = [open_sheet(path, wanted, data.wide or spares_target, data.encoding) for path in paths]
    for sheet in sheets:
        if spares_target and not sheet.has(data.target_column):
            sheet.add_empty(data.target_column)
    rates = {sheet.rate_hz for sheet in sheets} - {None}
    require(len(rates) < 2, f"the sound files have different rates ({sorted(map(str, rates))}); resample them to one")
    recording = _assemble(sheets, data)
    return recording if for_recall else recording.require_rows()


def _assemble(sheets: list[Sheet], data: Data) -> Recording:
    times = read_times(sheets, data) if data.time else None
    pieces: dict[str, list[Piece]] = {}
    spellings: dict[str, str] = {}
    for index, (sheet, file_name) in enumerate(zip(sheets, _file_names([s.path for s in sheets]), strict=True)):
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
    recording = Recording([sensor.name for sensor in sensors], [], model, [s.account for s in sensors], grid)
    for node, (sensor, indices) in enumerate(zip(sensors, slots, strict=True)):
        columns: Array = np.full((grid.steps, len(data.columns())), np.nan, model.dtype)
        has_row = np.zeros(grid.steps, bool)
        columns[indices], has_row[indices] = sensor.values, True
        is_invalid = blank_out(columns, data)
        recording.columns.append(columns)
        account_for_steps(sensor.account, recording.source(node), has_row, is_invalid)
    return recording


def _file_names(paths: list[Path]) -> list[str]:
    """As short as will tell the files apart."""
    choices = ([p.stem for p in paths], [f"{p.parent.name}/{p.stem}" for p in paths], list(map(str, paths)))
    return next(names for names in choices if len(set(names)) == len(names))


def _split(sheet: Sheet, data: Data, file_name: str) -> Iterator[tuple[str, Array, Array]]:
    """Each sensor's name, rows and values."""
    times = {column_key(name) for name in data.time_columns}
    names = [name for name in sheet.columns if column_key(name) not in times] if data.wide else data.columns()
    require(names, f"{sheet.path.name} has no column besides the time")
    values = to_numbers(sheet, names, data.missing_words(), data.decimal)
    every_row = np.arange(len(values))
    if data.wide:
        for column, name in enumerate(names):
            yield name, every_row, values[:, column : column + 1]
    elif data.sensor:
        labels = (
            pd.Series(sheet[data.sensor].astype(str))
            .str.normalize("NFKC")
            .str.strip()
            .str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
        )
        is_blank = (labels == "").to_numpy()
        if is_blank.any():
            raise BadInput(f"{sheet.place(int(is_blank.argmax()))}: {data.sensor} is empty; name the sensor")
        for rows in labels.groupby(labels.str.casefold()).indices.values():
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
