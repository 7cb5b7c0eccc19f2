"""Time columns to seconds, or to a plain count."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from lmsnet.data.numbers import read_as, tidy, to_numbers
from lmsnet.data.sheets import Sheet
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require
from lmsnet_node.settings import Data

DATE_PARTS = ("year", "month", "day", "hour", "minute", "second")
PACKED_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
DAY_OR_MONTH_FIRST = r"^(?:[A-Za-z]+,? )?(\d{1,2})([/.-])(\d{1,2})\2(\d{2,4})(?!\d)"
HAS_ZONE = r"\d:?\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm])? ?(?:Z|UTC|GMT|(?:UTC|GMT)? ?[+-]\d\d?(?::?\d\d)?)$"
ZONE_NAME = r" (?!UTC|GMT)[A-Z]{3,5}$"
DAY_END = r"(?<=[ T])24:00"
CLOCK_ONLY = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"


@dataclass
class Times:
    values: Array  # seconds since 1970 if `is_date`
    is_date: bool
    is_local: bool = False  # read off a wall clock whose zone was not given
    is_clock_only: bool = False


def read_times(sheets: Sequence[Sheet], data: Data) -> list[Times]:
    """Drops rows without a time, such as units or totals. All files together settle whether the day is first."""
    names = data.time_columns
    texts = [_time_text(sheet, names) for sheet in sheets]
    day_first = _is_day_first(sheets, texts) if data.day_first is None and not data.time_format else data.day_first
    times = [_parse(sheet, text, data, bool(day_first)) for sheet, text in zip(sheets, texts, strict=True)]
    filled = [(sheet, time) for sheet, time in zip(sheets, times, strict=True) if len(time.values)]
    for sheet, time in filled:
        first, kind = filled[0]
        require(
            time.is_date == kind.is_date,
            f"{sheet.path.name} and {first.path.name} give the time in different ways, as a date and as a number; "
            "save them alike",
        )
        require(
            time.is_local == kind.is_local or data.time_zone,
            f"only one of {sheet.path.name} and {first.path.name} gives a time zone; "
            'set data.time_zone for the other, such as "Europe/Paris"',
        )
    return times


def _time_text(sheet: Sheet, names: Sequence[str]) -> pd.Series:
    sheet.keep(sheet.text(names[0]).str.contains(r"\d").to_numpy(bool))
    date, *rest = map(sheet.text, names)
    if rest and not date.str.fullmatch(r"\d{4}(?:[.,]0+)?").any() and rest[0].str.fullmatch(r"\d*").all():
        # A date, then the clock as plain numbers: hour, minute and second, or one column such as 0930.
        digits = int(rest[0].str.len().max() + 1) // 2 * 2 if len(date) else 2
        clock = sum((part.str.zfill(2) for part in rest[1:]), rest[0].str.zfill(digits))
        rest = [clock.str.ljust(6, "0").str.replace(r"(..)(..)(..)", r"\1:\2:\3", regex=True)]
    return date.str.cat(rest, sep=" ") if rest else date


def _is_day_first(sheets: Sequence[Sheet], texts: Sequence[pd.Series]) -> bool:
    doubts, verdicts = [], {}
    for sheet, text in zip(sheets, texts, strict=True):
        if not len(text) or not text.iloc[[0, -1]].str.match(DAY_OR_MONTH_FIRST).any():
            continue
        found = text.str.extract(DAY_OR_MONTH_FIRST)
        first, second = found[0].astype(float), found[2].astype(float)
        if found[3].str.len().max() == 2 and found[3].nunique() > max(first.nunique(), second.nunique()):
            raise BadInput(
                f"{sheet.place(0)}: {text[0]!r} could start with the year; give the order with data.time_format, "
                'such as "%y/%m/%d %H:%M"'
            )
        for verdict, rows in ((True, (first > 12) | (found[1] == ".")), (False, second > 12)):
            if rows.any():
                verdicts[verdict] = f"{sheet.place(rows.argmax())} has {text[rows.argmax()]!r}"
        if (rows := (first - second).abs() > 0).any():
            doubts.append(f"{sheet.place(rows.argmax())}: {text[rows.argmax()]!r}")
    require(len(verdicts) < 2, f"{' and '.join(verdicts.values())}; write all dates in one order")
    if doubts and not verdicts:
        raise BadInput(f"{doubts[0]} could start with the day or the month; set data.day_first to true or false")
    return True in verdicts


def _parse(sheet: Sheet, text: pd.Series, data: Data, day_first: bool) -> Times:
    names = data.time_columns
    if not len(text):
        return Times(np.empty(0), is_date=False)
    if data.time_format:
        return _dates(sheet, text, _to_datetime(text, data.time_format), data, "%z" not in data.time_format)
    if len(names) >= 3 and text.iloc[:1].str.fullmatch(r"[\d. ]+").all():
        parts = to_numbers(sheet, names, data.missing_words(), data.decimal)
        stamps = pd.to_datetime(dict(zip(DATE_PARTS, parts.T, strict=False)), errors="coerce", utc=True)
        return _dates(sheet, text, stamps, data, is_local=True)
    sample = text.iloc[:: max(len(text) // 20, 1)]
    if len(names) == 1 and max(np.isfinite(read_as(tidy(sample.to_numpy()), s)).mean() for s in ".,") > 0.5:
        packed = PACKED_FORMATS.get(len(text[len(text) // 2]))
        if packed and (_to_datetime(sample, packed).dt.year.between(1900, 2100)).mean() > 0.9:
            return _dates(sheet, text, _to_datetime(text, packed), data, is_local=True)
        numbers = to_numbers(sheet, names, (), data.decimal)[:, 0].real
        per_second = unix_unit(numbers)
        return Times(numbers / (per_second or 1), is_date=bool(per_second))

    is_clock_only = bool(sample.str.fullmatch(CLOCK_ONLY).all())
    spelt = "1970-01-01 " + text if is_clock_only else text
    if data.time_zone:  # which settles what a name such as CEST does not
        spelt = spelt.str.replace(ZONE_NAME, "", regex=True)
    is_day_end = spelt.str.contains(DAY_END).to_numpy(bool)
    spelt = spelt.mask(is_day_end, spelt[is_day_end].str.replace(DAY_END, "00:00", regex=True))
    # The order of day and month is only open where the year is not first.
    is_open = spelt.str.match(DAY_OR_MONTH_FIRST).to_numpy(bool)
    stamps = pd.concat([_to_datetime(spelt[is_open], "mixed", day_first), _to_datetime(spelt[~is_open], "mixed")])
    has_zone = spelt.str.contains(HAS_ZONE).to_numpy(bool) & (spelt.str.len() > 11).to_numpy(bool)
    if has_zone.any() and not has_zone.all():
        row = int(has_zone.argmin())
        raise BadInput(f"{sheet.place(row)}: {text[row]!r} has no time zone, and other rows have one; add it")
    times = _dates(
        sheet, text, stamps.sort_index() + pd.to_timedelta(is_day_end * 1, "D"), data, is_local=not has_zone.any()
    )
    times.is_clock_only = is_clock_only
    return times


def unix_unit(numbers: Array) -> float | None:
    """Counts per second, if these look like Unix time between 2001 and 2065."""
    middle = np.nanmedian(numbers)
    return next((unit for unit in (1.0, 1e3, 1e6, 1e9) if 1e9 <= middle / unit < 3e9), None)


def _to_datetime(text: pd.Series, format_: str, day_first: bool = False) -> pd.Series:
    try:
        with warnings.catch_warnings(action="ignore"):
            stamps = pd.to_datetime(text, format=format_, dayfirst=day_first, errors="coerce", utc=True)
    except ValueError as error:
        raise BadInput(f"data.time_format is {format_!r}: {error}") from None
    return stamps.dt.as_unit("us")


def _dates(sheet: Sheet, text: pd.Series, stamps: pd.Series, data: Data, is_local: bool) -> Times:
    if stamps.isna().any():
        row = int(stamps.isna().argmax())
        require(
            not re.search(ZONE_NAME, text[row]),
            f"{sheet.place(row)}: the zone in {text[row][:40]!r} is ambiguous; "
            'set data.time_zone, such as "Europe/Paris"',
        )
        raise BadInput(
            f"{sheet.place(row)}: {text[row][:40]!r} is not a time; correct it, "
            'or describe the spelling with data.time_format, such as "%d.%m.%Y %H:%M"'
        )
    return Times(_seconds(stamps), is_date=True, is_local=is_local)


def _seconds(stamps: pd.Series) -> Array:
    return stamps.dt.tz_convert(None).to_numpy("datetime64[us]").astype(np.int64) / 1e6


def from_wall_clock(seconds: Array, zone: str) -> Array:
    """One sensor's times, in the order written. In the hour that repeats, that order tells which is meant."""
    try:
        rules = ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise BadInput(f'data.time_zone is {zone!r}, which is unknown; write it like "Europe/Paris"') from None
    is_reversed = len(seconds) > 1 and np.median(np.diff(seconds)) < 0
    ordered = seconds[::-1] if is_reversed else seconds
    stamps = pd.Series(pd.to_datetime(np.round(ordered * 1e6).astype(np.int64), unit="us"))
    summer, winter = (
        _seconds(stamps.dt.tz_localize(rules, ambiguous=np.full(len(stamps), flag), nonexistent=pd.Timedelta("1h")))
        for flag in (True, False)
    )
    has_gone_back = pd.Series((np.diff(ordered, prepend=-np.inf) <= 0) & (summer != winter))
    is_second_pass = has_gone_back.groupby(ordered // 86_400).cummax().to_numpy()
    true_times = np.where(is_second_pass, winter, summer)
    return true_times[::-1] if is_reversed else true_times


def show_time(value: float, is_date: bool) -> str:
    if not is_date:
        return f"{value:.12g}"
    return str(np.datetime64(round(value * 1000), "ms")).removesuffix(".000").replace("T", " ")
