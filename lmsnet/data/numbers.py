"""Columns of cells to numbers."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmsnet.data.sheets import Sheet, Text, distinct
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, setting
from lmsnet_node.parsing.numbers import SIGNS, choose_sign, read_as, tidy


def plain_numbers(cells: Text | Array, missing: Collection[str]) -> Array | None:
    """At compiled speed, if every cell is missing or a number as Python writes it."""
    if isinstance(cells, np.ndarray):
        return cells
    with suppress(pa.ArrowInvalid):
        return pc.cast(cells, pa.float64()).to_numpy()
    with suppress(pa.ArrowInvalid):
        is_missing = pc.is_in(pc.utf8_lower(cells), pa.array(list(missing), pa.string()))
        return pc.cast(pc.if_else(is_missing, "nan", cells), pa.float64()).to_numpy()
    return None


def lenient_numbers(cells: Text | Array) -> Array:
    """By whichever decimal sign fits more cells, with NaN for the rest."""
    if (plain := plain_numbers(cells, ("", "na"))) is not None:
        return plain.real
    codes, spellings = distinct(cells)
    texts = [tidy(spelling) for spelling in spellings]
    readings = (np.array([read_as(text, sign) for text in texts]) for sign in SIGNS)
    return max(readings, key=lambda values: np.isfinite(values).sum())[codes]


class Column:
    """A column of text, and what it would mean with either decimal sign."""

    def __init__(self, sheet: Sheet, name: str, missing: Collection[str], decimal: str | None) -> None:
        self._sheet, self._name = sheet, name
        self._codes, self._spellings = distinct(sheet[name])
        texts = ["" if text.casefold() in missing else text for text in map(tidy, self._spellings)]
        readings = {sign: np.array([read_as(text, sign) for text in texts]) for sign in decimal or SIGNS}
        failures = {sign: np.array(list(map(bool, texts)), bool) & np.isnan(x) for sign, x in readings.items()}
        self.readings = {sign: readings[sign] for sign in readings if not failures[sign].any()}
        self._has_commas = any("," in text for text in texts)
        if not self.readings:
            spelling = int(min(failures.values(), key=np.sum).argmax())
            if any(not failed[spelling] for failed in failures.values()):
                self._refuse(spelling, "but other cells have the other decimal sign; write them all alike")
            marker = setting("missing", [self._spellings[spelling][:40]])
            self._refuse(spelling, f"which is not a number; if it marks a gap, add it to data.missing: {marker}")

    def numbers(self, signs_in_file: set[str]) -> Array:
        if sign := choose_sign(set(self.readings), signs_in_file, self._has_commas):
            return self.readings[sign][self._codes]
        spelling = int((np.nan_to_num(self.readings["."] - self.readings[","]) != 0).argmax())
        both = (f"{self.readings[sign][spelling]:g} with {setting('decimal', sign)}" for sign in SIGNS)
        self._refuse(spelling, f"and the comma may mark decimals or thousands; it is {', or '.join(both)}")

    def _refuse(self, spelling: int, problem: str) -> NoReturn:
        place = self._sheet.place(int(np.argmax(self._codes == spelling)))
        raise BadInput(f"{place}: {self._name} is {self._spellings[spelling][:40]!r}, {problem}")


def to_numbers(sheet: Sheet, missing: Mapping[str, Collection[str]], decimal: str | None) -> list[Array]:
    """The columns that `missing` names, with NaN for the words that it gives each."""
    numbers = {name: plain_numbers(sheet[name], words) for name, words in missing.items()}
    if decimal == "," or any(values is None for values in numbers.values()):
        # Beside decimal commas even a plain 1.234 is in doubt, so all columns are looked at cell by cell.
        are_text = (name for name in missing if not isinstance(sheet[name], np.ndarray))
        columns = {name: Column(sheet, name, missing[name], decimal) for name in are_text}
        signs = {sign for column in columns.values() if len(column.readings) == 1 for sign in column.readings}
        numbers |= {name: column.numbers(signs) for name, column in columns.items()}
    return [values for values in numbers.values() if values is not None]
