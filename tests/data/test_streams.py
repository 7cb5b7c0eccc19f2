"""Streams and files of the kinds that real loggers, brokers and exports give."""

import io
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

import lmsnet
from lmsnet import BadInput
from lmsnet.data.files import read_recording
from lmsnet_node.live.clock import UNKNOWN, Clock
from lmsnet_node.live.lines import Readings
from lmsnet_node.settings import Data
from support import free_ports

START = datetime(2026, 4, 20, 6, tzinfo=UTC)
VALUES = (18 + 3 * np.sin(np.arange(60) / 5)).round(2).tolist()
EVEN = [UNKNOWN, *[1] * 59]  # the steps from each reading to the next


def at(step, seconds=0.0):
    """Return the time of a step of ten minutes, or so many seconds after it."""
    return START + timedelta(minutes=10 * step, seconds=seconds)


def written(step, seconds=0.0):
    return at(step, seconds).replace(tzinfo=None).isoformat()


def stream(lines, now=0.0, **keys):
    """Return the readings that a node takes, and how many steps each lies after the one before."""
    data = Data(**{"target": "temp"} | keys)
    clock = Clock(data, lambda warning: None)
    values = []
    steps = []
    for reading in Readings(data, lambda warning: None).read(io.BytesIO("\n".join([*lines, ""]).encode())):
        if count := clock.place(reading, now, 0.0).steps:
            values.append(reading.values[0])
            steps.append(count)
    return values, steps


def recording(lines, **keys):
    """Return the recording of a file with these lines."""
    Path("a.log").write_text("\n".join([*lines, ""]))
    return read_recording(Data(**{"files": "a.log", "target": "temp", "time": "time"} | keys), Path())


def readings_of(recorded):
    return [columns[:, 0].tolist() for columns in recorded.columns]


def test_a_burst_of_messages_is_one_reading():
    lines = [json.dumps({"time": written(n, 0.04 * k), "temp": x}) for n, x in enumerate(VALUES) for k in range(3)]
    assert stream(lines, time="time") == (VALUES, EVEN)
    assert readings_of(recording(lines)) == [VALUES]


@pytest.mark.parametrize("step_s", [16, 57, 300])
def test_a_burst_may_reach_into_the_next_second(step_s):
    times = [(START + timedelta(seconds=step_s * n + late)).isoformat() for n in range(60) for late in (0, 0, 1)]
    lines = [json.dumps({"time": time, "temp": x}) for time, x in zip(times, np.repeat(VALUES, 3), strict=True)]
    recorded = recording(lines)
    assert (recorded.times.step, recorded.times.drift, readings_of(recorded)) == (step_s, 0, [VALUES])
    values, steps = stream(lines)  # whose first few intervals cannot show the step yet
    assert (values[-57:], set(steps)) == (VALUES[3:], {1, UNKNOWN})


@pytest.mark.parametrize(
    "line",
    [
        lambda time, x: f'{time} {{"temp": {x}}}',
        lambda time, x: f"{time}+0000 lab/attic {x}",
        lambda time, x: f"[{time.replace('T', ' ')},000] {'WARNING' if x > 20 else 'INFO'} temp={x}'C",
        lambda time, x: f"{time} -> {x}",
        lambda time, x: f"\x1b[0;32m{time} dht: temp={x}\x1b[0m",
    ],
    ids=["json", "topic", "log", "serial monitor", "colours"],
)
def test_a_time_may_stand_before_any_line(line):
    lines = [line(written(n), x) for n, x in enumerate(VALUES)]
    assert stream(lines, time="time") == (VALUES, EVEN)
    assert readings_of(recording(lines)) == [VALUES]


def test_the_words_before_a_key_tell_sensors_apart():
    lines = [line for x in VALUES for line in (f"Inside temp: {x}", f"Outside temp: {-x}")]
    with pytest.raises(BadInput, match=r"where\.target_key=inside\.temp"):
        stream(lines)
    assert stream(lines, where={"target_key": "inside.temp"})[0] == stream(lines, target="Inside temp")[0] == VALUES
    assert readings_of(recording(lines, time=None, sensor="target_key")) == [VALUES, [-x for x in VALUES]]


@pytest.mark.parametrize("labels", [("aa", "bb"), (7, 8)])
def test_sensors_that_take_turns_are_noticed_under_any_key(labels):
    lines = [json.dumps({"src": label, "temp": x + 9 * k}) for x in VALUES for k, label in enumerate(labels)]
    with pytest.raises(BadInput, match="the values of src take turns"):
        stream(lines)
    assert len(stream(lines, sensor="")[0]) == 120


def test_a_number_that_alternates_beside_one_series_is_no_sensor():
    assert stream([json.dumps({"led": n % 2, "temp": x}) for n, x in enumerate(VALUES)])[0] == VALUES


def test_a_banner_among_the_rows_costs_no_reading():
    banner = ["ets Jun  8 2016 00:22:57", "rst:0x1 (POWERON),boot:0x13", "configsip: 0, SPIWP:0xee", "mode:DIO, div:1"]
    rows = [f"{written(n)},{x}" for n, x in enumerate(VALUES)]
    lines = ["time,temp", *rows[:30], *banner, *rows[30:]]
    assert stream(lines) == (VALUES, EVEN)
    assert readings_of(recording(lines)) == [VALUES]


@pytest.mark.parametrize("read", [stream, recording])
def test_a_format_that_no_line_has_is_refused(read):
    with pytest.raises(BadInput, match="is in the format json"):
        read(["time,temp", *(f"{written(n)},1.5" for n in range(200))], format="json")


def test_a_step_without_a_time_is_refused_for_a_file():
    with pytest.raises(BadInput, match=r"data\.step has no effect without data\.time"):
        recording(["temp", *map(str, VALUES)], time=None, step="1min")


@pytest.mark.parametrize("noise", [b"\xff\xfe", b"\xf0<\xe6\x80"])
def test_a_line_of_noise_does_not_change_the_encoding(noise):
    rows = [f"{written(n)},{x}".encode() for n, x in enumerate(VALUES)]
    for target in ("temp", "temp °C"):
        Path("a.csv").write_bytes(b"\n".join([f"time,{target}".encode(), *rows[:30], noise, *rows[30:]]))
        assert readings_of(read_recording(Data("a.csv", time="time", target=target), Path())) == [VALUES]


def test_the_line_protocol_gives_its_time_its_integers_and_its_tags():
    def line(room, n):
        return f'air,room={room} co2={600 + n}i,note="a, b=c",temp=7 {int(at(n).timestamp())}000000000'

    kept = [*range(20), *range(45, 60)]
    lines = [line(room, n) for n in kept for room in (r"back\ room", "hall")]
    values, steps = stream(lines, target="co2", where={"room": "back room"})
    assert (values, steps[19:22]) == ([600 + n for n in kept], [1, 26, 1])
    assert recording(lines, target="co2", sensor="room").names == ["back room", "hall"]


@pytest.mark.parametrize(
    "line",
    [
        lambda name, x: json.dumps({"ids": {"device_id": name}, "temp": x}),
        lambda name, x: f"lab/{name} {x}",
        lambda name, x: f"air,room={name} temp={x}",
        lambda name, x: f"station={name}&temp={x}",
    ],
    ids=["nested key", "topic", "tag", "form"],
)
def test_a_second_sensor_is_noticed_however_late_it_comes(line):
    with pytest.raises(BadInput, match=r"line 304 .* cellar|line 304 .*/cellar"):
        stream([line("attic", 20.5)] * 300 + [line(name, 8.5) for name in ("attic", "cellar") * 5])


def test_a_message_that_names_the_target_is_one_missing_reading():
    values, _ = stream([*map(str, VALUES[:20]), "Failed to read temp", *map(str, VALUES[20:])])
    assert values == pytest.approx([*VALUES[:20], np.nan, *VALUES[20:]], nan_ok=True)


def test_one_comma_does_not_turn_later_decimals_into_thousands():
    values, _ = stream(["temp", *["19.118"] * 30, "20,5", "19.118"])
    assert values[-2:] == pytest.approx([np.nan, 19.118], nan_ok=True)


@pytest.mark.parametrize("wild", ["1e300", "99999999999", "0", "-1"])
def test_one_wild_time_costs_no_other_reading(wild):
    times = [wild if n == 30 else f"{at(n).timestamp():.0f}" for n in range(60)]
    with lmsnet.Node(0, listen=free_ports(1)[0], target="temp") as node:
        answers = [node.feed({"time": time, "temp": x}) for time, x in zip(times, VALUES, strict=True)]
    assert [step.target for step in answers] == VALUES
    assert not any(step.refused for step in answers[31:])
    assert answers[-1].prediction == pytest.approx(VALUES[-1], abs=0.5)


def test_a_clock_that_is_set_forward_loses_no_reading():
    values, steps = stream(["time,temp", *(f"{written(n + 48 * (n >= 30))},{x}" for n, x in enumerate(VALUES))])
    assert (values, steps[29:32]) == (VALUES, [1, 49, 1])


def test_a_change_of_offset_is_no_gap():
    times = [f"{at(n) + timedelta(hours=1 + (n >= 30)):%d.%m.%Y %H:%M} +0{1 + (n >= 30)}00" for n in range(60)]
    lines = ["time,temp", *(f"{time},{x}" for time, x in zip(times, VALUES, strict=True))]
    assert stream(lines) == (VALUES, EVEN)
    assert readings_of(recording(lines)) == [VALUES]


def test_day_and_month_are_asked_about_unless_the_time_of_arrival_settles_them():
    start = datetime(2026, 2, 1, 20, tzinfo=UTC)
    lines = ["time,temp", *(f"{start + timedelta(minutes=10 * n):%d/%m/%Y %H:%M},{x}" for n, x in enumerate(VALUES))]
    for read in (stream, recording):
        with pytest.raises(BadInput, match="day_first=true"):
            read(lines)
    assert stream(lines, now=start.timestamp()) == stream(lines, day_first=True) == (VALUES, EVEN)


@pytest.mark.parametrize("keys", [{"hold": True, "time": "t"}, {"repeats": "mean"}, {"join": "all"}, {"ignore": ["a"]}])
def test_a_key_that_works_only_on_files_is_refused_live(keys):
    with pytest.raises(BadInput, match=rf"data\.{next(iter(keys))} works only on files"):
        lmsnet.Node(0, listen=free_ports(1)[0], target="temp", **keys).start()


def test_a_retained_message_is_not_learnt_again_after_a_restart():
    def fed(steps):
        with lmsnet.Node(0, listen=free_ports(1)[0], target="temp", out="node", resume=True) as node:
            return [node.feed({"time": written(n), "temp": VALUES[n]}).refused for n in steps]

    assert not any(fed(range(30)))
    assert fed([29, 30, 30, 31]) == [True, False, True, False]


def test_a_restart_of_the_logger_does_not_bend_the_step():
    recorded = recording(["time,temp", *(f"{written(n, 150 * (n >= 25))},{x}" for n, x in enumerate(VALUES))])
    assert (recorded.times.step, readings_of(recorded)) == (600, [VALUES])


def test_sensors_that_report_at_different_seconds_share_a_step():
    rows = (row for n, x in enumerate(VALUES) for row in (f"{written(n, 7)},{x},", f"{written(n, 290)},,{-x}"))
    recorded = recording(["time,a,b", *rows], target=None, wide=True)
    assert readings_of(recorded) == [VALUES, [-x for x in VALUES]]


def test_a_coarser_step_takes_the_rows_at_round_times():
    recorded = recording(["time,temp", *(f"{written(n)},{VALUES[n]}" for n in range(2, 57))], step="1h")
    assert (recorded.times.label(1), readings_of(recorded)[0][1:]) == ("2026-04-20 07:00:00", VALUES[6:55:6])


def test_the_rows_of_a_header_together_tell_columns_of_one_name_apart():
    header = ["\tIn\tOut", "time\ttemp\ttemp"]
    recorded = recording([*header, *(f"{written(n)}\t1.5\t{x}" for n, x in enumerate(VALUES))], target="Out temp")
    assert readings_of(recorded) == [VALUES]


def test_several_columns_together_name_a_sensor():
    rows = (f"{written(n)},{county},{site},{x}" for n, x in enumerate(VALUES) for county in "ab" for site in "12")
    assert recording(["time,county,site,temp", *rows], sensor=["county", "site"]).names == ["a/1", "a/2", "b/1", "b/2"]


@pytest.mark.parametrize("read", [stream, recording])
def test_units_that_differ_are_named(read):
    with pytest.raises(BadInput, match="'W' and 'kW'"):
        read(["time,temp", *(f"{written(n)},{'980 W' if n < 30 else '1.02 kW'}" for n in range(60))])


@pytest.mark.parametrize("read", [stream, recording])
def test_a_code_after_a_comma_is_no_decimal(read):
    with pytest.raises(BadInput, match="a reading and a code"):
        read(["time,temp", *(f'{written(n)},"+{80 + n:04},1"' for n in range(60))])


def test_the_key_format_overrules():
    lines = [f"temp={x},{x + 1}" for x in VALUES]
    assert stream(lines, format="delimited", columns=["label", "temp"])[0] == [x + 1 for x in VALUES]


def test_a_torn_byte_does_not_change_the_encoding():
    rows = "".join(f"{written(n)},Köln,{x}\n" for n, x in enumerate(VALUES)).encode()
    Path("a.csv").write_bytes(b"time,station,temp\n" + rows + b"2026-04-20T16:00:00,K\xc3")
    assert read_recording(Data("a.csv", sensor="station", time="time", target="temp"), Path()).names == ["Köln"]


def test_a_hidden_worksheet_is_no_sensor():
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("old")):
        for row in [("time", "temp"), *((written(n), x) for n, x in enumerate(VALUES))]:
            sheet.append(row)
    book["old"].sheet_state = "hidden"
    book.save("a.xlsx")
    assert readings_of(read_recording(Data("a.xlsx", time="time", target="temp"), Path())) == [VALUES]


def test_parquet_may_nest_its_readings_and_hold_other_things():
    columns = {"time": list(map(at, range(60))), "raw": [b"\xff"] * 60, "dht": [{"temp": x} for x in VALUES]}
    pyarrow.parquet.write_table(pa.table(columns), "a.parquet")
    assert readings_of(read_recording(Data("a.parquet", time="time", target="dht.temp"), Path())) == [VALUES]


def test_a_burst_is_one_reading_even_if_its_messages_differ():
    rows = (f"{written(n, k)},{x + k:.2f}" for n, x in enumerate(VALUES) for k in range(2))
    lines = ["time,temp", *rows]
    values, steps = stream(lines)  # whose first few intervals cannot show the step yet
    assert (values[-55:], steps[-55:]) == (VALUES[-55:], [1] * 55)
    assert readings_of(recording(lines)) == [VALUES]


def test_stamps_that_are_coarser_than_a_given_step_lose_no_reading():
    lines = ["time,temp", *(f"{written(0, n // 2)},{n}" for n in range(60))]
    assert stream(lines, step=0.5)[0] == list(range(60))


@pytest.mark.parametrize(
    ("columns", "spelling", "start"),
    [
        (["clock"], "%H%M", "1970-01-01 06:00:00"),
        (["date", "clock"], "%Y-%m-%d,%H%M%S", "2026-04-20 06:00:00"),
        (["doy", "clock"], "%j,%H:%M", "1970-04-20 06:00:00"),
    ],
)
def test_a_clock_may_be_packed_and_a_day_may_lack_its_year(columns, spelling, start):
    rows = (f"{at(n):{spelling}},{x}" for n, x in enumerate(VALUES))
    recorded = recording([",".join([*columns, "temp"]), *rows], time=columns)
    assert (recorded.times.label(0), recorded.times.step_text) == (start, "10min")
    assert readings_of(recorded) == [VALUES]
