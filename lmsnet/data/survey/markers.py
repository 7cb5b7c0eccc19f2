"""The words and numbers that stand for a missing reading in unknown files."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lmsnet.data.numbers import lenient_numbers
from lmsnet.data.recording import far_repeats
from lmsnet.data.sensors import reading_columns
from lmsnet.data.sheets import Sheet
from lmsnet.data.survey.columns import FIRST_ROWS
from lmsnet_node.settings import Data
from lmsnet_node.settings.data import ALWAYS_MISSING

MOST_WORDS = 5
Markers = list[str | float]


def find_markers(sheets: Sequence[Sheet], data: Data, spare: Sequence[str]) -> Markers | dict[str, Markers]:
    """One list for all columns, unless a number that marks a gap in one could be a reading in another."""
    cells: dict[str, list[pa.Array]] = {}
    for sheet in sheets:
        for name, known in reading_columns(sheet, data).items():
            cells.setdefault(known, []).append(sheet.text(name))
        for name in (
            name for name in spare if name not in data.used_columns() and len(sheet.header.matches(name)) == 1
        ):
            cells.setdefault(name, []).append(sheet.text(name)[:FIRST_ROWS])
    found, ranges = {}, []
    for name, parts in cells.items():
        text = parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
        values = lenient_numbers(text)
        words = {
            word for word in text.filter(np.isnan(values)).unique().to_pylist() if word.casefold() not in ALWAYS_MISSING
        }
        numbers = far_repeats(values)
        found[name] = [*sorted(word for word in words if not any(map(str.isdigit, word)))[:MOST_WORDS], *numbers]
        readings = values[np.isfinite(values) & ~np.isin(values, numbers)]
        ranges += [(readings.min(), readings.max())] if len(readings) else []
    used = [marker for name in data.used_columns() for marker in found[name]]
    if any(low <= marker <= high for marker in used if not isinstance(marker, str) for low, high in ranges):
        return {name: markers for name, markers in found.items() if markers}
    return list(dict.fromkeys(used))
