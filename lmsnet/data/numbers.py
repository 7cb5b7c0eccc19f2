"""Cells to numbers, with a decimal point or a decimal comma."""

from collections.abc import Collection, Sequence
from typing import NoReturn

import numpy as np
import pandas as pd

from lmsnet.data.sheets import Sheet
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput
from lmsnet_node.settings.data import GROUPED

PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


def tidy(cells: Array) -> pd.Series:
    text = pd.Series(cells, dtype=object).str.normalize("NFKC").str.strip().str.replace("\u2212", "-")
    return text.str.replace(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))", "", regex=True)


def read_as(text: pd.Series, decimal: str) -> Array:
    """NaN where a cell is not a number by this convention."""
    grouping = "," if decimal == "." else "."
    text = text.mask(text.str.fullmatch(GROUPED[decimal]), text.str.replace(grouping, ""))
    text = text.str.translate(str.maketrans(".,", ",.")) if decimal == "," else text
    return text.where(text.str.fullmatch(PLAIN), "nan").to_numpy().astype(float)


class Column:
    """A column of text, and what it would mean with either decimal sign."""

    def __init__(self, sheet: Sheet, name: str, missing: Collection[str], decimal: str | None) -> None:
        self._sheet, self._name = sheet, name
        self._codes, self._spellings = pd.factorize(sheet[name])  # readings repeat, so each is parsed once
        text = tidy(self._spellings)
        text = text.mask(text.str.casefold().isin(missing), "")
        readings = {sign: read_as(text, sign) for sign in decimal or ".,"}
        failures = {sign: (text != "").to_numpy() & np.isnan(values) for sign, values in readings.items()}
        self.readings = {sign: readings[sign] for sign in readings if not failures[sign].any()}
        self.has_commas = bool(text.str.contains(",").any())
        if not self.readings:
            spelling = int(min(failures.values(), key=np.sum).argmax())
            marker = self._spellings[spelling].strip()[:40].replace('"', "'")
            self._refuse(spelling, f'which is not a number; if it marks a gap, set data.missing = ["{marker}"]')

    def numbers(self, signs_in_file: set[str]) -> Array:
        """Only numbers such as 1,234 fit both signs. The other columns may settle those."""
        signs = self.readings.keys() & signs_in_file or self.readings.keys()
        if len(signs) == 2 and self.has_commas:
            differs = np.nan_to_num(self.readings["."] - self.readings[","]) != 0
            problem = 'and the comma may mark decimals or thousands; set data.decimal to "," or "."'
            self._refuse(int(differs.argmax()), problem)
        return self.readings["." if "." in signs else ","][self._codes]

    def _refuse(self, spelling: int, problem: str) -> NoReturn:
        place = self._sheet.place(int(np.argmax(self._codes == spelling)))
        raise BadInput(f"{place}: {self._name} is {self._spellings[spelling][:40]!r}, {problem}")


def to_numbers(sheet: Sheet, names: Sequence[str], missing: Collection[str], decimal: str | None) -> Array:
    """(rows, columns), with NaN for what is missing."""
    texts = {name: Column(sheet, name, missing, decimal) for name in names if sheet[name].dtype == object}
    signs = {sign for column in texts.values() if len(column.readings) == 1 for sign in column.readings}
    return np.column_stack([texts[name].numbers(signs) if name in texts else sheet[name] for name in names])
