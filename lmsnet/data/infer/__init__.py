"""Looks at unknown files, and works out the [data] table that reads them.

It guesses only on strong evidence. Where two readings are plausible it stops, and gives the setting for each.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lmsnet.basics.validation import validate
from lmsnet.data.infer.columns import FIRST_ROWS, Columns, find_target, find_time, require_wide
from lmsnet.data.infer.layout import MANY_REPEATS, find_layout, repeat_share
from lmsnet.data.sensors import reading_columns, select
from lmsnet.data.sheets import Sheet, lenient_numbers
from lmsnet.data.times import read_times
from lmsnet_node.arrays import Array
from lmsnet_node.errors import require, setting
from lmsnet_node.guard.markers import NINES
from lmsnet_node.guard.readings import IMPOSSIBLE
from lmsnet_node.guard.sensor_gate import judge_recording
from lmsnet_node.parsing.tables import ALWAYS_MISSING
from lmsnet_node.settings import Data
from lmsnet_node.settings.data import WIDE_COLUMN

MOST_WORDS = MOST_SENTINELS = 5
Markers = list[str | float]


class Survey(NamedTuple):
    table: dict[str, Any]  # without `files`
    spare: list[str]  # other columns of readings
    remarks: list[str]


def survey(sheets: dict[str, Sheet], target: str | None, given: dict[str, Any]) -> Survey:
    """What is `given` is not guessed."""
    table: dict[str, Any] = {}
    remarks: list[str] = []

    def settings() -> Data:
        """As they stand so far."""
        return validate(Data, {"target": WIDE_COLUMN} | table | given | {"hold": None}, "--set", {})

    sheets = select(sheets, settings())
    columns = Columns(list(sheets.values()))
    require(len(columns.sheet) > 1, f"{columns.sheet.name} has fewer than two rows of data")
    given = dict(given)
    target = given.pop("target", target)
    if not given.get("wide") and (target or columns.sheet.has(WIDE_COLUMN)):
        table["target"] = find_target(columns, target or WIDE_COLUMN)
    if "time" not in given and (time := find_time(columns, table.get("target"), settings(), remarks.append)):
        table["time"] = time
    readings = columns.readings(but=[*settings().time_columns, *settings().where])
    if given.get("wide") or "target" not in table:
        if not given.get("wide"):
            times = read_times([columns.sheet], settings())[0].values if settings().time else np.arange(2)
            is_long = "wide" in given or bool(given.get("sensor")) or repeat_share(times) >= MANY_REPEATS
            require_wide(columns, list(readings), is_long)
        others = columns.others([*readings, *settings().time_columns, *settings().where])
        table |= {"wide": True, "ignore": [name for name in columns.sheet.header.named() if name in others]}
    else:
        table |= find_layout(sheets, columns, settings(), remarks.append)
    data = settings()
    spare = (
        [] if data.wide else [n for n in columns.others([data.target_column, *data.sensor_columns]) if n in readings]
    )
    if "missing" not in given:
        table["missing"] = find_markers(list(sheets.values()), data, spare)
    is_one_series = len(sheets) == 1 and not data.sensor
    if alike := [name for name in spare if is_one_series and columns.are_alike([data.target_column, name])]:
        remarks.append(f"if other columns, such as {alike[0]}, are sensors too, use {setting('wide', True)}")
    return Survey({key: value for key, value in table.items() if value} | given, spare, remarks)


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


def far_repeats(readings: Array) -> list[float]:
    """Exact values that recur far outside all others, as -127 does from a thermometer that has come loose.

    A run of nines, such as -999, needs less: it counts if it occurs once, and lies half as far out as the rest span.
    """
    values, counts = np.unique(readings[np.isfinite(readings)], return_counts=True)
    best: list[float] = []
    for low, high in product(range(MOST_SENTINELS), repeat=2):  # how many to set apart at each end
        rest = values[low : len(values) - high]
        apart = [*range(low), *range(len(values) - high, len(values))]
        if len(rest) < 3 or len(apart) <= len(best):
            continue
        distances = np.maximum(rest[0] - values[apart], values[apart] - rest[-1]) / (rest[-1] - rest[0])
        are_nines = np.isin(values[apart], NINES)
        if np.where(are_nines, distances > 0.5, (distances > 2) & (len(rest) >= 10)).all():
            best = values[apart][are_nines | (counts[apart] >= 3)].tolist() or best
    if not best:
        return []
    # A heater's power and a pump's zero recur too, and the gate knows those from markers.
    is_impossible = judge_recording(readings[:, None])[:, 0] == IMPOSSIBLE
    return [value for value in best if value < 0 or is_impossible[readings == value].mean() > 0.5]
