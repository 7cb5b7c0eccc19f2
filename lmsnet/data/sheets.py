"""Opens a file as named columns of cells: delimited text, WAV or .npy."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

import clevercsv
import numpy as np
import pandas as pd

from lmsnet.data.decoding import decode
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.settings.data import WIDE_COLUMN, column_key

ROWS_ABOVE_HEADER = 100
SAMPLE_LINES = 40
LINES_PER_ROW = 20
MOST_DAMAGED = 0.02  # more odd rows than this are the file's way, not accidents
SIGNAL_SUFFIXES = (".wav", ".npy")


@dataclass
class Sheet:
    path: Path
    columns: dict[str, Array]  # by header; text cells, or numbers from a binary file
    lines: Array  # each row's line in the file
    damaged: list[int] = field(default_factory=list)  # lines that were cut short or run together
    rate_hz: int | None = None
    _by_key: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self._by_key = {column_key(name): name for name in self.columns}

    def has(self, name: str) -> bool:
        return column_key(name) in self._by_key

    def __getitem__(self, name: str) -> Array:
        require(self.has(name), f"{self.path.name} has no column {name!r}; {suggest(name, self.columns)}")
        return self.columns[self._by_key[column_key(name)]]

    def text(self, name: str) -> pd.Series:
        cells = self[name]
        return pd.Series(cells if cells.dtype == object else cells.astype(str), dtype=object).str.strip()

    def add_empty(self, name: str) -> None:
        self.columns[name] = np.full(len(self.lines), np.nan)
        self._by_key[column_key(name)] = name

    def place(self, row: int) -> str:
        return f"{self.path.name}, line {self.lines[row]}"

    def keep(self, rows: Array) -> None:
        self.columns = {name: cells[rows] for name, cells in self.columns.items()}
        self.lines = self.lines[rows]


def open_sheet(path: Path, wanted: Sequence[str], everything: bool = False, encoding: str | None = None) -> Sheet:
    """The header is the row that names most of `wanted`. Only those columns are kept, unless `everything`."""
    try:
        size = path.stat().st_size
        require(size <= limits.FILE_BYTES, f"{path} has {size:,} bytes, and the limit is {limits.FILE_BYTES:,}")
        require(size, f"{path} is empty; remove it, or leave it out of data.files")
        if path.suffix.lower() in SIGNAL_SUFFIXES:
            return _open_signal(path)
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    try:
        decoded = decode(content, encoding)
    except LookupError as error:
        raise BadInput(f"{path.name} cannot be read as {encoding}: {error}; correct data.encoding") from None
    require(decoded is not None, f"{path.name} is not text; save it as CSV, or name its encoding in data.encoding")
    return _open_text(path, str(decoded).rstrip("\0\x1a"), wanted, everything)


def _open_signal(path: Path) -> Sheet:
    import soundfile

    try:
        is_sound = path.suffix.lower() == ".wav"
        values, rate_hz = soundfile.read(path) if is_sound else (np.load(path, allow_pickle=False), None)
    except (ValueError, EOFError, soundfile.SoundFileError) as error:
        raise BadInput(f"cannot read {path.name} ({error}); it must hold plain numbers") from None
    require(
        values.ndim in (1, 2) and values.dtype.kind in "biufc" and values.shape[1:] <= (limits.TAPS,),
        f"{path.name} holds {values.dtype} of shape {values.shape}; save numbers as (steps,) or (steps, channels)",
    )
    values = values.astype(np.result_type(values, float))
    columns = {WIDE_COLUMN: values} if values.ndim == 1 else {f"ch{i}": part for i, part in enumerate(values.T)}
    return Sheet(path, columns, np.arange(1, len(values) + 1), rate_hz=rate_hz)


def _delimiter(text: str) -> str:
    head = [line[:4096] for line in islice(io.StringIO(text, None), ROWS_ABOVE_HEADER) if line.strip()]
    sample = head[-SAMPLE_LINES:]
    dialect = clevercsv.Sniffer().detect("".join(sample), delimiters=list(",;\t|"))
    is_spaced = len(counts := {len(line.split()) for line in sample}) == 1 and counts != {1}
    return (dialect and dialect.delimiter) or (" " if is_spaced else "\x1f")


def _numbered_rows(path: Path, text: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, None), delimiter=_delimiter(text), skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if reader.line_num > line + LINES_PER_ROW:
                raise csv.Error(f"one row runs on to line {reader.line_num}")
            if "".join(row).strip():
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path.name}, line {line}: {error}; look for an unclosed quote") from None


def _open_text(path: Path, text: str, wanted: Sequence[str], everything: bool) -> Sheet:
    numbered = _numbered_rows(path, text)
    first_rows = list(islice(numbered, ROWS_ABOVE_HEADER))
    require(first_rows, f"{path.name} has no rows; remove it, or leave it out of data.files")
    at = _find_header([row for _, row in first_rows], wanted)
    header = [cell.strip().lstrip("#").strip() for cell in first_rows[at][1]]
    chosen = _choose_columns(path, header, wanted, everything)
    cells, lines, damaged = _read_body(path, chain(first_rows[at + 1 :], numbered), first_rows[at][1], chosen)
    return Sheet(path, {header[column]: cells[:, i] for i, column in enumerate(chosen)}, lines, damaged)


def _read_body(
    path: Path, numbered: Iterable[tuple[int, list[str]]], header: list[str], chosen: list[int]
) -> tuple[Array, Array, list[int]]:
    """The chosen cells, their lines, and the lines that are damaged."""
    pick, width = itemgetter(*chosen, 0), len(header)  # the 0 keeps it a tuple
    rows: list[tuple[str, ...]] = []
    lines, fields = [], {}  # the number of fields of each row that has too few or too many
    for line, row in numbered:
        if row == header or _is_remark(row, width):
            continue
        if len(row) < width or "".join(row[width:]).strip():
            fields[len(rows)] = len(row)
            row = row + [""] * width
        rows.append(pick(row))
        lines.append(line)
    cells = np.array(rows, object).reshape(len(rows), len(chosen) + 1)[:, :-1]

    few = max(MOST_DAMAGED * len(rows), min(2, len(rows) // 10))
    too_long = [row for row, count in fields.items() if count > width]
    if len(too_long) > few:
        raise BadInput(
            f"{path.name}, line {lines[too_long[0]]}: {fields[too_long[0]]} fields under a header of {width}; "
            "quote values that contain the separator, such as numbers with a decimal comma"
        )
    # A logger that loses power tears a line, and the next may follow on it. Some programs just drop empty ends.
    torn = [row for row, count in fields.items() if count < width]
    torn = [row for row in torn if fields[row] - 1 in chosen] if len(torn) <= few else []
    cells[too_long] = ""
    for at in torn:
        cells[at, chosen.index(fields[at] - 1)] = ""
    return cells, np.array(lines, int), sorted(lines[row] for row in too_long + torn)


def _is_remark(row: list[str], width: int) -> bool:
    """A comment, or words alone on a line, such as "EOF" or a footer. "#1" and "NA" can be data."""
    if row[0].startswith("#"):
        return row[0].startswith("# ") or len(row) != width
    return width > 1 and row[0][:1].isalpha() and not any(row[1:]) and (len(row) == 1 or len(row[0]) > 4)


def _find_header(rows: list[list[str]], wanted: Sequence[str]) -> int:
    """The first row that names the most wanted columns; failing that, the first that is as wide as the data."""
    keys = {column_key(name) for name in wanted}
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(filled).most_common(1)[0][0]
    enough = usual - 1 if usual > 2 else usual  # an index column may have no name

    def merit(at: int) -> tuple[int, bool]:
        return len(keys & {column_key(cell.lstrip("#")) for cell in rows[at]}), filled[at] >= enough

    return max(range(len(rows)), key=merit)


def _choose_columns(path: Path, header: list[str], wanted: Sequence[str], everything: bool) -> list[int]:
    keys = [column_key(name) for name in header]
    are_readings = sum(bool(re.fullmatch(r"-?\d+[.,]\d+", name)) for name in header) >= len(header) / 2
    require(not are_readings, f"{path.name} has no header; add a line that names the columns")
    if not everything:
        for name in wanted:
            require(
                column_key(name) in keys, f"{path.name} has no column {name!r}; {suggest(name, filter(None, header))}"
            )
    sought = {column_key(name) for name in wanted}
    chosen = [at for at, key in enumerate(keys) if key and (everything or key in sought)]
    for key, count in Counter(keys[at] for at in chosen).items():
        require(count == 1, f"{path.name} has {count} columns named {header[keys.index(key)]!r}; rename one")
    require(chosen, f"{path.name} has no header; add a line that names the columns")
    return chosen
