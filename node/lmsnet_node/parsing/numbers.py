"""Reads cells as numbers. A column's cells together decide its decimal sign and its unit, so no single cell can."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from math import isnan, nan
from typing import NamedTuple

from lmsnet_node.errors import BadInput, setting

SEVERAL = 3  # lines that must agree to settle something
NEIGHBOURING_ROWS = 200  # the first rows, in which other columns may show the decimal sign
MOST_UNITS = 200  # that are counted for one column, so that a stream of noise cannot fill the memory
SIGNS = (".", ",")
SWAPPED_SIGNS = str.maketrans(".,", ",.")

PLAIN = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)  # -20.5, .5, 2e-3
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")  # 1,234,567.8
WITH_UNIT = re.compile(r"([+-]?[\d.,]*\d) ?((?:[^\W\d_]|[°%*'])[^\s,;]{0,11})")  # 20.5 °C, 3,2kW, 21*C
WITH_CODE = re.compile(r"[+-]0\d\d+,\w")  # +0012,1: a field of fixed width, and perhaps a quality code
SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")  # the mark in 1 456 or 1'456
WHOLE_WITH_ZEROS = re.compile(r"^(\d+)[.,]0+$")  # 17.0

# `Cell.shows` is a decimal sign, nothing, or one of these doubts.
POINT_IN_DOUBT = "1.234"
COMMA_IN_DOUBT = "1,234"
CODE_IN_DOUBT = "+0012,1"


def is_few(odd: int, total: int) -> bool:
    """Return whether so many odd lines are accidents, and not the way in which the rest is written.

    That is up to 2% of the lines. A short file may have two, if they are at most a fifth of it.
    """
    return odd <= max(0.02 * total, min(2, total // 5))


class Cell(NamedTuple):
    """What a cell would mean with either decimal sign. A meaning that it cannot have is NaN."""

    with_point: float
    with_comma: float
    unit: str
    shows: str  # what it tells of the decimal sign; a whole number tells nothing

    @property
    def is_number(self) -> bool:
        return not (isnan(self.with_point) and isnan(self.with_comma))


@lru_cache(1024)
def read_cell(written: str) -> Cell:
    """Return all that one cell may mean by itself."""
    text = unicodedata.normalize("NFKC", written).strip().strip('"').replace("\u2212", "-")
    text = SPACED_THOUSANDS.sub("", text)
    unit = ""
    is_plain = PLAIN.fullmatch(text.replace(",", "."))  # and then the e of 1e5 begins no unit
    if not is_plain and (found := WITH_UNIT.fullmatch(text)):
        text, unit = found.groups()
    with_point = _read_with_point(text)
    with_comma = _read_with_point(text.translate(SWAPPED_SIGNS))
    shows = ""
    if WITH_CODE.fullmatch(text):
        shows = CODE_IN_DOUBT
    elif isnan(with_point) != isnan(with_comma):
        shows = "," if isnan(with_point) else "."
    elif abs(with_point - with_comma) > 0:  # unlike !=, this is false for NaN
        shows = COMMA_IN_DOUBT if "," in text else POINT_IN_DOUBT
    return Cell(with_point, with_comma, unit, shows)


def _read_with_point(text: str) -> float:
    """Return the number if a point marks decimals and commas mark thousands, or else NaN."""
    if GROUPED.fullmatch(text):
        text = text.replace(",", "")
    return float(text) if PLAIN.fullmatch(text) else nan


def is_number(written: str) -> bool:
    """Return whether a cell is a number with no unit."""
    cell = read_cell(written)
    return cell.is_number and not cell.unit


class Notation:
    """How one column writes its numbers: its decimal sign and its unit.

    `decimal` is the sign that the user has set. `neighbours` counts what the first rows of all columns show.
    """

    def __init__(self, decimal: str | None, neighbours: Counter[str]) -> None:
        self._decimal = decimal
        self._neighbours = neighbours
        self._shown: Counter[str] = Counter()
        self._units: Counter[str] = Counter()
        self.sign = decimal  # None while it is in doubt
        self.unit = ""

    def see(self, cell: Cell, count: int = 1) -> None:
        """Take in the evidence of a cell that occurs `count` times."""
        if cell.is_number:
            self._shown[cell.shows] += count
            if cell.unit in self._units or len(self._units) < MOST_UNITS:
                self._units[cell.unit] += count

    def settle(self, place: str) -> None:
        """Decide by the cells so far. Raise BadInput if several leave a doubt. `place` names the column."""
        self.unit = max(self._units, key=self._units.__getitem__, default="")
        self.sign = self._decimal or self._likely_sign()
        units = [repr(unit) for unit, count in self._units.items() if unit and count >= SEVERAL]
        if len(units) > 1:
            raise BadInput(f"{place} has the units {' and '.join(units[:5])}; write all its readings in one unit")
        if self.sign is None and self._shown[CODE_IN_DOUBT] >= SEVERAL:
            raise BadInput(
                f"{place} has cells like {CODE_IN_DOUBT}, which may be a reading and a code; give each a column "
                f"of its own, or if those are decimals, use {setting('decimal', ',')}"
            )
        if self.sign is None and self._shown[COMMA_IN_DOUBT] >= SEVERAL:
            raise BadInput(f"{place} {self.complaint(COMMA_IN_DOUBT)}")

    def _likely_sign(self) -> str | None:
        """Return the sign that this column shows, or else the one that its neighbours show. None is a doubt."""
        # A reading with a code may well look like a decimal comma, so those count for only a tenth against codes.
        if self._shown[CODE_IN_DOUBT] > self._shown["."] + self._shown[","] / 10:
            return None
        for votes in (self._shown, self._neighbours):
            sign = max(SIGNS, key=votes.__getitem__)
            # That sign would make thousands of these cells, which takes more than one stray line: a vote for each
            # of the first two, and one more for every ten.
            overruled = min(self._shown[POINT_IN_DOUBT if sign == "," else COMMA_IN_DOUBT], NEIGHBOURING_ROWS)
            votes_needed = min(overruled, 2 + overruled / 10)
            if votes[sign] and votes[sign] >= votes_needed:
                return sign
        # With no evidence, 1.234 has decimals, but 1,234 could be either.
        return None if self._shown[COMMA_IN_DOUBT] > self._shown[POINT_IN_DOUBT] else "."

    def value(self, cell: Cell) -> float:
        """Return a cell's number, or NaN if it is not written as the column is."""
        if cell.unit != self.unit or (self.sign is None and cell.shows):
            return nan
        return cell.with_comma if self.sign == "," else cell.with_point

    def complaint(self, written: str) -> str:
        """Return why a cell has no value, and the remedy."""
        cell = read_cell(written)
        quoted = written[:40]
        if not cell.is_number:
            marker = setting("missing", [quoted])
            return f"is {quoted!r}, which is not a number; if it marks a gap, add it to data.missing: {marker}"
        if self.sign is None:
            both = f"{setting('decimal', ',')} for decimals, or {setting('decimal', '.')} for thousands"
            return f"has cells like {quoted}, whose comma may mark decimals or thousands; use {both}"
        if cell.unit == self.unit:
            source = "data.decimal" if self._decimal else "the decimal sign so far"
            return f"is {quoted!r}, but {source} is {self.sign!r}"
        unit = f"the unit {self.unit!r}" if self.unit else "no unit"
        return f"is {quoted!r}, but other cells have {unit}"


def as_label(cell: object) -> str:
    """Return a cell as a sensor's name, or as a value of data.where. A spreadsheet turns the id 17 into 17.0."""
    text = unicodedata.normalize("NFKC", str(cell)).strip().strip('"')
    return WHOLE_WITH_ZEROS.sub(r"\1", text)
