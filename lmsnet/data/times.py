"""Whole time columns to seconds, or to a plain count, by the grammar that live lines are read with."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmsnet.data.sheets import Sheet, Text, distinct, matching, plain_numbers
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, setting
from lmsnet_node.parsing import times as grammar
from lmsnet_node.parsing.numbers import is_few
from lmsnet_node.parsing.steps import DAY, HOUR, MINUTE
from lmsnet_node.settings import Data

SAMPLE = 300  # rows from the start, and as many from all over, by which the style is settled


@dataclass
class Times:
    values: Array  # seconds since 1970 if `is_date`
    is_date: bool
    is_local: bool = False  # read off a wall clock whose zone was not given


def read_times(sheets: Sequence[Sheet], data: Data) -> list[Times]:
    """Drop the rows without a time, such as totals. All files together settle whether the day is first."""
    found = [_read(sheet, data) for sheet in sheets]
    day_first = data.day_first
    if undecided := [
        (s, p) for s, p in zip(sheets, found, strict=True) if isinstance(p, grammar.Parts) and p.mark.any()
    ]:
        sheet, parts = undecided[0]
        row = int(parts.mark.argmax())
        quoted = f"{sheet.place(row)} has {sheet.joined(data.time_columns, ' ')[row].as_py()!r}"
        together = grammar.Parts(*map(np.concatenate, zip(*(parts for _, parts in undecided), strict=True)))
        day_first = grammar.day_comes_first(together, quoted) if day_first is None else day_first
    times = [_readable(sheet, each, day_first, data) for sheet, each in zip(sheets, found, strict=True)]
    _apply_zones_of_headers(sheets, times, data)
    filled = [(sheet, time) for sheet, time in zip(sheets, times, strict=True) if len(time.values)]
    for sheet, time in filled:
        first, kind = filled[0]
        both = f"{sheet.name} and {first.name}"
        require(time.is_date == kind.is_date, f"{both} give the time as a date and as a number; save them alike")
        require(
            time.is_local == kind.is_local or data.time_zone,
            f"only one of {both} gives a time zone; name the other's, as in {setting('time_zone', 'Europe/Paris')}",
        )
    return times


def _read(sheet: Sheet, data: Data) -> Times | grammar.Parts:
    names = data.time_columns
    for zone in () if data.time_format or len(names) > 1 else (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # Arrow is quicker still, if every cell is in ISO 8601
            pc.cast(sheet.text(names[0])[:100], kind := pa.timestamp("us", zone))  # a failure on all would take long
            seconds = pc.cast(sheet.text(names[0]), kind).cast(pa.int64()).to_numpy() / 1e6
            return Times(seconds, is_date=len(sheet) > 0, is_local=zone is None)
    sheet.keep(matching(sheet.text(names[0]), r"\d"))
    if not len(sheet):
        return Times(np.empty(0), is_date=False)
    rows = np.union1d(np.arange(min(SAMPLE, len(sheet))), np.linspace(0, len(sheet) - 1, SAMPLE).astype(int))
    sample = list(zip(*(sheet.text(name).take(rows).to_pylist() for name in names), strict=True))
    style, text = grammar.find_style(names, sample, data), sheet.joined(names, " ")
    if style.patterns:
        return _take_apart(text, style)
    if (numbers := plain_numbers(text, ())) is None:
        codes, spellings = distinct(text)
        numbers = np.array(list(map(grammar.number_in, spellings)))[codes]
    return Times(grammar.seconds_of_numbers(numbers, style), style.is_date, is_local=bool(style.at_1970))


def _take_apart(text: Text, style: grammar.Style) -> grammar.Parts:
    """Take all the cells of each shape apart at once."""
    _, offsets, content = text.buffers()
    starts = np.frombuffer(offsets, np.int32)[text.offset : text.offset + len(text)]
    shaped = pa.py_buffer(content.to_pybytes().translate(grammar.TO_SHAPE))
    codes, shapes = distinct(pa.Array.from_buffers(pa.binary(), len(text), [None, offsets, shaped], offset=text.offset))
    digits = np.frombuffer(content, np.uint8)

    def number_at(shape: bytes, rows: Array, start: int, stop: int) -> Array:
        whole, _, fraction = shape[start:stop].replace(b",", b".").partition(b".")
        number = np.zeros(len(rows))
        for place in (*range(start, start + len(whole)), *range(stop - len(fraction), stop)):
            number = 10 * number + (digits[place:].take(rows) - ord("0"))
        return number / 10.0 ** len(fraction) if fraction else number

    kinds = grammar.Parts(
        year=np.float32, month=np.float32, day=np.float32, clock=float, offset=np.float32, mark=np.uint8
    )
    parts = grammar.Parts(*(np.empty(len(text), kind) for kind in kinds))
    by_shape = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum())
    for shape, rows in zip(shapes, by_shape, strict=False):
        found = grammar.take_apart(shape, style, partial(number_at, shape, starts[rows]))  # type: ignore[arg-type]
        for column, part in zip(parts, found, strict=True):
            column[rows] = np.minimum(part, 1e30)  # a garbled year may not fit
    if is_few(
        int(np.count_nonzero(parts.mark)), len(text)
    ):  # a date that has lost its first digits looks like such a one
        parts.clock[parts.mark > 0], parts.mark[:] = np.nan, 0
    return parts


def _readable(sheet: Sheet, found: Times | grammar.Parts, day_first: bool | None, data: Data) -> Times:
    """Drop a few rows whose time cannot be read. Raise BadInput if there are more."""
    if isinstance(found, grammar.Parts):
        is_local = bool(np.isnan(found.offset).mean() > 0.5)
        found = Times(np.where(np.isnan(found.offset) == is_local, found.seconds(day_first), np.nan), True, is_local)
    if len(odd := np.flatnonzero(~np.isfinite(found.values))):
        others = (cells.take(odd) for cells in sheet.cells if not isinstance(cells, np.ndarray))
        lost = odd[np.any([matching(cells, r"^[-+]?[\d.,]+\b[^:/-]*$") for cells in others], axis=0)]  # not messages
        lost = lost if len(odd) < len(sheet) / 2 else odd
        if not is_few(len(lost), len(sheet)):
            text = sheet.joined(data.time_columns, " ")[int(lost[0])].as_py()
            raise BadInput(f"{sheet.place(lost[0])}: {grammar.complaint(text)}")
        sheet.damaged += sheet.lines[odd].tolist()
        sheet.keep(np.isfinite(found.values))
        found.values = np.delete(found.values, odd)
    return found


def _apply_zones_of_headers(sheets: Sequence[Sheet], times: Sequence[Times], data: Data) -> None:
    """Files whose time columns are headed, say, GMT+01:00 and GMT+02:00 are not on one clock."""
    names = (sheet.header.names[sheet.position(data.time_columns[-1])] for sheet in sheets)
    zones = (re.search(r"(?:UTC|GMT) ?([+-])(\d\d?):?(\d\d)?", name) for name in names)
    offsets = [zone and int(f"{zone[1]}1") * (HOUR * int(zone[2]) + MINUTE * int(zone[3] or 0)) for zone in zones]
    for time, offset in zip(times, offsets, strict=True):
        if len(set(offsets)) > 1 and offset is not None and time.is_local:
            time.values, time.is_local = time.values - offset, False


def from_wall_clock(seconds: Array, zone_name: str) -> Array:
    """Convert one sensor's times, in the order written. In the hour that repeats, that order tells which is meant."""
    zone, step = grammar.zone_named(zone_name), np.median(np.diff(seconds)) if len(seconds) > 1 else 0
    order = -1 if step < 0 else 1
    local = seconds[::order].clip(-1e10, 1e10)
    days, day_of = np.unique(local // DAY, return_inverse=True)
    at_dawn, at_dusk = (np.array([grammar.offsets_at(day * DAY, zone)[0] for day in each]) for each in (days, days + 1))
    offsets, back_on = at_dawn[day_of], None
    for row in np.flatnonzero((at_dawn != at_dusk)[day_of]):  # of the days on which the clocks change
        first, again = grammar.offsets_at(local[row], zone)
        if first != again and row and grammar.has_gone_back(local[row] - local[row - 1], abs(step)):
            back_on = day_of[row]
        offsets[row] = again if back_on == day_of[row] else first
    return seconds - offsets[::order]
