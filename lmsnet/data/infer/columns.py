"""What each column of unknown files holds, and which of them give the target and the time."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow.compute as pc

from lmsnet.basics.text import common_start
from lmsnet.data.sheets import Sheet, lenient_numbers, matching
from lmsnet.data.times import read_times
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, setting, suggest
from lmsnet_node.parsing.headers import column_key, names_a_sensor
from lmsnet_node.parsing.times import DAY_OF_YEAR, unix_unit
from lmsnet_node.settings import Data

FIRST_ROWS = 3000
QUANTITIES = r"temp|hum|^rh|dew|press|wind|rain|volt|current|power|light|lux|co2|pm\d|°|%|hpa|ppm"
SAME_QUANTITY = {"°": "temp", "rh": "hum", "%": "hum", "hpa": "press", "lux": "light", "ppm": "co2"}
TIME_WORDS = r"time|date|stamp|epoch|zeit|datum|utc|millis"
COUNTER_WORDS = r"reading|sample|step|tick|index|seq|count|record|t|n|i|no|second|hour"
YEAR, CLOCK_PARTS = r"year|yr|yy|yyyy", ("hour|hr|hh", "minute|mn", "second|sec|ss")
CLOCK = r"^\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([AaPp]\.?[Mm]?\.?|Z|[+-]\d\d:?\d\d)?$"
DATE = (
    r"\d[-/.] ?\w+[-/.] ?\d|\d:\d\d|\dT\d|^\d{4}-\d\d$|\b\d{4}\b.*[A-Za-z]{3}|[A-Za-z]{3}.*\b\d{4}$|\d{4}\D\d+\D\d+\D"
)
ADDRESS = r"^\d+\.\d+\.\d+\.\d+$|^(\w\w[:-]){5}"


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


def find_time(
    columns: Columns, target: str | None, data: Data, remark: Callable[[str], None]
) -> str | list[str] | None:
    """In order of preference: dates, their parts as columns, a clock alone, then a number that tells the time."""
    names = [name for name in columns.others(filter(None, [target, *data.sensor_columns])) if not _is_sensors(name)]
    found = _written_or_parts(columns, names, data) or _numeric_time(columns, names)
    if not found:
        for name in filter(lambda name: re.search(TIME_WORDS, column_key(name)), names):
            remark(
                f"{name} does not look like a time, so rows count in order; if it is one, use {setting('time', name)}"
            )
        return None
    found = [columns.name_in_all(name) or name for name in found]
    return found if len(found) > 1 else found[0]


def _is_sensors(name: str) -> bool:
    return names_a_sensor(name) and column_key(name) != "id"


def _named(names: list[str], *patterns: str) -> list[str]:
    """The columns that have these names, up to the first that none has."""
    found = (next((name for name in names if re.fullmatch(pattern, column_key(name))), "") for pattern in patterns)
    return list(takewhile(bool, found))


def _share(columns: Columns, name: str, pattern: str) -> float:
    """Of the cells that are not empty."""
    text = columns.head.text(name)
    return matching(text, pattern).sum() / max(matching(text, ".").sum(), 1)


def _written_or_parts(columns: Columns, names: list[str], data: Data) -> list[str]:
    text = [name for name in names if not columns.is_numeric(name)]
    dated = [name for name in text if _share(columns, name, DATE) > 0.8 and not _share(columns, name, ADDRESS)]
    dated.sort(key=lambda name: -len(columns.head.text(name).unique()))  # a date of installation never changes
    clocks = [name for name in dated if _is_clock(columns, name, len(dated) > 1)]
    numeric = [name for name in names if name not in text]
    dates = [name for name in dated if name not in clocks] + [n for n in numeric if _is_packed_date(columns.numbers(n))]
    if dates and _share(columns, dates[0], r":|\dT\d|[ _]\d\d[-._]\d\d") > 0.5:
        return dates[:1]
    whole = [name for name in numeric if columns.is_whole(name) or _named([name], CLOCK_PARTS[0])]
    start = dates[:1] or _named_date(whole) or [name for name in whole if _is_year(columns, name)][:1]
    if not start:
        return clocks[:1]
    is_whole_date = bool(dates or _named_date(whole))
    if is_whole_date and (clock := clocks[:1] or _named(whole, *CLOCK_PARTS) or _named(whole, "time|hhmm|hhmmss|hrmn")):
        return start + [name for name in clock if name not in start]
    return _most_regular(columns, _extensions(columns, start, whole, clocks), data) or (
        start if is_whole_date else clocks[:1]
    )


def _is_clock(columns: Columns, name: str, is_beside_a_date: bool) -> bool:
    """18.00.00 could be a date too, so its name must say otherwise."""
    may_have_dots = is_beside_a_date and _named([name], "time|clock|hour|zeit|uhrzeit")
    return _share(columns, name, CLOCK + r"|^\d\d[-.]\d\d[-.]\d\d$" * bool(may_have_dots)) > 0.8


def _named_date(names: list[str]) -> list[str]:
    calendar, ordinal = _named(names, YEAR, "month|mon|mo", "day|dd|dy"), _named(names, DAY_OF_YEAR)
    return calendar if len(calendar) == 3 else _named(names, YEAR) + ordinal if ordinal else []


def _is_year(columns: Columns, name: str) -> bool:
    years = finite(columns.numbers(name))
    return bool(re.fullmatch(YEAR, column_key(name)) or (len(years) and 1900 < years.min() <= years.max() < 2100))


def _is_packed_date(values: Array) -> bool:
    """Such as 20240311."""
    is_date = (values > 19_000_000) & (values < 21_000_000) & (values % 100 <= 31) & (values // 100 % 100 <= 12)
    return bool(is_date.mean() > 0.9)


def _extensions(columns: Columns, start: list[str], whole: list[str], clocks: list[str]) -> Iterator[list[str]]:
    """The start, with more and more of the whole numbers that stand next to it, and perhaps a written clock."""
    following = list(takewhile(whole.__contains__, columns.names[max(map(columns.names.index, start)) + 1 :][:5]))
    for count in range(len(following) + 1):
        yield start + following[:count]
        yield from ([*start, *following[:count], clock] for clock in clocks[:1])


def _most_regular(columns: Columns, candidates: Iterator[list[str]], data: Data) -> list[str]:
    """Of those that give evenly spaced dates, the first that gives the most. Names do not matter to this."""
    best, most = [], 2
    for names in candidates:
        for day_first in (True, False) if data.day_first is None else (data.day_first,):
            try:
                sheet = columns.sheet.first_rows(FIRST_ROWS)
                (times,) = read_times([sheet], replace(data, time=names, day_first=day_first, time_format=None))
            except BadInput:
                continue
            gaps = np.diff(np.unique(times.values))
            if times.is_date and len(gaps) >= most and np.isclose(gaps, np.median(gaps), rtol=0.12).mean() > 0.8:
                best, most = names, len(gaps) + 1
    return best


def _numeric_time(columns: Columns, names: list[str]) -> list[str]:
    """In order of preference: one named as a time, Unix time, an uptime, a counter."""
    numbers = {name: finite(columns.numbers(name)) for name in names if columns.is_numeric(name)}
    varied = [name for name, values in numbers.items() if len(np.unique(values)) > 2]
    counts = {name: bool(re.fullmatch(COUNTER_WORDS, column_key(name))) for name in varied}
    unix = [name for name in varied if unix_unit(numbers[name]) and _runs_one_way(numbers[name])]
    named = [name for name in varied if re.search(TIME_WORDS, column_key(name)) and _could_be_time(numbers[name])]
    counters = [name for name in varied if _is_counter(numbers[name], counts[name])]
    named.sort(key=lambda name: (not unix_unit(numbers[name]), "uptime" in column_key(name)))
    counters.sort(key=lambda name: not counts[name])
    return ([name for name in named if "uptime" not in column_key(name)] + unix + named + counters)[:1]


def _runs_one_way(values: Array) -> bool:
    turns = np.sign(np.diff(values))
    return bool(abs(turns.sum()) > 0.8 * np.count_nonzero(turns)) or _is_counter(values, is_named_so=True)


def _could_be_time(values: Array) -> bool:
    """Unlike a reading that only has "time" in its name."""
    return _runs_one_way(values) or bool(unix_unit(values))


def _is_counter(values: Array, is_named_so: bool) -> bool:
    """Evenly spaced, with as many rows for each count, and nearly always rising unless its name says that it counts."""
    distinct, repeats = np.unique(values, return_counts=True)
    gaps, rises = np.diff(distinct), (np.diff(values) >= 0).mean() > 0.97
    is_even = np.isclose(gaps, np.median(gaps), rtol=0.25).mean() > 0.8
    is_flat = (repeats == np.median(repeats)).mean() > 0.7
    if is_named_so:
        return bool(is_even and (rises or (is_flat and len(gaps) > 10)))
    return bool(is_even and rises and is_flat and len(gaps) > repeats.max())
