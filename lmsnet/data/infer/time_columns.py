"""Which columns of an unknown file give the time."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np

from lmsnet.data.infer.columns import FIRST_ROWS, Columns, finite
from lmsnet.data.sheets import matching
from lmsnet.data.times import read_times
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, setting
from lmsnet_node.parsing.headers import column_key, names_a_sensor
from lmsnet_node.parsing.times import DAY_OF_YEAR, unix_unit
from lmsnet_node.settings import Data

TIME_WORDS = r"time|date|stamp|epoch|zeit|datum|utc|millis"
COUNTER_WORDS = r"reading|sample|step|tick|index|seq|count|record|t|n|i|no|second|hour"
YEAR, CLOCK_PARTS = r"year|yr|yy|yyyy", ("hour|hr|hh", "minute|mn", "second|sec|ss")
CLOCK = r"^\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([AaPp]\.?[Mm]\.?|Z|[+-]\d\d:?\d\d)?$"
DATE = (
    r"\d[-/.] ?\w+[-/.] ?\d|\d:\d\d|\dT\d|^\d{4}-\d\d$|\b\d{4}\b.*[A-Za-z]{3}|[A-Za-z]{3}.*\b\d{4}$|\d{4}\D\d+\D\d+\D"
)
ADDRESS = r"^\d+\.\d+\.\d+\.\d+$|^(\w\w[:-]){5}"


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
