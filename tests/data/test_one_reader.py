"""A file, a stream and Arrow's fast way give the same readings at the same times, whatever one odd line says."""

import io
import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from unittest import mock
from urllib.parse import urlencode

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lmsnet.data import text
from lmsnet.data.files import read_recording
from lmsnet_node.live.clock import Clock
from lmsnet_node.live.lines import Readings
from lmsnet_node.settings import Data

ROWS = 40
START_LINES = 6  # that settle how a stream is written, so no odd line comes among them
INDIA = timezone(timedelta(hours=5.5))
TIMES = {
    "iso": lambda t: f"{t:%Y-%m-%dT%H:%M:%S}",
    "iso with an offset": lambda t: t.astimezone(INDIA).isoformat(),
    "iso in milliseconds": lambda t: f"{t:%Y-%m-%d %H:%M:%S}.000Z",
    "slashes": lambda t: f"{t:%Y/%m/%d %H:%M:%S}",
    "day first": lambda t: f"{t:%d/%m/%Y %H:%M:%S}",
    "month first": lambda t: f"{t.month}/{t.day}/{t:%Y %I:%M:%S %p}",
    "dots": lambda t: f"{t:%d.%m.%y %H.%M.%S}",
    "month name": lambda t: f"{t:%d-%b-%Y %H:%M:%S}",
    "mail": lambda t: f"{t.astimezone(INDIA):%a %d %b %Y %H:%M:%S %z}",
    "date command": lambda t: f"{t:%a %b %e %H:%M:%S UTC %Y}",
    "packed": lambda t: f"{t:%Y%m%d%H%M%S}",
    "packed iso": lambda t: f"{t:%Y%m%dT%H%M%SZ}",
    "unix": lambda t: f"{t.timestamp():.0f}",
    "unix milliseconds": lambda t: f"{1000 * t.timestamp():.0f}",
}
NUMBERS = {
    "plain": lambda x: f"{x:.2f}",
    "shortest": lambda x: f"{x:g}",
    "three decimals": lambda x: f"{x:.3f}",
    "exponent": lambda x: f"{x:.5e}",
    "signed": lambda x: f"{x:+.2f}",
    "decimal comma": lambda x: f"{x:.2f}".replace(".", ","),
    "thousands commas": lambda x: f"{x:,.2f}",
    "thousands points": lambda x: f"{x:,.2f}".translate(str.maketrans(".,", ",.")),
    "unit": lambda x: f"{x:.2f} °C",
}


def quoted(cell):
    return f'"{cell}"' if "," in cell else cell


# Each format has its header lines, and a function of a row's time and number.
FORMATS = {
    "commas": (["time,hum,temp"], lambda t, x: f"{t},50,{quoted(x)}"),
    "semicolons under a title": (["Logger 7", "", "Time;Temp;Hum"], lambda t, x: f"{t};{x};50"),
    "tabs with units": (["temp\ttime", "deg\tUTC"], lambda t, x: f"{x}\t{t}"),
    "json": ([], lambda t, x: json.dumps({"time": t, "dht": {"temp": x, "hum": 50}})),
    "json after a topic": ([], lambda t, x: "lab/the attic " + json.dumps({"time": t, "temp": x})),
    "pairs": ([], lambda t, x: f"time={t}; temp={x}; hum=50"),
    "pairs with colons": (["Booting"], lambda t, x: f"Temp: {x}  Time: {t}"),
    "pairs after a topic": ([], lambda t, x: f"lab/attic time={t},temp={x}"),
    "form": ([], lambda t, x: urlencode({"key": "0F", "time": t, "temp": x})),
    "influx": ([], lambda t, x: f'air,room=the\\ den temp="{x}",hum=50i,time="{t}"'),
}
UNTIMED = {
    "bare": ([], lambda t, x: x),
    "one column": (["temp"], lambda t, x: x),
    "number after a topic": ([], lambda t, x: f"lab/attic {x}"),
    "two columns": (["hum;temp"], lambda t, x: f"50;{x}"),
}


@dataclass
class Log:
    """The lines of an invented log, the settings that read it, and what they should give."""

    lines: list
    header_lines: int
    data: Data
    readings: dict  # by the time, or by the row if there is no time


@st.composite
def logs(draw):
    form = draw(st.sampled_from([*FORMATS, *UNTIMED]))
    header, write = (FORMATS | UNTIMED)[form]
    spell_time = TIMES[draw(st.sampled_from(list(TIMES)))]
    number = draw(st.sampled_from(list(NUMBERS)))
    start = datetime(2026, draw(st.integers(1, 12)), draw(st.integers(13, 28)), draw(st.integers(0, 23)), tzinfo=UTC)
    step = timedelta(seconds=draw(st.sampled_from([1, 10, 60, 600, 3600])))
    level = draw(st.sampled_from([-5, 20, 1000]))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    steps = np.arange(ROWS)
    steps[21:] += draw(st.sampled_from([0, 3, 50]))  # an outage
    values = (level + rng.normal(0, 3, ROWS)).round(2)
    times = [start + int(count) * step for count in steps]
    lines = [write(spell_time(t), NUMBERS[number](x)) for t, x in zip(times, values, strict=True)]
    data = Data("a.log", target="temp", time="time" if form in FORMATS else None)
    if form == "bare":  # without a header, only the key can tell that a comma does not part two fields
        data = replace(data, decimal="," if number in ("decimal comma", "thousands points") else ".")
    keys = [t.timestamp() for t in times] if data.time else range(ROWS)
    return Log([*header, *lines], len(header), data, dict(zip(keys, values, strict=True)))


def from_file(lines, data):
    Path("a.log").write_bytes("\n".join([*lines, ""]).encode(errors="replace"))
    recording = read_recording(data, Path())
    grid = recording.times
    values = recording.columns[0][:, 0]
    return {grid.start + at * grid.step: value for at, value in enumerate(values) if np.isfinite(value)}


def line_by_line(lines, data):
    with mock.patch.object(text, "read_table", return_value=None):
        return from_file(lines, data)


def from_stream(lines, data):
    clock = Clock(data, lambda warning: None)
    found = {}
    stream = io.BytesIO("\n".join([*lines, ""]).encode(errors="replace"))
    for row, reading in enumerate(Readings(data, lambda warning: None).read(stream)):
        placed = clock.place(reading, 0.0, 0.0)
        if placed.steps and np.isfinite(reading.values[0]):
            found[placed.point.seconds if data.time else row] = reading.values[0]
    return found


WAYS = pytest.mark.parametrize("read", [from_file, line_by_line, from_stream])
QUICK = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])


@WAYS
@QUICK
@given(logs())
def test_every_way_gives_the_readings_that_were_written(read, log):
    assert read(log.lines, log.data) == pytest.approx(log.readings)


MESSAGES = [
    "Failed to read temp",
    "ERROR: temp sensor timeout",
    "temp",
    "temp,timeout",
    "20,5",
    "20.5",
    "1,234",
    "7 kW",
    '"',
    '2026,"5',
    "{",
    '{"temp": "?"}',
    "temp=nan",
    "lab/cellar 8",
    "1;2",
    "0001-01-01,1,1",
    "6-01-02T03:04:05,1,1",
    "\xff\xfe",
]


@st.composite
def odd_lines(draw, log):
    """Draw any text, a message, or one of the log's own lines after a power cut."""
    own = draw(st.sampled_from(log.lines))
    cut = draw(st.integers(0, len(own)))
    any_text = st.text(st.characters(exclude_characters="\r\n"), max_size=30)
    return draw(any_text | st.sampled_from(MESSAGES) | st.sampled_from([own[:cut], own[cut:], own[:cut] + own]))


@WAYS
@QUICK
@given(logs(), st.data())
def test_one_odd_line_changes_at_most_one_reading(read, log, choices):
    place = choices.draw(st.integers(log.header_lines + START_LINES, len(log.lines)))
    lines = [*log.lines[:place], choices.draw(odd_lines(log)), *log.lines[place:]]
    # A torn copy of a line is a second reading for its time, about which a file asks.
    found = read(lines, replace(log.data, repeats="first"))
    if log.data.time:
        changed = [time for time in found | log.readings if found.get(time) != pytest.approx(log.readings.get(time))]
        assert len(changed) <= 1
    else:  # then the line may also be a step of its own
        values = list(found.values())
        rows_before = place - log.header_lines
        if len(values) > ROWS:
            del values[rows_before]
        assert values == pytest.approx(list(log.readings.values()))
