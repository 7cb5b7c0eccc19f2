"""What each column of unknown files holds, and which is the target."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow.compute as pc

from lmsnet.basics.text import common_start
from lmsnet.data.sheets import Sheet, lenient_numbers
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, setting, suggest
from lmsnet_node.parsing.headers import column_key, names_a_sensor

FIRST_ROWS = 3000
QUANTITIES = r"temp|hum|^rh|dew|press|wind|rain|volt|current|power|light|lux|co2|pm\d|°|%|hpa|ppm"
SAME_QUANTITY = {"°": "temp", "rh": "hum", "%": "hum", "hpa": "press", "lux": "light", "ppm": "co2"}


class Columns:
    """The columns of the longest sheet. `head` has its first rows, by which most things are judged."""

    def __init__(self, sheets: Sequence[Sheet]) -> None:
        self.sheets, self.sheet = sheets, max(sheets, key=len)
        self.head = self.sheet.first_rows(FIRST_ROWS)
        self.names = [name for name in self.sheet.header.names if len(self.sheet.header.matches(name)) == 1]
        self.numbers = cache(lambda name: lenient_numbers(self.head[name]))
        self.spread_numbers = cache(lambda name: lenient_numbers(self._spread(name)))

    def _spread(self, name: str) -> Any:
        """Cells from all over the sheet, as a column may begin with a long gap."""
        return self.sheet[name].take(np.linspace(0, len(self.sheet) - 1, min(FIRST_ROWS, len(self.sheet))).astype(int))

    def others(self, names: Iterable[str]) -> dict[str, None]:
        """The columns that none of these names means, in order."""
        taken = {at for name in names for at in self.sheet.header.matches(name)}
        return {name: None for name in self.names if self.sheet.position(name) not in taken}

    def is_numeric(self, name: str) -> bool:
        cells = self._spread(name)
        filled = len(cells) if isinstance(cells, np.ndarray) else np.count_nonzero(pc.binary_length(cells))
        return bool(np.isfinite(self.spread_numbers(name)).sum() > 0.3 * filled)

    def is_whole(self, name: str) -> bool:
        return self.is_numeric(name) and not (finite(self.numbers(name)) % 1).any()

    def readings(self, but: Iterable[str]) -> dict[str, None]:
        """Numeric, and neither a constant nor a row number."""
        named = set(self.sheet.header.named())
        return {
            name: None
            for name in self.others(but)
            if name in named and self.is_numeric(name) and np.ptp(finite(self.spread_numbers(name))) > 0
            if not _counts_rows(self.numbers(name))
        }

    def are_alike(self, names: Sequence[str]) -> bool:
        """Whether the columns could be one quantity: by their names, with similar spreads and levels not far apart."""
        if not all(map(self.is_numeric, names)) or _name_several_quantities(names):
            return False
        low, middle, high = np.array([np.nanquantile(self.spread_numbers(n), [0.1, 0.5, 0.9]) for n in names]).T
        spreads = high - low
        return bool(spreads.max() <= 3 * spreads.min() and np.ptp(middle) <= 2 * spreads.max())

    def name_in_all(self, name: str) -> str | None:
        """The name if every sheet has it, or else a pattern that means one column in each."""
        if all(sheet.has(name) for sheet in self.sheets):
            return name
        nearest = (
            max(sheet.header.names, key=lambda other: len(common_start([column_key(name), column_key(other)])))
            for sheet in self.sheets
        )
        pattern = re.sub(r"[\W\d]*$", "", common_start([name, *nearest])) + "*"
        return pattern if len(pattern) > 3 and self.fits_all(pattern) else None

    def fits_all(self, pattern: str) -> bool:
        return all(len(sheet.header.matches(pattern)) == 1 for sheet in self.sheets)


def finite(values: Array) -> Array:
    return values[np.isfinite(values)]


def _counts_rows(numbers: Array) -> bool:
    gaps = np.diff(finite(numbers))
    return bool(len(gaps) and (gaps == 1).mean() >= 0.9)


def _name_several_quantities(names: Iterable[str]) -> bool:
    found = (re.search(QUANTITIES, column_key(name)) for name in names)
    return len({SAME_QUANTITY.get(match[0], match[0]) for match in found if match}) > 1


def find_target(columns: Columns, target: str) -> str:
    """As the header spells it. It is never taken to mean anything but a column."""
    lacking = next((sheet for sheet in columns.sheets if not sheet.has(target)), None)
    if lacking is None:
        return target if "*" in target else columns.sheet.header.names[columns.sheet.position(target)]
    readings = list(Columns([lacking]).readings(but=()))
    pattern = f"{target}*" if columns.fits_all(f"{target}*") else columns.name_in_all(target)
    if pattern and len(columns.sheets) > 1:
        fix = f"to take the column of each file that begins so, use --target '{pattern}'"
    elif len(readings) > 1 and columns.sheet is lacking and columns.are_alike(readings):
        fix = f"{suggest(target, readings)} If every column is a sensor of it, use {setting('wide', True)}"
    else:
        fix = suggest(target, readings or lacking.header.names)
    raise BadInput(f"{lacking.name} has no column {target!r}; {fix}")


def require_wide(columns: Columns, readings: Sequence[str], is_long: bool) -> None:
    """With no target, one file of several readings has a sensor per column, unless something speaks against it."""
    choose = (
        f"{columns.sheet.name} needs --target COLUMN, the reading to predict; {suggest('', readings or columns.names)}"
    )
    if (
        len(readings) < 2
        or is_long
        or any(names_a_sensor(name) and not columns.is_numeric(name) for name in columns.names)
    ):
        raise BadInput(choose)
    sizes = [np.nanmedian(abs(columns.spread_numbers(name))) for name in readings]
    is_one_quantity = columns.are_alike(readings) or (
        max(sizes) <= 3 * min(sizes) and not _name_several_quantities(readings)
    )
    if len(columns.sheets) > 1 or not is_one_quantity:
        raise BadInput(f"{choose}. If every column is a sensor, use {setting('wide', True)}")
