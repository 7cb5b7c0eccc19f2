"""Opens a file as named columns of cells: delimited text, WAV or .npy."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter
from pathlib import Path

import clevercsv
import numpy as np

from lmsnet.data.decoding import decode
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.settings.data import WIDE_COLUMN, column_key

ROWS_ABOVE_HEADER = 100
SAMPLE_LINES = 40
SIGNAL_SUFFIXES = (".wav", ".npy")


@dataclass
class Sheet:
    path: Path
    columns: dict[str, Array]  # by header; text cells, or numbers from a binary file
    lines: Array  # each row's line in the file
    notes: int = 0  # lines below the header that are not data
    rate_hz: int | None = None
    _by_key: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self._by_key = {column_key(name): name for name in self.columns}

    def has(self, name: str) -> bool:
        return column_key(name) in self._by_key

    def __getitem__(self, name: str) -> Array:
        require(self.has(name), f"{self.path.name} has no column {name!r}; {suggest(name, self.columns)}")
        return self.columns[self._by_key[column_key(name)]]

    def add_empty(self, name: str) -> None:
        is_text = next(iter(self.columns.values())).dtype == object
        self.columns[name] = np.full(len(self.lines), "", object) if is_text else np.full(len(self.lines), np.nan)
        self._by_key[column_key(name)] = name

    def place(self, row: int) -> str:
        return f"{self.path.name}, line {self.lines[row]}"

    def keep(self, rows: Array) -> None:
        self.notes += int(len(rows) - rows.sum())
        self.columns, self.lines = ({name: cells[rows] for name, cells in self.columns.items()}, self.lines[rows])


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


def _open_text(path: Path, text: str, wanted: Sequence[str], everything: bool) -> Sheet:
    head = [line[:4096] for line in islice(io.StringIO(text, None), ROWS_ABOVE_HEADER) if line.strip()]
    dialect = clevercsv.Sniffer().detect("".join(head[-SAMPLE_LINES:]), delimiters=list(",;\t|"))
    reader = csv.reader(
        io.StringIO(text, None), delimiter=(dialect and dialect.delimiter) or "\x1f", skipinitialspace=True
    )
    try:
        numbered = ((reader.line_num, row) for row in reader if "".join(row).strip())
        first_rows = list(islice(numbered, ROWS_ABOVE_HEADER))
        require(first_rows, f"{path.name} has no rows; remove it, or leave it out of data.files")
        at = _find_header([row for _, row in first_rows], wanted)
        raw_header = first_rows[at][1]
        header = [cell.strip().lstrip("#").strip() for cell in raw_header]
        chosen = _choose_columns(path, header, wanted, everything)
        pick, width = itemgetter(*chosen, 0), len(header)
        rows, lines, notes = [], [], 0
        for line, row in (pair for part in (first_rows[at + 1 :], numbered) for pair in part):
            if row[0].startswith("#") or row == raw_header or (width > 1 and _is_remark(row)):
                notes += 1
                continue
            if len(row) != width:
                require(
                    not "".join(row[width:]).strip(),
                    f"{path.name}, line {line}: {len(row)} fields under a header of {width}; "
                    "quote values that contain the separator, such as numbers with a decimal comma",
                )
                row = row + [""] * (width - len(row))
            rows.append(pick(row))
            lines.append(line)
    except csv.Error as error:
        raise BadInput(f"{path.name}, line {reader.line_num}: {error}; look for an unclosed quote") from None
    cells = np.array(rows, object).reshape(len(rows), len(chosen) + 1)
    return Sheet(path, {header[at]: cells[:, i] for i, at in enumerate(chosen)}, np.array(lines, int), notes)


def _is_remark(row: list[str]) -> bool:
    """Words alone on a line, such as "EOF" or a footer."""
    return row[0][:1].isalpha() and not any(row[1:])


def _find_header(rows: list[list[str]], wanted: Sequence[str]) -> int:
    """The first row that names the most wanted columns; failing that, the first that is as wide as the data."""
    keys = {column_key(name) for name in wanted}
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(filled).most_common(1)[0][0]

    def merit(at: int) -> tuple[int, bool]:
        return len(keys & {column_key(cell.lstrip("#")) for cell in rows[at]}), filled[at] >= usual - 1 > 0 or filled[
            at
        ] >= usual

    return max(range(len(rows)), key=merit)


def _choose_columns(path: Path, header: list[str], wanted: Sequence[str], everything: bool) -> list[int]:
    keys = [column_key(name) for name in header]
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
