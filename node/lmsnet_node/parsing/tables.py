"""Delimited text: what its first lines show of the delimiter and the header, and what each later row is."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from lmsnet_node.errors import BadInput, require, setting
from lmsnet_node.parsing.headers import Header
from lmsnet_node.parsing.numbers import is_number, read_cell

SPACE, NO_DELIMITER = " ", "\x1f"
DELIMITERS = ("\t", ";", "|", ",")  # a file that holds two of these is split by the earlier
ROWS_ABOVE_HEADER, SAMPLE_ROWS, UNITS_ROWS = 100, 40, 5
ALWAYS_MISSING = ("", "na", "nan", "n/a", "#n/a", "#div/0!", "#value!", "null", "none", "inf", "-inf")
NUMBERS = {"whole", "decimal"}
Row = list[str]


def split_lines(lines: Iterable[str], delimiter: str) -> Any:
    """Return a csv reader."""
    if delimiter == SPACE:
        lines = (line.replace("\t", SPACE).strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def split_line(line: str, delimiter: str) -> Row:
    try:
        return [cell.strip() for cell in next(split_lines([line], delimiter), [])]
    except csv.Error:
        return [line]


@dataclass
class Table:
    """The form of some delimited text."""

    delimiter: str
    header: Header
    width: int  # of most rows
    lines: int = 0  # that stand above the first row
    above: list[Row] = field(default_factory=list)  # the titles, the header and the units

    def is_remark(self, row: Row) -> bool:
        """Return whether a row is empty, a comment, or the top of the file again. "#1" can be data."""
        filled = [cell for cell in row if cell]
        is_comment = filled and row[0].startswith("#") and (row[0][1:2] in ("", " ") or len(row) != self.width)
        return not filled or bool(is_comment) or any(filled == [cell for cell in top if cell] for top in self.above)

    def is_too_long(self, row: Row) -> bool:
        return any(row[len(self.header.names) :])

    def is_short(self, row: Row) -> bool:
        return len(row) < min(self.width, len(self.header.names))

    def cells(self, row: Row, are_short_rows_usual: bool) -> Row:
        """Return a cell for each column. A power cut tears a line, but some programs just drop its empty end."""
        is_a_message = self.width > 1 and row[0][:1].isalpha() and not any(row[1:])
        if self.is_too_long(row) or is_a_message:
            row = []
        elif self.is_short(row) and not are_short_rows_usual:
            row = row[:-1]
        return (row + [""] * len(self.header.names))[: len(self.header.names)]

    def is_damaged(self, row: Row, cells: Row) -> bool:
        """Return whether `cells` has had to leave something of the row out."""
        return _filled(cells) < _filled(row)

    def later_header(self, line: str) -> "Table | None":
        """Return the table that a line would head, if it holds only words, and names a column of this one."""
        for delimiter in (self.delimiter, *(each for each in DELIMITERS if each in line)):
            row = split_line(line, delimiter)
            if row and not any(map(is_number, row)) and any(self.header.matches(cell) for cell in row if cell):
                return Table(delimiter, _header_of(row, delimiter), len(row), above=[row])
        return None


def _header_of(row: Sequence[str], delimiter: str) -> Header:
    """The row may be marked as a comment."""
    cells = row[1:] if delimiter == SPACE and row[0] == "#" else row
    return Header(cell.strip().lstrip("#") for cell in cells)


class Split:
    """The first lines, as one delimiter would split them."""

    def __init__(self, lines: Sequence[str], delimiter: str, wanted: Sequence[str]) -> None:
        self.delimiter, self.rows, self.ends = delimiter, [], []
        reader = split_lines(lines, delimiter)
        with suppress(csv.Error):
            for row in reader:
                if "".join(row).strip():
                    self.rows.append([cell.strip() for cell in row])
                    self.ends.append(reader.line_num)
        sample = self.rows[-min(SAMPLE_ROWS, (len(self.rows) + 1) // 2) :]
        widths = Counter(map(len, sample))
        self.width = max(widths, key=lambda width: (widths[width], width), default=1)
        self._enough = Counter(map(_filled, sample)).most_common(1)[0][0] - 1 if sample else 0  # an index has no name
        self.at, best = 0, (0, False)  # of the header
        for at, row in enumerate(self.rows[:ROWS_ABOVE_HEADER]):
            if best < (len(wanted), True) and (merit := self._merit(row, wanted)) > best:
                self.at, best = at, merit
        self.named = best[0]
        is_wide = len(self.rows) > self.at and len(self.rows[self.at]) > 1
        self.is_table = is_wide and sum(len(row) > 1 for row in sample) > 0.6 * len(sample)

    def _merit(self, row: Row, wanted: Sequence[str]) -> tuple[int, bool]:
        """How many wanted columns it names, and whether it is shaped like the data."""
        is_data = all(_kind(cell) == "decimal" for cell in row[-2:])
        named = 0 if is_data else sum(map(bool, map(_header_of(row, self.delimiter).matches, wanted)))
        is_wide = _filled(row) >= max(self._enough, min(self.width, 2) - (not row[0].strip()), 1)
        return named, is_wide and (len(row) <= self.width + 1 or not any(map(is_number, row)))

    @property
    def has_header(self) -> bool:
        """Unless the row that stands for it holds the same kinds of cells as one below. Ids may head decimals."""
        kinds, below = list(map(_kind, self.rows[self.at])), self.rows[self.at + 1 : self.at + 6]
        for theirs in ([*map(_kind, row)] for row in below):
            is_alike = all(
                a == b or "missing" in (a, b) or {a, b} == NUMBERS for a, b in zip(kinds, theirs, strict=False)
            )
            are_ids = "decimal" in theirs and not {"decimal", "time"}.intersection(kinds)
            are_ids &= len(set(self.rows[self.at])) == len(kinds) > 1
            if is_alike and {"time", *NUMBERS}.intersection(kinds) and not are_ids:
                return False
        return True


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _kind(cell: str) -> str:
    if cell.strip().casefold() in ALWAYS_MISSING:
        return "missing" if cell.strip() else "empty"
    if is_number(cell):
        return "decimal" if read_cell(cell).shows else "whole"
    return "time" if re.match(r"\D{0,10}\d+([-/.]\w+[-/.]\d|:\d\d| \w+,? \d\d|,? \d{4})", cell) else "word"


def find_table(
    name: str, lines: Sequence[str], wanted: Sequence[str], columns: list[str] | None, is_one_column: bool = False
) -> Table:
    """The header is the first row that names most of `wanted`, or else the first that is shaped like the data."""
    text = "" if is_one_column else "".join(lines)
    splits = [Split(lines, d, () if columns else wanted) for d in (*DELIMITERS, SPACE) if d in text]
    splits = [split for split in splits if split.rows]

    def merit(split: Split) -> tuple[bool, int, bool]:
        # Names and dates hold spaces too, so those split a file only if nothing else does.
        is_sure = split.is_table and (split.width >= len(columns) if columns else split.has_header)
        return is_sure and split.delimiter != SPACE, split.named, is_sure

    tables = [split for split in splits if split.is_table and len(columns or "..") > 1]
    best = max(tables, key=merit) if tables else Split(lines, NO_DELIMITER, () if columns else wanted)
    require(best.rows, f"{name} has no rows")
    if not columns and not best.has_header:
        names = [f"c{number}" for number in range(1, len(best.rows[best.at]) + 1)]
        raise BadInput(
            f"{name} has no header: line {best.ends[best.at]} holds data ({' | '.join(best.rows[best.at])[:120]}); "
            f"name its columns, as in {setting('columns', names)}, and give one of those names as the target"
        )
    start = best.at if columns else best.at + 1
    start += _units_rows(best.rows[start:])
    if columns and best.width < len(columns):
        raise BadInput(
            f"{name} has {best.width} fields in a row, and data.columns names {len(columns)}; name each once"
        )
    header = Header(columns + [""] * (best.width - len(columns))) if columns else _told_apart(best, start)
    return Table(best.delimiter, header, best.width, best.ends[start - 1] if start else 0, best.rows[:start])


def _told_apart(split: Split, start: int) -> Header:
    """Return the header. Columns of one name also get the words that stand above and below it."""
    names = _header_of(split.rows[split.at], split.delimiter).names
    rows = [row for row in split.rows[max(split.at - 2, 0) : start] if len(row) == len(names)]
    counts = Counter(names)
    return Header(" ".join(row[at] for row in rows) if counts[name] > 1 else name for at, name in enumerate(names))


def _units_rows(rows: list[Row]) -> int:
    """Count the rows of words above the numbers. A word that comes again below is a label, a marker or a unit."""
    later = {(at, read_cell(cell).unit or cell) for row in rows[UNITS_ROWS + 1 :] for at, cell in enumerate(row)}
    for count, row in enumerate(rows[: UNITS_ROWS + 1]):
        kinds = list(map(_kind, row))
        words = {(at, read_cell(cell).unit or cell) for at, cell in enumerate(row) if kinds[at] == "word"}
        if words <= later or {"time", *NUMBERS}.intersection(kinds):
            return count
    return 0
