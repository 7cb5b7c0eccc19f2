"""Files as people save them give the same result as a clean one, or a message that names the cause."""

import random
import unicodedata
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import soundfile

from lmsnet import BadInput
from lmsnet.data.files import read_recording
from lmsnet_node.settings import Data

START = datetime(2024, 1, 11, 20)
VALUES = np.round(1010 + np.random.default_rng(8).standard_normal(80).cumsum(), 2)
HEADER = "time,Température (°C),note"
TARGET = "Température (°C)"


def rows(spell=lambda t: f"{t:%Y-%m-%d %H:%M:%S}", start=START, number=str, separator=","):
    """Return VALUES as hourly rows, with their times and numbers written by these functions."""
    return [separator.join([spell(start + timedelta(hours=i)), number(v), "ok"]) for i, v in enumerate(VALUES)]


def text(lines=None, header=HEADER):
    return "\n".join([header, *(lines or rows())]) + "\n"


def read(content, **keys):
    """Return the recording of a file with this text or these bytes."""
    Path("a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_recording(Data(**{"files": "a.csv", "time": "time", "target": TARGET} | keys), Path())


def comma(value):
    return str(value).replace(".", ",")


def jittered(time, dice=random.Random(1)):  # noqa: B008
    return str(time + timedelta(seconds=dice.randint(-200, 200)))


def in_paris(time):
    return time.replace(tzinfo=UTC).astimezone(ZoneInfo("Europe/Paris"))


SPRING = datetime(2024, 3, 30)  # the day before the clocks change in Paris
AUTUMN = datetime(2024, 10, 26)
SAME = {
    "semicolons and decimal commas": text(rows(number=comma, separator=";"), HEADER.replace(",", ";")),
    "quoted decimal commas": text(rows(number=lambda v: f'"{comma(v)}"')),
    "thousands": text(rows(number=lambda v: f'"{v:,}"')),
    "tabs": text(rows(separator="\t"), HEADER.replace(",", "\t")),
    "decomposed accents": unicodedata.normalize("NFD", text()),
    "byte-order mark": text().encode("utf-8-sig"),
    "utf-16": text().encode("utf-16"),
    "windows-1252 with crlf": text().replace("\n", "\r\n").encode("cp1252"),
    "title": "Logger 7, north wall\nExported 2024-02-01\n\n" + text(),
    "units and footer": text(["UTC,°C,", *rows(), "End of export"]),
    "empty rows": text([line for row in rows() for line in (row, "", ",,")]),
    "letter case and spaces": text(header=" TIME , température(°c),Note"),
    "an unclosed quote": text([*rows()[:9], '2024,"5', *rows()[9:]]),
    "units in the cells": text(rows(number=lambda v: f"{v} °C")),
    "repeated header": text([*rows()[:9], HEADER, *rows()[9:]]),
    "day first": text(rows(lambda t: f"{t:%d/%m/%Y %H:%M}")),
    "month first": text(rows(lambda t: f"{t.month}/{t.day}/{t:%y %I:%M %p}")),
    "dots": text(rows(lambda t: f"{t:%d.%m.%Y %H:%M}")),
    "month names": text(rows(lambda t: f"{t:%d %b %Y %H:%M}")),
    "packed": text(rows(lambda t: f"{t:%Y%m%d%H%M%S}")),
    "midnight without a time": text(rows(lambda t: str(t).removesuffix(" 00:00:00"))),
    "unix time": text(rows(lambda t: str(int(t.timestamp())))),
    "spreadsheet serials": text(rows(lambda t: f"{(t - datetime(1899, 12, 30)) / timedelta(1):.5f}")),
    "offsets across a clock change": text(rows(lambda t: in_paris(t).isoformat(), AUTUMN)),
    "unix milliseconds": text(rows(lambda t: str(1000 * int(t.timestamp())))),
    "midnight as 24:00": text(rows(lambda t: str(t) if t.hour else f"{t - timedelta(1):%F} 24:00:00")),
    "milliseconds after a comma": text(rows(lambda t: f'"{START + (t - START) / 14_400:%F %T,%f}'[:-3] + '"')),
    "a drifting clock": text(rows(lambda t: str(START + 1.01 * (t - START)))),
    "unsorted": text(random.Random(2).sample(rows(), 80)),
    "repeated rows": text(rows() + rows()[10:20]),
    "off the grid": text(rows(jittered)),
    "wild timestamps": text(["1970-01-01 00:00:00,5,", *rows(), "9999-12-31 23:59:59,7,"]),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_same_result_as_the_clean_file(content):
    recording = read(content)
    assert recording.columns[0][:, 0] == pytest.approx(VALUES)
    notes = recording.sensor_notes()[0]
    assert notes["used"] == 77 == notes["rows"] - sum(notes["skipped"].values())


@pytest.mark.parametrize(
    ("content", "words", "remedy"),
    [
        (text(rows(lambda t: f"{t:%d/%m/%Y %H:%M}", datetime(2024, 2, 1))), "day or the month", {"day_first": True}),
        (text(rows(lambda t: f"{in_paris(t):%F %T}", AUTUMN)), "clocks went back", {"time_zone": "Europe/Paris"}),
        (text(rows(lambda t: f"{in_paris(t):%F %T}", SPRING)), "clocks went forward", {"time_zone": "Europe/Paris"}),
        (text([*rows(), "2024-01-11 21:00:00,3,"]), "line 3 and a.csv, line 82 give different", {"repeats": "first"}),
        (
            text([*rows(), *["2024-01-15 04:00:00,err,"] * 3]),
            "line 82: Température (°C) is 'err'",
            {"missing": ["ERR"]},
        ),
        (text(rows(lambda t: f"{in_paris(t):%F %T %Z}", AUTUMN)), "is ambiguous", {"time_zone": "Europe/Paris"}),
        (text(rows(lambda t: f"{t:%y/%m/%d %H:%M}")), "start with the year", {"time_format": "%y/%m/%d %H:%M"}),
        (text(rows(lambda t: f"{t:%Y年%m月%d日%H時}")), "is not a time", {"time_format": "%Y年%m月%d日%H時"}),
    ],
)
def test_what_is_ambiguous_names_its_cause_and_the_remedy_works(content, words, remedy):
    with pytest.raises(BadInput) as refusal:
        read(content)
    assert words in str(refusal.value)
    assert f"data.{next(iter(remedy))}" in str(refusal.value)
    assert read(content, **remedy).columns[0][:80, 0] == pytest.approx(VALUES)


@pytest.mark.parametrize(
    ("content", "keys", "words"),
    [
        (text(), {"target": "Temperature"}, "did you mean 'Température (°C)'"),
        (text(rows(number=lambda v: f'"{v:,.0f}"')), {}, "decimals or thousands"),
        (text(rows(number=comma)), {}, "decimal comma"),
        (text(rows(lambda t: f"{t:%H:%M}")), {}, "pass midnight"),
        (text(rows()[:40] + rows(start=datetime(2094, 1, 1))[40:]), {}, "longest gap from 2024-01-13"),
        (text(rows()[:3]), {}, "no sensor has a usable row"),
        (HEADER, {}, "no row"),
        ("", {}, "is empty"),
        (bytes(range(256)) * 9, {}, "a.csv"),
        (text(), {"files": "b*.csv"}, "no file matches"),
    ],
)
def test_bad_files(content, keys, words):
    with pytest.raises(BadInput) as refusal:
        read(content, **keys)
    assert words in str(refusal.value)


def test_torn_and_joined_lines_are_reported_and_not_learnt():
    lines = rows()
    lines[10] = lines[10][:22]
    lines[20] = lines[20][:22] + lines[21]
    recording = read(text(lines))
    expected = VALUES.copy()
    expected[[10, 20]] = np.nan
    assert recording.columns[0][:, 0] == pytest.approx(expected, nan_ok=True)
    assert "2 damaged lines, first line 12" in recording.remarks[0]


def test_lags_never_reach_across_a_gap_and_every_row_is_accounted_for():
    content = "n,who,x\n1,b,1\n2,b,2\n3,b,3\n5,b,5\n6,b,6\n9,b,9\n7,b,99\n8,b,NA\n1,a,\n"
    recording = read(content, time="n", sensor="who", target="x", inputs={"x": 1}, valid={"x": [0, 10]})
    assert recording.names == ["a", "b"]
    assert not recording.source(0).complete.any()
    u, d = next(recording.source(1).chunks(recording.source(1).complete))
    assert (u.tolist(), d.tolist()) == ([[1, 1], [1, 2], [1, 5]], [2, 3, 6])
    assert recording.sensor_notes()[1]["skipped"] == {
        "outside the valid range": 1,
        "target missing": 1,
        "an input or lag missing": 3,
    }


def test_wide_text_sound_and_numpy_files_agree():
    channels = np.random.default_rng(9).integers(-1000, 1000, (50, 2)) / 32768
    np.savetxt("a.csv", channels, delimiter=";", header="ch0;ch1", comments="")
    np.save("a.npy", channels)
    soundfile.write("a.wav", channels, 8000)
    for name in ("a.csv", "a.npy", "a.wav"):
        recording = read_recording(Data(files=name, wide=True), Path())
        assert recording.names == ["ch0", "ch1"]
        assert (np.hstack(recording.columns) == channels).all()


def test_a_pickled_array_is_not_opened():
    np.save("a.npy", np.array([{}], object))
    with pytest.raises(BadInput, match="plain numbers"):
        read_recording(Data(files="a.npy", target="value"), Path())
