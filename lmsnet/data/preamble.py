"""What the first lines of delimited text show: the delimiter, the header, and where the rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from lmsnet_node.errors import BadInput, require, setting
from lmsnet_node.parsing.headers import DELIMITERS, NO_DELIMITER, SPACE, Header, split_lines
from lmsnet_node.parsing.numbers import is_number, tidy
from lmsnet_node.settings.data import ALWAYS_MISSING

ROWS_ABOVE_HEADER, SAMPLE_ROWS, UNITS_ROWS = 100, 40, 5
Row = list[str]


@dataclass
class Preamble:
    delimiter: str
    header: Header
    rows: list[Row]  # titles, the header and units, as they stand in the file
    lines: int  # that they take
    width: int  # of most rows below


class Split:
    """The first lines, as one delimiter would split them."""

    def __init__(self, lines: Sequence[str], delimiter: str, wanted: Sequence[str]) -> None:
        self.delimiter, self.rows, self.ends = delimiter, [], []
        reader = split_lines(lines, delimiter)
        with suppress(csv.Error):
            for row in reader:
                if "".join(row).strip():
                    self.rows.append(row)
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
        header = Header.of_row(row, self.delimiter) if wanted and not all(map(_is_plain, row[-2:])) else None
        named = sum(bool(header.matches(name)) for name in wanted) if header else 0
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
            if (
                is_alike
                and NUMBERS.intersection(kinds)
                and not (are_ids and len(set(self.rows[self.at])) == len(kinds))
            ):
                return False
        return True


NUMBERS = {"whole", "decimal"}


def _is_plain(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*-?\d+\.\d+\s*", cell))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _kind(cell: str) -> str:
    if cell.strip().casefold() in ALWAYS_MISSING:
        return "missing" if cell.strip() else "empty"
    if is_number(cell):
        return "whole" if tidy(cell).lstrip("+-").isdecimal() else "decimal"
    return "time" if re.match(r"\D{0,10}\d+([-/.]\w+[-/.]\d|:\d\d| \w+,? \d\d|,? \d{4})", cell) else "word"


def read_preamble(name: str, lines: Sequence[str], wanted: Sequence[str], columns: list[str] | None) -> Preamble:
    """The header is the first row that names most of `wanted`, or else the first that is shaped like the data."""
    text = "".join(lines)
    splits = [Split(lines, d, () if columns else wanted) for d in (*DELIMITERS, SPACE) if d in text]
    splits = [split for split in splits if split.rows]

    def merit(split: Split) -> tuple[bool, int, bool]:
        # Names and dates hold spaces too, so those split a file only if nothing else does.
        is_sure = split.is_table and (split.width >= len(columns) if columns else split.has_header)
        return is_sure and split.delimiter != SPACE, split.named, is_sure

    tables = [split for split in splits if split.is_table and len(columns or "..") > 1]
    best = max(tables, key=merit) if tables else Split(lines, NO_DELIMITER, () if columns else wanted)
    if tables and not columns and not best.named and not best.has_header:
        single = Split(lines, NO_DELIMITER, wanted)  # one column, whose commas are decimal signs
        best = single if single.named or (single.has_header and is_number(single.rows[-1][0])) else best
    require(best.rows, f"{name} has no rows; remove it, or leave it out of data.files")
    if columns:
        require(
            best.width >= len(columns),
            f"{name} has {best.width} fields in a row, and data.columns names {len(columns)}; name each field once",
        )
        header, start = Header(columns + [""] * (best.width - len(columns))), best.at
    elif best.has_header:
        header, start = Header.of_row(best.rows[best.at], best.delimiter), best.at + 1
    else:
        names = [f"c{number}" for number in range(1, len(best.rows[best.at]) + 1)]
        raise BadInput(
            f"{name} has no header: line {best.ends[best.at]} holds data ({' | '.join(best.rows[best.at])[:120]}); "
            f"name its columns, as in {setting('columns', names)}, and give one of those names as the target"
        )
    start += _units_rows(best.rows[start:])
    return Preamble(best.delimiter, header, best.rows[:start], best.ends[start - 1] if start else 0, best.width)


def _units_rows(rows: list[Row]) -> int:
    """How many rows of words stand above the numbers. A word that comes again below is a label or a marker."""
    for count, row in enumerate(rows[: UNITS_ROWS + 1]):
        kinds = list(map(_kind, row))
        words = {(at, cell) for at, cell in enumerate(row) if kinds[at] == "word"}
        later = rows[UNITS_ROWS + 1 :]
        recurs = words and all(any(other[at : at + 1] == [cell] for other in later) for at, cell in words)
        if recurs or not words or {"time", *NUMBERS}.intersection(kinds):
            return count
    return 0
