"""Cells to numbers, with a decimal point or a decimal comma."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from lmsnet.data.sheets import Sheet
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput

PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
GROUPED = {".": r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?", ",": r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"}


def tidy(cells: Array) -> pd.Series:
    text = pd.Series(cells, dtype=object).str.strip().str.replace("\u2212", "-")
    return text.str.replace(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))", "", regex=True)


def read_as(text: pd.Series, decimal: str) -> Array:
    """NaN where a cell is not a number by this convention."""
    grouping = "," if decimal == "." else "."
    text = text.mask(text.str.fullmatch(GROUPED[decimal]), text.str.replace(grouping, ""))
    text = text.str.translate(str.maketrans(".,", ",.")) if decimal == "," else text
    return text.where(text.str.fullmatch(PLAIN), "nan").to_numpy().astype(float)


def to_numbers(sheet: Sheet, names: Sequence[str], missing: Collection[str], decimal: str | None) -> Array:
    """(rows, columns), with NaN for what is missing. One file has one decimal sign."""
    cells = np.column_stack([sheet[name] for name in names])
    if cells.dtype != object:
        return cells
    codes, distinct = pd.factorize(cells.ravel())  # readings repeat, so each spelling is parsed once
    text = tidy(distinct)
    text = text.mask(text.str.casefold().isin(missing), "")
    is_given = (text != "").to_numpy()

    def complain(spelling: int, problem: str) -> BadInput:
        row, column = divmod(int(np.argmax(codes == spelling)), len(names))
        return BadInput(f"{sheet.place(row)}: {names[column]} is {distinct[spelling][:40]!r}, {problem}")

    has_commas = text.str.contains(",").any()
    readings = {sign: read_as(text, sign) for sign in decimal or (".," if has_commas else ".")}
    failures = {sign: is_given & np.isnan(values) for sign, values in readings.items()}
    best = min(failures, key=lambda sign: failures[sign].sum())
    if failures[best].any():
        spelling = int(failures[best].argmax())
        marker = distinct[spelling].strip()[:40].replace('"', "'")
        raise complain(spelling, f'which is not a number; if it marks a gap, set data.missing = ["{marker}"]')
    if len(readings) == 2 and not any(failed.any() for failed in failures.values()):
        spelling = int((is_given & (readings["."] != readings[","])).argmax())
        raise complain(spelling, 'and the comma may mark decimals or thousands; set data.decimal to "," or "."')
    return readings[best][codes].reshape(cells.shape)
