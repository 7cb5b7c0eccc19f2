"""One grammar for written times, which serves a single cell on a sensor and a whole column on a workstation.

A time is matched by its *shape*, in which every digit is 0. A column has few shapes, so each is matched once, and its
fields are then read from all its rows at once. The arithmetic works alike on numbers and on arrays.
"""

import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from math import nan
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, setting
from lmsnet_node.parsing.headers import column_key
from lmsnet_node.parsing.numbers import is_few, read_cell
from lmsnet_node.parsing.steps import DAY, HOUR, MINUTE
from lmsnet_node.settings import Data

Numbers = Any  # one number, or an array with one for each row
TO_SHAPE = bytes.maketrans(b"123456789", b"0" * 9)
LONGEST_TIME = 100  # bytes
FIRST_YEAR, LAST_YEAR = 1600, 2400
MONTH_STARTS = np.arange(f"{FIRST_YEAR}-01", f"{LAST_YEAR + 1}-02", dtype="M8[M]").astype("M8[D]").astype(int)
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
DAY_OF_YEAR = r"doy|jd|jday|yday|julian(day)?|dayof(the)?year"
SERIAL_OF_1970 = 25_569

NUMBER, GAP = r"0+(?:[.,]0+)?", r"[-./, ]"
YEAR, MONTH_NAME = r"(?P<year>0000|00(?!:))", rf"(?P<name>{'|'.join(MONTHS)})[a-z]*\.?"
DAY_NUMBER, WEEKDAY = r"(?P<day>00?)(?:st|nd|rd|th)?", r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
PACKED_DATE = r"(?P<year>0000)(?P<month>00)(?P<day>00)"
DATES = (
    rf"(?P<year>0000){GAP}+(?P<month>00?)(?:{GAP}+(?P<day>00?))?\.?",
    rf"(?P<month>00?)(?P<mark>[-./ ]) ?(?P<day>00?)(?P=mark) ?{YEAR}\.?",  # or the day first
    PACKED_DATE,
    rf"{DAY_NUMBER}{GAP}*{MONTH_NAME}{GAP}*{YEAR}",
    rf"{MONTH_NAME}{GAP}+{DAY_NUMBER}(?:{GAP}+{YEAR})?",
    rf"(?P<year>0000){GAP}{MONTH_NAME}{GAP}{DAY_NUMBER}",
    rf"{MONTH_NAME}{GAP}(?P<year>0000)",
)
CLOCK = r"(?P<hour>00?)[:.h_-](?P<minute>00?)(?:[:.m_-](?P<second>00?(?:[.,]0+)?)?s?)?"
PACKED_CLOCK = r"(?P<hour>00?)(?:(?P<minute>00)(?P<second>00(?:\.0+)?)?)?"
CLOCK_COLUMNS = rf"(?P<hour>{NUMBER})(?: (?P<minute>{NUMBER}))?(?: (?P<second>{NUMBER}))?(?: (?P<milli>0+))?"
HALF = r"(?P<half>[ap])\.?(?: ?m\.?)?"
OFFSET = r"(?P<sign>[+-])(?P<zone_hour>00?)(?::?(?P<zone_minute>00))?"
ZONE_NAME = r"(?P<zone>z|(?-i:[A-Z]{3,5}))"
ENDING = rf" ?(?:{HALF})? ?{ZONE_NAME}? ?(?:{OFFSET}(?: [a-z]{{3,5}})?)?(?: (?P<late_year>0000))?(?: ?[(\[].*[)\]])?"
DIRECTIVES = {"Y": "(?P<year>0000)", "y": "(?P<year>00)", "m": "(?P<month>00?)", "d": "(?P<day>00?)", "%": "%"}
DIRECTIVES |= {"j": "(?P<ordinal>00?0?)", "H": "(?P<hour>00?)", "I": "(?P<hour>00?)", "M": "(?P<minute>00?)"}
DIRECTIVES |= {"S": "(?P<second>00?)", "f": "(?P<fraction>0+)", "p": HALF, "b": MONTH_NAME, "B": MONTH_NAME}
DIRECTIVES |= {"a": "[a-z]+", "A": "[a-z]+", "z": f"(?:(?P<utc>z)|{OFFSET})", "Z": ZONE_NAME}
SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%X": "%H:%M:%S", "%x": "%m/%d/%y", "%c": "%a %b %d %H:%M:%S %Y"}


def _dates_with_clocks(dates: Sequence[str], clocks: Sequence[str]) -> tuple[str, ...]:
    return tuple(rf"{WEEKDAY}{date}(?:(?:[ T_,:-]+| at ){clock})?{ENDING}" for date in dates for clock in clocks)


WRITTEN = (
    *_dates_with_clocks(DATES, (CLOCK, PACKED_CLOCK)),
    rf"(?=00?:){CLOCK}{ENDING}",
    *(rf"(?=00?:){CLOCK} ?(?:{HALF})?,? {date}" for date in DATES),
)


class Style(NamedTuple):
    """How some columns give the time: by one of the `patterns`, or if there are none, as a number."""

    patterns: tuple[str, ...] = ()
    packed_parts: int = 0  # how many further parts of the clock the hour's column holds, as in 930
    knows_zone: bool = False  # so that a name such as CEST adds nothing
    per_second: float = 1.0  # of a number
    at_1970: float = 0.0
    is_date: bool = True


class Parts(NamedTuple):
    """A time that has been taken apart."""

    year: Numbers = nan
    month: Numbers = 1
    day: Numbers = 1
    clock: Numbers = nan  # seconds into that day
    offset: Numbers = nan  # seconds ahead of UTC; NaN for a local time
    mark: Numbers = 0  # the code of the sign between month and day, if those could be the other way round

    def seconds(self, day_first: bool | None) -> Numbers:
        """Return the seconds since 1970, or NaN if there is no such time. A clock alone is on 1 January 1970."""
        swap = (self.day - self.month) * (self.mark > 0) * bool(day_first)
        month, day = self.month + swap, self.day - swap
        is_valid = (self.year >= FIRST_YEAR) & (self.year <= LAST_YEAR) & (month >= 1) & (month <= 12) & (day >= 1)
        months = np.where(is_valid, 12 * (self.year - FIRST_YEAR) + month - 1, 0).astype(int)
        days = MONTH_STARTS[months] + day - 1
        seconds = days * DAY + self.clock - np.where(np.isnan(self.offset), 0, self.offset)
        return np.where(is_valid & (days < MONTH_STARTS[months + 1]), seconds, nan)


@lru_cache(256)
def _match(shape: bytes, patterns: tuple[str, ...]) -> re.Match[str] | None:
    text = shape.decode("latin-1")  # which keeps the places of the bytes
    matches = (re.fullmatch(pattern, text, re.I) for pattern in patterns if len(shape) <= LONGEST_TIME)
    return next(filter(None, matches), None)


def take_apart(shape: bytes, style: Style, number_at: Callable[[int, int], Numbers]) -> Parts:
    """Return the parts of the times of one shape. `number_at` reads their digits between two places."""
    found = _match(shape, style.patterns)
    fields = {name: text for name, text in found.groupdict().items() if text} if found else {}
    zone = fields.get("zone", fields.get("utc", "")).upper()
    is_universal = "sign" in fields or zone in ("Z", "UTC", "GMT")
    if not found or (zone and not is_universal and not style.knows_zone):
        return Parts()

    def number(name: str, otherwise: float = 0.0) -> Numbers:
        return number_at(*found.span(name)) if name in fields else otherwise

    clock = [number("hour"), number("minute"), number("second")]
    for _ in range(style.packed_parts):
        clock[:1] = divmod(clock[0], 100)
    hour, minute, second, *_ = clock
    if "half" in fields:
        hour = hour % 12 + 12 * (fields["half"] in "pP")
    seconds = hour * HOUR + minute * MINUTE + second + number("milli") / 1000
    seconds = seconds + number("fraction") / 10 ** len(fields.get("fraction", ""))
    ordinal = number("ordinal", 1)
    is_valid = (seconds <= DAY) & (minute < 60) & (second < 61) & (ordinal >= 1) & (ordinal <= 366)
    year = number("year", number("late_year", 1970))
    offset = number("zone_hour") * HOUR + number("zone_minute") * MINUTE
    is_valid = is_valid & (offset < DAY)
    return Parts(
        year=year + 1900 * (year < 100) + 100 * (year < 69),
        month=MONTHS.index(fields["name"].lower()) + 1 if "name" in fields else number("month", 1),
        day=number("day", 1),
        clock=np.where(is_valid, seconds + (ordinal - 1) * DAY, nan),
        offset=(-offset if fields.get("sign") == "-" else offset) if is_universal else nan,
        mark=ord(fields.get("mark", "\0")),
    )


def parts_of(text: str, style: Style) -> Parts:
    """Return the parts of one time."""
    written = text.encode(errors="replace")
    return take_apart(written.translate(TO_SHAPE), style, lambda a, b: float(written[a:b].replace(b",", b".")))


def complaint(text: str) -> str:
    """Return why a cell is no time, and the remedy."""
    if np.isfinite(parts_of(text, Style(WRITTEN, knows_zone=True)).clock) and re.search(r"\d.* [A-Z]{3,5}\b", text):
        return f"the zone of {text[:40]!r} is ambiguous; name the place, as in {setting('time_zone', 'Europe/Paris')}"
    example = setting("time_format", "%d.%m.%Y %H:%M")
    return f"{text[:40]!r} is not a time like the others; describe the spelling with data.time_format, as in {example}"


def find_style(names: Sequence[str], rows: Sequence[Sequence[str]], data: Data) -> Style:
    """Return the style of the time columns, by their names and by some of their rows."""
    if data.time_format:
        return Style((_pattern_of(data.time_format), WRITTEN[0]), knows_zone=bool(data.time_zone))
    columns = [np.array([number_in(cell) for cell in column]) for column in zip(*rows, strict=True)]
    columns = [numbers[np.isfinite(numbers)] for numbers in columns]
    is_numeric = [len(numbers) > len(rows) / 2 for numbers in columns]
    if is_numeric == [True]:
        return _style_of_numbers(names[0], columns[0], data)
    dates, at = DATES, 1  # of the first column of the clock
    if is_numeric[0] and np.median(columns[0]) <= 9999:
        date, at = _date_of_numbers(names, columns[: (*is_numeric, False).index(False)])
        dates = (date,)  # type: ignore[assignment]
    if at < len(names) and is_numeric[at]:
        widths = sorted(len(row[at]) for row in rows if row[at].isdecimal()) or [0]  # leading zeros count too
        is_packed = np.quantile(columns[at], 0.95) > 24 or re.fullmatch("h?hmm|hrmn", column_key(names[at]))
        packed_parts = max((widths[int(0.95 * len(widths))] - 1) // 2, int(bool(is_packed)))
        return Style(_dates_with_clocks(dates, [CLOCK_COLUMNS]), min(packed_parts, 2))
    patterns = WRITTEN if dates is DATES else _dates_with_clocks(dates, [CLOCK])
    return Style(patterns, knows_zone=bool(data.time_zone))


def number_in(text: str) -> float:
    cell = read_cell(text)
    return nan if cell.unit else cell.with_comma if "," in text else cell.with_point


def _pattern_of(time_format: str) -> str:
    def translated(piece: re.Match[str]) -> str:
        if not piece[1]:
            return " +" if piece[0] == " " else re.escape(piece[0].encode().translate(TO_SHAPE).decode("latin-1"))
        require(piece[1] in DIRECTIVES, f"data.time_format has {piece[0]}; use only %{', %'.join(DIRECTIVES)}")
        return DIRECTIVES[piece[1]]

    spelt_out = re.sub("%.", lambda directive: SHORTHANDS.get(directive[0], directive[0]), time_format)
    pattern = re.sub(r"%(.)|.", translated, spelt_out)
    names = re.findall(r"<\w+>", pattern)
    require(len(names) == len(set(names)), f"data.time_format is {time_format!r}; give each part of the time once")
    return pattern


def _style_of_numbers(name: str, numbers: Array, data: Data) -> Style:
    """They are digits such as 202403111200, Unix time, a spreadsheet's days, a clock such as 930, or a plain count."""
    middle, distinct = np.sort(numbers)[len(numbers) // 2], np.unique(numbers)
    packed = Style((f"{PACKED_DATE}(?:(?=(?:00)+$){PACKED_CLOCK})?",))
    if 1900 < (parts := parts_of(f"{middle:.0f}", packed)).year < 2100 and np.isfinite(parts.seconds(False)):
        return packed
    if per_second := unix_unit(numbers):
        return Style(per_second=per_second)
    gap = float(np.median(np.diff(distinct))) if len(distinct) > 1 else 0.0
    is_in_minutes = abs(1440 * gap - round(1440 * gap)) < 0.02 < 1440 * gap and abs(gap - round(gap, 3)) > 2e-5
    may_be_days = 30_000 < middle < 73_000 and (data.step is None or str(data.step)[-1:].isalpha())
    if may_be_days and (is_in_minutes or "date" in column_key(name)):
        return Style(per_second=1 / DAY, at_1970=SERIAL_OF_1970)
    is_clock = (distinct >= 0) & (distinct <= 2400) & (distinct % 1 == 0) & (distinct % 100 < 60)
    if is_clock.all() and len(set(np.diff(distinct // 100 * 60 + distinct % 100))) < len(set(np.diff(distinct))):
        return Style((CLOCK_COLUMNS,), packed_parts=1)  # they are evenly spaced as a clock, and not as numbers
    return Style(is_date=False)


def unix_unit(numbers: Array) -> float | None:
    """Return the counts per second, if these look like Unix time between 2001 and 2065."""
    middle = np.nanmedian(numbers[:: max(len(numbers) // 1000, 1)])
    return next((unit for unit in (1.0, 1e3, 1e6, 1e9) if 1e9 <= middle / unit < 3e9), None)


def seconds_of_numbers(numbers: Numbers, style: Style) -> Numbers:
    """Return NaN for a number that is too large to be any time."""
    largest = MONTH_STARTS[-1] * DAY * style.per_second if style.is_date else 1e30
    seconds = (np.where(abs(numbers) < largest, numbers, nan) - style.at_1970) / style.per_second
    return np.round(seconds) if style.at_1970 else seconds  # a spreadsheet's fractions of a day are not exact


def _date_of_numbers(names: Sequence[str], columns: Sequence[Array]) -> tuple[str, int]:
    """Return the pattern of a year, month and day, or of a day of the year, and how many columns that takes."""
    keys = [column_key(name) for name in names]
    if re.fullmatch(DAY_OF_YEAR, keys[0]) or 100 <= np.median(columns[0]) <= 366 or len(columns) == 1:
        return rf"(?P<ordinal>{NUMBER})", 1
    is_calendar = all(np.quantile(part, 0.9) <= most for part, most in zip(columns[1:], (12, 31), strict=False))
    if is_calendar and not re.fullmatch(f"{DAY_OF_YEAR}|day", keys[1]):
        parts = ("year", "month", "day")[: len(columns)]
    else:
        parts = ("year", "ordinal")
    return " ".join(rf"(?P<{part}>{NUMBER})" for part in parts), len(parts)


def day_comes_first(parts: Parts, quoted: str, now: float = nan) -> bool | None:
    """Return the order of day and month in some arrays of times, or None if it makes no difference to them.

    If they leave it open, raise BadInput, unless one order is about `now`. `quoted` shows a place and a time.
    """
    parts = Parts(*(part[parts.mark > 0] for part in parts))
    for_day, for_month = int((parts.month > 12).sum()), int((parts.day > 12).sum())
    firsts, seconds, years = (
        len(np.unique(part[:: len(part) // 1000 + 1])) for part in (parts.month, parts.day, parts.year)
    )
    if years > max(firsts, seconds, 2) and not re.search(r"\d{4}\b[^']*'$", quoted):
        example = setting("time_format", "%y/%m/%d %H:%M")
        raise BadInput(f"{quoted}, which could start with the year; give the order, as in {example}")
    require(is_few(min(for_day, for_month), len(parts.day)), f"{quoted}, and its dates are in both orders; use one")
    if for_day or for_month or (parts.day == parts.month).all():
        return for_day > for_month if for_day or for_month else None
    either = {day_first: np.nan_to_num(parts.seconds(day_first)) for day_first in (True, False)}
    if len(current := [order for order, times in either.items() if abs(times[-1] - now) < 2 * DAY]) == 1:
        return current[0]
    is_monthly = (parts.month == 1).all() and not parts.clock.any()
    if (parts.mark == ord(".")).all() and (np.ptp(either[True]) <= np.ptp(either[False]) or is_monthly):
        return True
    both = (f"{show_time(times[-1])[:10]} with {setting('day_first', order)}" for order, times in either.items())
    raise BadInput(f"{quoted}, and its dates could start with the day or the month; the last is {', or '.join(both)}")


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise BadInput(f'data.time_zone is {name!r}, which is unknown; write it like "Europe/Paris"') from None


def offsets_at(local: float, zone: ZoneInfo) -> tuple[float, float]:
    """Return how far a wall clock is ahead of UTC: when it first shows this time, and when it last does."""
    moment = datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=local)
    first, last = ((moment.replace(fold=fold).utcoffset() or timedelta()).total_seconds() for fold in (0, 1))
    return first, min(first, last)


def has_gone_back(change: Numbers, step: float | None) -> Numbers:
    """Return whether a wall clock has been set back. Only hourly readings then show the same time twice in a row."""
    return (change < 0) | ((change == 0) & ((step or 0) >= HOUR))


def show_time(value: float, is_date: bool = True) -> str:
    if not is_date:
        return f"{value:.12g}"
    return str(np.datetime64(round(value * 1000), "ms")).removesuffix(".000").replace("T", " ")
