"""Looks at unknown files, and works out the [data] table that reads them."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lmsnet.data.numbers import read_as, tidy
from lmsnet.data.recording import far_repeats
from lmsnet.data.sheets import Sheet, open_sheet
from lmsnet.data.times import CLOCK_ONLY, DATE_PARTS, unix_unit
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.settings.data import ALWAYS_MISSING, WIDE_COLUMN, column_key

TIME_WORDS = ("time", "date", "stamp", "epoch", "zeit", "datum", "utc", "millis")
COUNTER_WORDS = ("reading", "sample", "step", "tick", "index", "seq", "count", "t", "n", "i", "no", "second", "hour")
SENSOR_WORDS = (
    r"sensor|station|node|mote|device|site|probe|logger|channel|room|location|addr|serial|(^|[^a-z])(id|name|mac)$"
)
SENTINELS = (-9999.0, -999.0, -999.9, -99.9, 9999.0, 99999.0)  # these count even if they occur only once
MOST_MARKERS = 5


def survey(paths: Sequence[Path], target: str | None, given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The table without `files`, and the other numeric columns. What is `given` is not guessed."""
    sheets = [open_sheet(path, [target or WIDE_COLUMN], True, given.get("encoding")) for path in paths]
    sheet = max(sheets, key=lambda sheet: len(sheet.lines))
    require(len(sheet.lines) > 1, f"{sheet.path.name} has fewer than two rows of data")
    numbers = {name: _numbers(cells) for name, cells in sheet.columns.items()}
    column = next((name for name in sheet.columns if column_key(name) == column_key(target or WIDE_COLUMN)), None)

    time = given.get("time") or _time_columns(sheet, [name for name in sheet.columns if name != column], numbers)
    time_keys = {column_key(name) for name in ([time] if isinstance(time, str) else time or [])}
    rest = [name for name in sheet.columns if column_key(name) not in time_keys]
    sensor = given.get("sensor") or _sensor_column(sheet, [name for name in rest if name != column], time, numbers)
    readings = [name for name in rest if name != sensor and _is_reading(numbers[name], sheet[name])]
    is_wide = given.get("wide", False)
    if "wide" not in given and not sensor and len(paths) == 1 and len(readings) > 1:
        look_alike = _are_alike([numbers[name] for name in readings]) and (column is None or len(readings) > 2)
        is_wide = look_alike or (column is None and target in (None, WIDE_COLUMN))
    if column is None and not is_wide:
        wish = f"has no column {target!r}" if target else "needs --target COLUMN, the reading to predict"
        raise BadInput(f"{sheet.path.name} {wish}; {suggest(target or '', readings or sheet.columns)}")

    table: dict[str, Any] = {"target": column, "sensor": sensor}
    if is_wide:
        table = {"wide": True, "ignore": [name for name in rest if name not in readings]}
    used = [part[name] for part in sheets for name in (readings if is_wide else [column or ""]) if part.has(name)]
    table |= {"time": time, "missing": _markers(used)}
    spare = [] if is_wide else [name for name in readings if name != column]
    return {key: value for key, value in table.items() if value} | given, spare


def _is_reading(numbers: Array, cells: Array) -> bool:
    """Numeric, and neither a constant nor a row number."""
    gaps = np.diff(numbers[np.isfinite(numbers)])
    return _share(numbers, cells) > 0.3 and bool(gaps.any()) and (gaps == 1).mean() < 0.9


def _numbers(cells: Array) -> Array:
    if cells.dtype != object:
        return cells.real
    codes, distinct = pd.factorize(cells)
    text = tidy(distinct)
    return max((read_as(text, sign) for sign in ".,"), key=lambda values: np.isfinite(values).sum())[codes]


def _share(numbers: Array, cells: Array) -> float:
    """Of the cells that are not empty, how many are numbers."""
    return float(np.isfinite(numbers).sum() / max(np.count_nonzero(cells != ""), 1))


def _time_columns(sheet: Sheet, names: list[str], numbers: dict[str, Array]) -> str | list[str] | None:
    """In order of preference: dates, their parts as columns, a clock alone, then a number that tells the time."""
    by_key = {column_key(name): name for name in names}
    dates = [name for name in names if _share(numbers[name], sheet[name]) < 0.3 and _is_dated(sheet[name])]
    clocks = [name for name in dates if _sample(sheet[name]).str.fullmatch(CLOCK_ONLY).mean() > 0.8]
    days = [name for name in dates if name not in clocks]
    days += [name for name in names if _is_packed_date(numbers[name])]
    if days and not _sample(sheet[days[0]]).str.contains(":").any():
        by_parts = [by_key[key] for key in takewhile(by_key.__contains__, DATE_PARTS[3:])]
        packed = [by_key[key] for key in ("time", "hhmm") if key in by_key and by_key[key] != days[0]]
        clock = clocks[:1] or by_parts or packed[:1]
        return [days[0], *clock] if clock else days[0]
    if days:
        return days[0]
    if all(part in by_key for part in DATE_PARTS[:3]):
        count = next((i for i, part in enumerate(DATE_PARTS) if part not in by_key), len(DATE_PARTS))
        return [by_key[part] for part in DATE_PARTS[:count]]
    return clocks[0] if clocks else _numeric_time(names, numbers)


def _numeric_time(names: list[str], numbers: dict[str, Array]) -> str | None:
    """In order of preference: one named as a time, Unix time, an uptime, a counter."""
    varied = [name for name in names if len(np.unique(numbers[name][np.isfinite(numbers[name])])) > 2]
    unix = [name for name in varied if unix_unit(numbers[name]) and _is_counter(numbers[name], True)]
    named = [name for name in varied if any(word in column_key(name) for word in TIME_WORDS)]
    named = [name for name in named if _could_be_time(numbers[name])]
    counters = [name for name in varied if _is_counter(numbers[name], column_key(name) in COUNTER_WORDS)]
    named.sort(key=lambda name: (not unix_unit(numbers[name]), "uptime" in column_key(name)))
    counters.sort(key=lambda name: column_key(name) not in COUNTER_WORDS)
    return next(iter([name for name in named if "uptime" not in column_key(name)] + unix + named + counters), None)


def _could_be_time(values: Array) -> bool:
    """Unlike a reading that only has "time" in its name, it runs one way, or else is evenly spaced."""
    turns = np.sign(np.diff(values[np.isfinite(values)]))
    return bool(abs(turns.sum()) > 0.8 * np.count_nonzero(turns) or unix_unit(values) or _is_counter(values, True))


def _is_packed_date(values: Array) -> bool:
    """Such as 20240311."""
    is_date = (values > 19_000_000) & (values < 21_000_000) & (values % 100 <= 31) & (values // 100 % 100 <= 12)
    return bool(is_date.mean() > 0.9)


def _sample(cells: Array) -> pd.Series:
    return pd.Series(cells[:: max(len(cells) // 50, 1)].astype(str), dtype=object).str.strip()


def _is_dated(cells: Array) -> bool:
    sample = _sample(cells)
    with warnings.catch_warnings(action="ignore"):
        parsed = pd.to_datetime(sample, format="mixed", errors="coerce", utc=True).notna()
    looks_dated = sample.str.contains(r"\d[-/.]\w+[-/.]\d|\d:\d\d|\b\d{4}\b|\dT\d")
    return bool((looks_dated & (parsed | sample.str.contains(r"\d:\d\d"))).mean() > 0.8)


def _is_counter(values: Array, is_named_so: bool) -> bool:
    """Evenly spaced, and nearly always rising unless its name says that it counts."""
    values = values[np.isfinite(values)]
    gaps = np.diff(np.unique(values))
    is_even = np.isclose(gaps, np.median(gaps), rtol=0.25).mean() > 0.8
    repeats = np.unique(values, return_counts=True)[1]
    is_flat = (repeats == np.median(repeats)).mean() > 0.7
    return bool(is_even and ((np.diff(values) >= 0).mean() > 0.97 or (is_named_so and is_flat and len(gaps) > 10)))


def _sensor_column(sheet: Sheet, names: list[str], time: Any, numbers: dict[str, Array]) -> str | None:
    """The column with the fewest values that, with the time, tells the rows apart."""
    labels = {name: pd.factorize(sheet[name])[0] for name in names}
    counts = {name: codes.max() + 1 for name, codes in labels.items()}
    candidates = sorted((name for name in names if 1 < counts[name] <= len(sheet.lines) / 4), key=counts.__getitem__)
    if time:
        stamps = pd.DataFrame({name: sheet[name] for name in ([time] if isinstance(time, str) else time)})
        if stamps.duplicated().mean() >= 0.3:
            return next((n for n in candidates if stamps.assign(_=labels[n]).duplicated().mean() < 0.1), None)
    labelled = [name for name in candidates if counts[name] <= limits.NODES and _is_label(numbers[name])]
    named = [name for name in labelled if re.search(SENSOR_WORDS, name.casefold())]
    return next(iter(named + [name for name in labelled if _takes_turns(labels[name])]), None)


def _takes_turns(codes: Array) -> bool:
    """As sensors do that are polled one after another: each label is nearly always followed by the same other one."""
    pairs = Counter(zip(codes[:-1].tolist(), codes[1:].tolist(), strict=True)).most_common(codes.max() + 1)
    return sum(count for (a, b), count in pairs if a != b) > 0.8 * len(codes)


def _is_label(values: Array) -> bool:
    """Text, or whole numbers that are each used about as often."""
    values = values[np.isfinite(values)]
    repeats = np.unique(values, return_counts=True)[1]
    return not len(values) or bool((values % 1 == 0).all() and repeats.min() > repeats.max() / 4)


def _are_alike(columns: list[Array]) -> bool:
    """Whether the columns could be one quantity: similar spreads, and levels not far apart."""
    if len(columns) < 2:
        return False
    low, middle, high = np.array([np.nanquantile(column, [0.1, 0.5, 0.9]) for column in columns]).T
    spreads = high - low
    return bool(spreads.max() <= 3 * spreads.min() and np.ptp(middle) <= 2 * spreads.max())


def _markers(columns: list[Array]) -> list[str | float]:
    """Words that stand among the numbers, and numbers that lie far outside them and recur or are conventional."""
    cells = np.concatenate(columns)
    values = _numbers(cells)
    words = {str(cell).strip() for cell in cells[np.isnan(values)]}
    words = {word for word in words if word.casefold() not in ALWAYS_MISSING and not any(map(str.isdigit, word))}
    conventional = set(far_repeats(values, least=1)).intersection(SENTINELS)
    return [*sorted(words)[:MOST_MARKERS], *sorted(conventional.union(far_repeats(values)))]
