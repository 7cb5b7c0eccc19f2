"""The time of one live line. Files have readers of their own, which can look at all rows first."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from math import isfinite
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from lmsnet_node.errors import BadInput

PACKED_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
UNIX_UNITS = (1.0, 1e3, 1e6, 1e9)  # counts per second
SECONDS_PER = {"ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hour": 3600, "d": 86_400, "day": 86_400}
CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?")
NUMBER = re.compile(r"-?\d+(\.\d*)?(e\+?\d+)?")
DAY = 86_400


class Stamp(NamedTuple):
    seconds: float  # or a plain count
    written: Any
    spell: Callable[[float], Any]  # another time, written alike
    is_clock_only: bool = False
    again_after: float = 0.0  # as summer time ends, the clock reads the same after this many seconds
    is_doubtful: bool = False  # its day and month could be the other way round

    @classmethod
    def of_clock(cls, seconds: float) -> "Stamp":
        """By this machine's clock."""

        def spell(at: float) -> str:
            return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")

        return cls(seconds, spell(seconds), spell)


def step_seconds(step: float | str) -> float:
    found = re.fullmatch(r"([\d.]+(?:e-?\d+)?) *([a-z]*)", str(step).strip().lower())
    with suppress(KeyError, ValueError):
        unit = found[2].replace("second", "s").replace("minute", "min") if found else ""
        if found and (length := float(found[1]) * (SECONDS_PER.get(unit or "s") or SECONDS_PER[unit[:-1]])) > 0:
            return length
    raise BadInput(f'data.step is {step!r}; write seconds, or a length such as "10min"')


class Stamps:
    def __init__(self, time_format: str | None, day_first: bool | None, zone: str | None) -> None:
        self._format, self._day_first = time_format, day_first
        try:
            self._zone = ZoneInfo(zone) if zone else UTC
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise BadInput(f'data.time_zone is {zone!r}, which is unknown; write it like "Europe/Paris"') from None

    def read(self, cells: Sequence[Any]) -> Stamp | None:
        """From the cells of its time columns. None if they are no time."""
        with suppress(ValueError, OverflowError, TypeError, OSError):
            if len(cells) == 1 and isinstance(cells[0], datetime):
                return self._of_moment(cells[0], cells[0])
            text = " ".join(str(cell).strip() for cell in cells)
            if self._format:
                return self._formatted(text, self._format)
            if len(cells) > 2 and text.replace(" ", "").isdecimal():
                year, month, day, *clock = map(int, text.split())
                moment = datetime(year, month, day) + timedelta(seconds=sum(map(int.__mul__, clock, (3600, 60, 1))))
                return self._of_moment(moment, moment.isoformat())
            return self._of_number(text, cells[0]) if NUMBER.fullmatch(text) else self._of_text(text)
        return None

    def _of_number(self, text: str, cell: Any) -> Stamp | None:
        if (packed := PACKED_FORMATS.get(len(text))) and "1990" <= text < "2100":
            with suppress(ValueError):
                return self._formatted(text, packed)._replace(written=text if isinstance(cell, str) else int(text))
        number = int(text) if text.isdecimal() and len(text) < 20 else float(text)
        unit = next((unit for unit in UNIX_UNITS if 1e9 <= number / unit < 3e9), 1.0)
        spell = (lambda at: round(at * unit)) if isinstance(number, int) else (lambda at: at * unit)
        return Stamp(number / unit, number, spell) if isfinite(number) else None

    def _of_text(self, text: str) -> Stamp:
        if clock := CLOCK.fullmatch(text):
            seconds = sum(float(part or 0) * unit for part, unit in zip(clock.groups(), (3600, 60, 1), strict=True))
            return Stamp(seconds, text, lambda at: f"{datetime.fromtimestamp(at % DAY, UTC):%H:%M:%S}", True)
        try:
            return self._of_moment(datetime.fromisoformat(text), text)
        except ValueError:
            from dateutil import parser

        starts_with_year = bool(re.match(r"\d{4}", text))
        day_first = bool(re.match(r"\d\d?\.", text)) if self._day_first is None else self._day_first
        moment = parser.parse(text, dayfirst=day_first and not starts_with_year, ignoretz=True)
        is_guess = self._day_first is None and bool(re.match(r"\d\d?[/-]\d", text)) and moment.month != moment.day <= 12
        return self._of_moment(moment, text)._replace(is_doubtful=is_guess)

    def _formatted(self, text: str, format_: str) -> Stamp:
        return self._of_moment(datetime.strptime(text, format_), text, lambda moment: moment.strftime(format_))

    def _of_moment(
        self, moment: datetime, written: Any, spell: Callable[[datetime], str] = datetime.isoformat
    ) -> Stamp:
        zone = moment.tzinfo or self._zone
        seconds = moment.replace(tzinfo=zone).timestamp()
        return Stamp(
            seconds,
            written.isoformat() if isinstance(written, datetime) else written,
            lambda at: spell(datetime.fromtimestamp(at, zone).replace(tzinfo=moment.tzinfo)),
            again_after=max(moment.replace(tzinfo=zone, fold=1).timestamp() - seconds, 0),
        )
