"""Time columns to seconds, or to a plain count."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lmsnet.data import stamps
from lmsnet.data.numbers import lenient_numbers, to_numbers
from lmsnet.data.sheets import Sheet, Text, matching
from lmsnet.data.stamps import DAY, Stamps, Times, require_times
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, setting
from lmsnet_node.parsing.headers import column_key
from lmsnet_node.parsing.stamps import PACKED_FORMATS, UNIX_UNITS
from lmsnet_node.settings import Data

DAY_OF_YEAR = r"doy|jd|jday|yday|julian(day)?|dayof(the)?year"
SAMPLE = 50
SERIAL_OF_1970 = 25_569


def read_times(sheets: Sequence[Sheet], data: Data) -> list[Times]:
    """Drops rows without a time, such as totals. All files together settle whether the day is first."""
    found = [_read(sheet, data) for sheet in sheets]
    written = [time for time in found if isinstance(time, Stamps)]
    day_first = stamps.is_day_first(written) if data.day_first is None else data.day_first
    times = [time.times(day_first) if isinstance(time, Stamps) else time for time in found]
    _apply_zones_of_headers(sheets, times, data)
    filled = [(sheet, time) for sheet, time in zip(sheets, times, strict=True) if len(time.values)]
    for sheet, time in filled:
        first, kind = filled[0]
        require(
            time.is_date == kind.is_date,
            f"{sheet.name} and {first.name} give the time in different ways, as a date and as a number; "
            "save them alike",
        )
        require(
            time.is_local == kind.is_local or data.time_zone,
            f"only one of {sheet.name} and {first.name} gives a time zone; "
            f"name that of the other, as in {setting('time_zone', 'Europe/Paris')}",
        )
    return times


def _apply_zones_of_headers(sheets: Sequence[Sheet], times: Sequence[Times], data: Data) -> None:
    """Files whose time columns are headed, say, GMT+01:00 and GMT+02:00 are not on one clock."""
    names = (sheet.header.names[sheet.position(data.time_columns[-1])] for sheet in sheets)
    zones = [re.search(rf"(?=UTC|GMT){stamps.OFFSET}", name) for name in names]
    if len({zone and stamps.offset_seconds(zone) for zone in zones}) > 1:
        for time, zone in zip(times, zones, strict=True):
            if zone and time.is_local:
                time.values, time.is_local = time.values - stamps.offset_seconds(zone), False


def _read(sheet: Sheet, data: Data) -> Times | Stamps:
    names = data.time_columns
    if len(names) == 1 and not data.time_format and len(sheet) and (iso := stamps.iso_times(sheet.text(names[0]))):
        return iso
    sheet.keep(matching(sheet.text(names[0]), r"\d"))
    if not len(sheet):
        return Times(np.empty(0), is_date=False)
    written = _joined([sheet.text(name) for name in names])
    if data.time_format:
        return stamps.formatted_times(sheet, written, data.time_format)
    if len(names) == 1 and _is_numeric(written):
        return _from_number(sheet, names[0], data)
    date, clock = _date_text(sheet, names, data, written)
    if clock and _is_numeric(sheet.text(clock[0])):
        seconds = _clock_seconds(sheet, clock, data)
        if iso := stamps.iso_times(date):
            require_times(sheet, written, seconds)
            return replace(iso, values=iso.values + seconds)
        days = Stamps(sheet, date, bool(data.time_zone))
        days.clocks, days.text = days.clocks + seconds, written
        return days
    text = _joined([date, *map(sheet.text, clock)])
    return stamps.iso_times(text) or Stamps(sheet, text, bool(data.time_zone))


def _joined(parts: list[Text]) -> Text:
    return reduce(lambda left, right: pc.binary_join_element_wise(left, right, " "), parts)


def _sample(text: Text) -> Text:
    return text.take(np.arange(0, len(text), max(len(text) // SAMPLE, 1)))


def _is_numeric(text: Text) -> bool:
    return bool(np.isfinite(lenient_numbers(_sample(text))).mean() > 0.5)


def _numbers(sheet: Sheet, names: Sequence[str], data: Data) -> list[Array]:
    return [values.real for values in to_numbers(sheet, dict.fromkeys(names, ("",)), data.decimal)]


def _from_number(sheet: Sheet, name: str, data: Data) -> Times:
    """Digits such as 202403111200, Unix time, a spreadsheet's days, a clock such as 930, or else a plain count."""
    text = sheet.text(name)
    if packed := PACKED_FORMATS.get(len(text[len(text) // 2].as_py())):
        years = 1970 + stamps.parse_dates(_sample(text).to_pylist(), packed) / (365.25 * DAY)
        if ((years > 1900) & (years < 2100)).mean() > 0.9:
            return stamps.formatted_times(sheet, text, packed)
    (numbers,) = _numbers(sheet, [name], data)
    if per_second := unix_unit(numbers):
        return Times(numbers / per_second, is_date=True)
    if not _is_plain(data.step) and _are_serials(numbers, name):
        return Times(np.round((numbers - SERIAL_OF_1970) * DAY), True, is_local=True)
    if _skips_to_each_hundred(numbers):
        return Times(_clock_seconds(sheet, [name], data), True, is_local=True, is_clock_only=True)
    return Times(numbers, is_date=False)


def _is_plain(step: float | str | None) -> bool:
    """A step with no unit is in the column's own numbers."""
    return step is not None and not str(step).strip()[-1:].isalpha()


def _are_serials(numbers: Array, name: str) -> bool:
    """Days since 1900, from 1982 to 2099: called a date, or whole minutes apart that make no round fraction."""
    if not 30_000 < numbers.min() < numbers.max() < 73_000:
        return False
    gap = float(np.median(np.diff(np.unique(numbers))))
    is_in_minutes = abs(1440 * gap - round(1440 * gap)) < 0.02 < 1440 * gap and abs(gap - round(gap, 3)) > 2e-5
    return is_in_minutes or ("date" in column_key(name) and gap > 1 / 2000)


def _skips_to_each_hundred(numbers: Array) -> bool:
    """Whether they are evenly spaced as hours and minutes, and not as numbers."""
    if not 0 <= numbers.min() <= numbers.max() <= 2400 or (numbers % 1).any() or (numbers % 100 >= 60).any():
        return False
    values = np.unique(numbers)
    return len(set(np.diff(values // 100 * 60 + values % 100))) < len(set(np.diff(values)))


def unix_unit(numbers: Array) -> float | None:
    """Counts per second, if these look like Unix time between 2001 and 2065."""
    middle = np.nanmedian(numbers[:: max(len(numbers) // 1000, 1)])
    return next((unit for unit in UNIX_UNITS if 1e9 <= middle / unit < 3e9), None)


def _date_text(sheet: Sheet, names: Sequence[str], data: Data, written: Text) -> tuple[Text, Sequence[str]]:
    """The date, and the columns that are left for the clock.

    In numbers it is a year, a month and a day; a year and a day of the year; or a day of the year alone.
    """
    first = sheet.text(names[0])
    if not _is_numeric(first) or np.nanmedian(lenient_numbers(_sample(first))) > 9999:
        return first, names[1:]
    (year,), rest = _numbers(sheet, names[:1], data), names[1:]
    if re.fullmatch(DAY_OF_YEAR, column_key(names[0])) or 100 <= np.median(year) <= 366:
        year, rest = np.full(len(year), 1970), names
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)
    second, *third = _numbers(sheet, [name for name in rest[:2] if _is_numeric(sheet.text(name))] or rest[:1], data)
    day = third[0] if third else np.ones(len(year))
    is_calendar = ((second >= 1) & (second <= 12) & (day >= 1) & (day <= 31)).mean() > 0.9
    if is_calendar and rest is not names and not re.fullmatch(f"{DAY_OF_YEAR}|day", column_key(rest[0])):
        months, length, rest = 12 * (year - 1970) + second - 1, 1, rest[1 + len(third) :]
        is_valid = (second >= 1) & (second <= 12)
    else:
        months, length, day, rest, is_valid = 12 * (year - 1970), 12, second, rest[1:], np.isfinite(year)
    is_valid = is_valid & (abs(months) < 12_000) & (day >= 1) & (day % 1 == 0) & (day <= 366)
    month = np.where(is_valid, months, 0).astype(int).astype("datetime64[M]")
    dates = month.astype("datetime64[D]") + np.where(is_valid, day - 1, 0).astype(int)
    require_times(sheet, written, np.where(is_valid & (dates < month + length), 0.0, np.nan))
    return pc.cast(pa.array(dates), pa.string()), rest


def _clock_seconds(sheet: Sheet, names: Sequence[str], data: Data) -> Array:
    """From an hour, a minute and a second, of which the first column may hold two or all, as in 930. NaN if wrong."""
    parts = _numbers(sheet, names, data)
    largest = int(np.nanmax(parts[0], initial=0))
    digits = max(
        len(str(largest)), *(len(cell) for cell in sheet.text(names[0])[:1].to_pylist() if cell.isdecimal()), 0
    )
    for _ in range(max((digits - 1) // 2, largest > 24)):  # leading zeros count too
        parts[:1] = np.divmod(parts[0], 100)
    seconds = sum(part * unit for part, unit in zip(parts, (3600, 60, 1, 1e-3), strict=False))
    is_valid = np.all([part < 60 for part in parts[:3]], axis=0) & (seconds >= 0) & (seconds <= DAY)
    return np.where(is_valid, seconds, np.nan)


def from_wall_clock(seconds: Array, zone: str) -> Array:
    """One sensor's times, in the order written. In the hour that repeats, that order tells which is meant."""
    try:
        rules = ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise BadInput(f'data.time_zone is {zone!r}, which is unknown; write it like "Europe/Paris"') from None
    is_reversed = len(seconds) > 1 and np.median(np.diff(seconds)) < 0
    ordered = seconds[::-1] if is_reversed else seconds
    local = pd.Series(pd.to_datetime(np.round(ordered * 1e6).astype(np.int64), unit="us"))
    summer, winter = (
        stamps.in_seconds(
            local.dt.tz_localize(rules, ambiguous=np.full(len(local), flag), nonexistent=pd.Timedelta("1h"))
        )
        for flag in (True, False)
    )
    has_gone_back = pd.Series((np.diff(ordered, prepend=-np.inf) <= 0) & (summer != winter))
    is_second_pass = has_gone_back.groupby(ordered // DAY).cummax().to_numpy()
    true_times = np.where(is_second_pass, winter, summer)
    return true_times[::-1] if is_reversed else true_times


def show_time(value: float, is_date: bool) -> str:
    if not is_date:
        return f"{value:.12g}"
    return str(np.datetime64(round(value * 1000), "ms")).removesuffix(".000").replace("T", " ")
