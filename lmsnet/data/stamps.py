"""Written dates and clock times to seconds. Each distinct date is parsed once, and clocks by their pattern."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lmsnet.data.sheets import Sheet, Text, distinct
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, setting

DAY = 86_400
ROWS_AT_ONCE = 2**16
STAMP = (
    r"^(?P<before>.*?)[ T_]?(?P<hour>\d{1,2}):(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:[.,]\d+)?)?)?"
    r" ?(?:(?P<half>[AaPp])\.? ?[Mm]\b\.?)?(?P<after>.*)$"
)
# A clock as file names have it, such as 12-30-00, after a whole date.
DASHED_CLOCK = r"^(\d{1,4}[-./]\d\d?[-./]\d{1,4}|\d{8})[ T_](\d\d)[-._h](\d\d)(?:[-._m](\d\d)s?)?($|[ Z+.,])"
OFFSET = r"(?:UTC|GMT)? ?([+-])(\d\d?)(?::?(\d\d))?"
ZONE = re.compile(rf"(?<![\w:])(?:{OFFSET}|Z|UTC|GMT)(?![\w:])(?: \(.*\))?")
ZONE_NAME = re.compile(r"\b[A-Z]{3,5}\b")
DAY_OR_MONTH_FIRST = re.compile(r"(?:[A-Za-z]+,? )?(\d{1,2})([/.-]) ?(\d{1,2})\2 ?(\d{2,4})(?!\d)")
HOLDS_A_DATE = re.compile(r"\d{6}|\d[-/. ]+\d+[-/. ]+\d|\d{4}[-/]\d|\d.*[A-Za-z]{3}.*\d|[A-Za-z]{3}.*\d\d")


@dataclass
class Times:
    values: Array  # seconds since 1970 if `is_date`
    is_date: bool
    is_local: bool = False  # read off a wall clock whose zone was not given
    is_clock_only: bool = False


def iso_times(text: Text) -> Times | None:
    """At compiled speed, if every cell is in ISO 8601, and all or none have a zone."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            pc.cast(text[:100], kind := pa.timestamp("us", zone))  # a failure on all cells would take long
            return Times(pc.cast(text, kind).cast(pa.int64()).to_numpy() / 1e6, True, is_local=zone is None)
    return None


def formatted_times(sheet: Sheet, text: Text, format_: str) -> Times:
    codes, spellings = distinct(text)
    try:
        seconds = parse_dates(spellings, format_)[codes]
    except ValueError as error:
        raise BadInput(f"data.time_format is {format_!r}: {error}") from None
    require_times(sheet, text, seconds)
    return Times(seconds, True, is_local="%z" not in format_)


def parse_dates(spellings: Sequence[str], format_: str, day_first: bool = False) -> Array:
    """NaN for those that do not fit."""
    with warnings.catch_warnings(action="ignore"):
        texts = pd.Series(spellings, dtype=object)
        stamps = pd.to_datetime(texts, format=format_, dayfirst=day_first, errors="coerce", utc=True)
    return np.where(stamps.isna(), np.nan, in_seconds(stamps))


def in_seconds(stamps: pd.Series) -> Array:
    return stamps.dt.tz_convert(None).to_numpy("datetime64[us]").astype(np.int64) / 1e6


def require_times(sheet: Sheet, text: Text, seconds: Array) -> None:
    if np.isnan(seconds).any():
        row = int(np.isnan(seconds).argmax())
        raise BadInput(
            f"{sheet.place(row)}: {text[row].as_py()[:40]!r} is not a time; correct it, or describe the spelling "
            f"with data.time_format, as in {setting('time_format', '%d.%m.%Y %H:%M')}"
        )


def offset_seconds(zone: re.Match[str]) -> int:
    """UTC+02:00 is two hours ahead, as everyone but POSIX means it."""
    sign, hours, minutes = zone.groups()
    return (-1 if sign == "-" else 1) * (3600 * int(hours or 0) + 60 * int(minutes or 0))


class Stamps:
    """A column of written times, taken apart into its distinct dates, and a clock for each row."""

    def __init__(self, sheet: Sheet, text: Text, has_zone_setting: bool) -> None:
        self.sheet, self.text = sheet, text
        parts = [_take_apart(text[start : start + ROWS_AT_ONCE]) for start in range(0, len(text), ROWS_AT_ONCE)]
        self.clocks = np.concatenate([clocks for clocks, _ in parts])
        self.codes, rests = distinct(pa.concat_arrays([rest for _, rest in parts]))
        self.dates, offsets = [], []
        for code, rest in enumerate(rests):
            date, _, ending = rest.partition("\0")
            zone = ZONE.search(ending)
            ending = ZONE.sub("", ending)
            if ZONE_NAME.search(ending) and not has_zone_setting:
                paris = setting("time_zone", "Europe/Paris")
                raise BadInput(f"{self.quote(code)}: its zone is ambiguous; name the place, as in {paris}")
            self.dates.append(f"{date} {ZONE_NAME.sub('', ending)}".strip(" ,"))
            offsets.append(offset_seconds(zone) if zone else 0 if re.search(r"T\d+(Z|[+-]\d+)$", date) else np.nan)
        self._offsets = np.array(offsets, float)

    def quote(self, code: int) -> str:
        """The first row that has this date."""
        row = int(np.argmax(self.codes == code))
        return f"{self.sheet.place(row)} has {self.text[row].as_py()[:40]!r}"

    def days(self, day_first: bool) -> Array:
        """The seconds at which each distinct date begins. A clock alone is on 1 January 1970."""
        dates = np.array(self.dates, object)
        is_open = np.array([bool(DAY_OR_MONTH_FIRST.match(date)) for date in dates], bool)
        is_other = np.array([bool(HOLDS_A_DATE.search(date)) for date in dates], bool) & ~is_open
        days = np.where((dates == "").all(), 0.0, np.full(len(dates), np.nan))
        days[is_open] = parse_dates(list(dates[is_open]), "mixed", day_first)
        days[is_other] = parse_dates(list(dates[is_other]), "mixed")
        return days

    def times(self, day_first: bool) -> Times:
        is_local = np.isnan(self._offsets)
        seconds = (self.days(day_first) - np.nan_to_num(self._offsets))[self.codes] + self.clocks
        require_times(self.sheet, self.text, seconds)
        if is_local.any() and not is_local.all():
            raise BadInput(f"{self.quote(int(is_local.argmax()))} with no time zone, and other rows have one; add it")
        return Times(seconds, True, bool(is_local.any()), is_clock_only=not any(self.dates))


def _take_apart(text: Text) -> tuple[Array, Text]:
    """Each cell's clock in seconds, and what stands before and after it, parted by a NUL."""
    parts = pc.extract_regex(pc.replace_substring_regex(text, DASHED_CLOCK, r"\1 \2:\3:\4\5"), STAMP)
    before, hour, minute, second, half, after = (part.fill_null("") for part in parts.flatten())
    rest = pc.binary_join_element_wise(pc.if_else(parts.is_valid(), before, text), after, "\0")
    return _clock_seconds(hour, minute, second, half), rest


def _clock_seconds(hour: Text, minute: Text, second: Text, half: Text) -> Array:
    """NaN for a clock that cannot be. 24:00 is the end of the day."""
    h, m, s = (
        pc.cast(pc.utf8_lpad(pc.replace_substring(part, ",", "."), 1, "0"), pa.float64()).to_numpy()
        for part in (hour, minute, second)
    )
    halves = pc.index_in(pc.utf8_lower(half), pa.array(["", "a", "p"])).to_numpy()
    seconds = np.where(halves > 0, h % 12 + 12 * (halves - 1), h) * 3600 + m * 60 + s
    return np.where((seconds <= DAY) & (m < 60) & (s < 61), seconds, np.nan)


def is_day_first(columns: Sequence[Stamps]) -> bool:
    """All files together settle it. With dots the day is first, unless the other order leaves fewer gaps."""
    proofs, doubts = {}, []
    for stamps in columns:
        found = {code: match for code, date in enumerate(stamps.dates) if (match := DAY_OR_MONTH_FIRST.match(date))}
        firsts, seconds, years = ({int(match[group]) for match in found.values()} for group in (1, 3, 4))
        if found and max(years) < 100 and len(years) > max(len(firsts), len(seconds)):
            raise BadInput(
                f"{stamps.quote(min(found))}, which could start with the year; give the order with data.time_format, "
                f"as in {setting('time_format', '%y/%m/%d %H:%M')}"
            )
        for code, match in found.items():
            first, second = int(match[1]), int(match[3])
            if max(first, second) > 12:
                proofs[first > 12] = stamps, code
            elif first != second:
                doubts.append((stamps, code, match))
    if len(proofs) == 2:
        raise BadInput(f"{' and '.join(s.quote(code) for s, code in proofs.values())}; write all dates in one order")
    if proofs or not doubts:
        return True in proofs
    days = [np.concatenate([stamps.days(day_first) for stamps in columns]) for day_first in (True, False)]
    require(not np.isnan(days).all(), f"{doubts[0][0].quote(doubts[0][1])}, which is not a time; correct it")
    (first, last), (other_first, other_last) = spans = [(np.nanmin(x), np.nanmax(x)) for x in days]
    is_monthly = all(int(match[1]) == 1 and not stamps.clocks.any() for stamps, _, match in doubts)
    if all(match[2] == "." for _, _, match in doubts) and (last - first <= other_last - other_first or is_monthly):
        return True
    both = (
        f"{' to '.join(str(np.datetime64(int(day), 's'))[:10] for day in span)} with {setting('day_first', day_first)}"
        for span, day_first in zip(spans, (True, False), strict=True)
    )
    stamps, code, _ = doubts[0]
    raise BadInput(f"{stamps.quote(code)}, which could start with the day or the month; it is {', or '.join(both)}")
