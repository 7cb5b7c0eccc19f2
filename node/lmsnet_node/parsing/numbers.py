"""Cells as numbers. A column's cells together decide its decimal sign and its unit, so no single cell can."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from math import isnan, nan
from typing import NamedTuple

from lmsnet_node.errors import BadInput, setting

SEVERAL = 3  # lines that must agree to settle something
NEIGHBOURING_ROWS = 200  # in which other columns may show the decimal sign
SIGNS = (".", ",")
PLAIN = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")  # with thousands marks
WITH_UNIT = re.compile(r"([+-]?[\d.,]*\d) ?((?:[^\W\d_]|[°%*'])[^\s,;]{0,11})")
WITH_CODE = re.compile(r"[+-]0\d\d+,\w")  # a field of fixed width, and perhaps a quality code
SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
SWAPPED = str.maketrans(".,", ",.")
# What a cell shows is a decimal sign, or one of these doubts.
POINT_IN_DOUBT = "1.234"
COMMA_IN_DOUBT = "1,234"
CODE_IN_DOUBT = "+0012,1"


def is_few(odd: int, total: int) -> bool:
    """Return whether so many odd lines are accidents, and not the way in which the rest is written."""
    return odd <= max(0.02 * total, min(2, total // 5))


class Cell(NamedTuple):
    """What a cell would mean with either decimal sign. A meaning that it cannot have is NaN."""

    with_point: float
    with_comma: float
    unit: str
    shows: str

    @property
    def is_number(self) -> bool:
        return not (isnan(self.with_point) and isnan(self.with_comma))


@lru_cache(1024)
def read_cell(written: str) -> Cell:
    text = unicodedata.normalize("NFKC", written).strip().strip('"').replace("\u2212", "-")
    text, unit = SPACED_THOUSANDS.sub("", text), ""
    if not PLAIN.fullmatch(text.replace(",", ".")) and (found := WITH_UNIT.fullmatch(text)):
        text, unit = found.groups()
    with_point, with_comma = _read_as(text, "."), _read_as(text, ",")
    shows = ""
    if WITH_CODE.fullmatch(text):
        shows = CODE_IN_DOUBT
    elif isnan(with_point) != isnan(with_comma):
        shows = "," if isnan(with_point) else "."
    elif abs(with_point - with_comma) > 0:
        shows = COMMA_IN_DOUBT if "," in text else POINT_IN_DOUBT
    return Cell(with_point, with_comma, unit, shows)


def _read_as(text: str, sign: str) -> float:
    text = text.translate(SWAPPED) if sign == "," else text
    text = text.replace(",", "") if GROUPED.fullmatch(text) else text
    return float(text) if PLAIN.fullmatch(text) else nan


def is_number(written: str) -> bool:
    """Return whether a cell is a number with no unit."""
    cell = read_cell(written)
    return cell.is_number and not cell.unit


class Notation:
    """How one column writes its numbers. `neighbours` counts what the first rows of all columns show."""

    def __init__(self, decimal: str | None, neighbours: Counter[str]) -> None:
        self._decimal = decimal
        self._neighbours = neighbours
        self._shown: Counter[str] = Counter()
        self._units: Counter[str] = Counter()
        self.sign = decimal  # None while it is in doubt
        self.unit = ""

    def see(self, cell: Cell, count: int = 1) -> None:
        if cell.is_number:
            self._shown[cell.shows] += count
            if cell.unit in self._units or len(self._units) < NEIGHBOURING_ROWS:
                self._units[cell.unit] += count

    def settle(self, place: str) -> None:
        """Decide by the cells so far. Raise BadInput if several leave a doubt. `place` names the column."""
        self.unit = max(self._units, key=self._units.__getitem__, default="")
        self.sign = self._decimal or self._sign()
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

    def _sign(self) -> str | None:
        if self._shown[CODE_IN_DOUBT] > self._shown["."] + self._shown[","] / 10:
            return None
        for shown in (self._shown, self._neighbours):
            sign = max(SIGNS, key=shown.__getitem__)
            # That sign would make thousands of these cells, which takes more than one stray line.
            overruled = min(self._shown[POINT_IN_DOUBT if sign == "," else COMMA_IN_DOUBT], NEIGHBOURING_ROWS)
            if shown[sign] and shown[sign] >= min(overruled, 2 + overruled / 10):
                return sign
        return None if self._shown[COMMA_IN_DOUBT] > self._shown[POINT_IN_DOUBT] else "."

    def value(self, cell: Cell) -> float:
        """Return NaN for a cell that is not written as the column is."""
        if cell.unit != self.unit or (self.sign is None and cell.shows):
            return nan
        return cell.with_comma if self.sign == "," else cell.with_point

    def complaint(self, written: str) -> str:
        """Return why a cell has no value, and the remedy."""
        cell, start = read_cell(written), f"is {written[:40]!r}"
        if not cell.is_number:
            marker = setting("missing", [written[:40]])
            return f"{start}, which is not a number; if it marks a gap, add it to data.missing: {marker}"
        if self.sign is None:
            both = f"{setting('decimal', ',')} for decimals, or {setting('decimal', '.')} for thousands"
            return f"has cells like {written[:40]}, whose comma may mark decimals or thousands; use {both}"
        if cell.unit == self.unit:
            return f"{start}, but {'data.decimal' if self._decimal else 'the decimal sign so far'} is {self.sign!r}"
        return f"{start}, but other cells have {f'the unit {self.unit!r}' if self.unit else 'no unit'}"


def as_label(cell: object) -> str:
    """A sensor's name, or a value of data.where. A spreadsheet turns the id 17 into 17.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", str(cell)).strip().strip('"'))
