"""`init` writes an experiment that reads unknown files, and `apply` uses its model on new ones."""

import csv
import io
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lmsnet
import recordings
from lmsnet import examples
from lmsnet.workflows import scaffold
from support import cli, summary


@pytest.mark.long
@pytest.mark.parametrize(
    ("files", "target", "found", "sensors"),
    [
        ("beijing/*.csv", "pm2.5", {"time": ["year", "month", "day", "hour"], "target": "PM2.5"}, 12),
        ("molene", "t", {"time": "date", "missing": ["mq"]}, 22),
        ("telosb/readings.csv", "temperature", {"time": "reading", "sensor": "mote_id"}, 4),
    ],
)
def test_init_then_run_on_real_recordings(files, target, found, sensors):
    cli("init", recordings.folder() / files, "--target", target)
    assert tomllib.loads(Path("experiment.toml").read_text())["data"].items() >= found.items()
    method = summary("run", "experiment.toml", "--set", "rounds=400")["methods"]["atc"]
    assert len(method["nodes"]) == sensors
    assert method["mse_db"] < method["persistence_mse_db"] + 1


@pytest.mark.parametrize("options", [[], ["--target", "temp", "--set", "wide=true"]])
def test_init_then_run_on_a_wide_file(options):
    wide = pd.read_csv(examples.FOLDER / "weather.csv").pivot(index="time", columns="airport", values="temp")
    wide[:300].fillna(-999).assign(No=range(300), battery=3.3).to_csv("wide.csv", sep=";", decimal=",")
    assert "wide=true" in cli("init", "wide.csv", "--target", "temp", status=2).stderr
    assert "1 sensor" in cli("init", "wide.csv", "--target", "JFK", "--out", "one.toml").stderr
    assert "3 sensors (wide" in cli("init", "wide.csv", *options).stderr
    method = summary("simulate", "experiment.toml")["methods"]["atc"]
    assert [node["name"] for node in method["nodes"].values()] == ["EWR", "JFK", "LGA"]
    assert method["mse_db"] < 5
    assert "nothing is overwritten" in cli("init", "wide.csv", *options, status=2).stderr


def test_init_on_one_logger_keeps_it_one_sensor_and_names_a_wrong_target():
    table = pd.read_csv(examples.FOLDER / "weather.csv")
    table[table.airport == "JFK"].to_csv("jfk.csv", index=False)
    assert "did you mean 'pressure'" in cli("init", "jfk.csv", "--target", "presure", status=2).stderr
    assert "1 sensor (a file per sensor)" in cli("init", "jfk.csv", "--target", "temp").stderr


def test_apply_gives_the_saved_weights_times_the_new_inputs():
    model = lmsnet.simulate("weather", out="out", report=False)["atc"].weights
    new = pd.read_csv(examples.FOLDER / "weather.csv").query("airport == 'JFK'")[100:160].reset_index()
    new.loc[59, "temp"] = np.nan
    pd.concat([new, new.assign(airport="=cmd()")]).to_csv("new.csv", sep=";", decimal=",")
    done = cli("apply", "out", "new.csv")
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    inputs = [1, *new.temp[[57, 56, 35, 34, 33]], new.dewp[57], new.wind_speed[57]]
    assert len(rows) == 2 * 35
    assert (rows[-2]["sensor"], rows[-2]["time"]) == ("JFK", new.time[58].replace("T", " ").replace("Z", ":00"))
    assert float(rows[-2]["prediction"]) == pytest.approx(model[1] @ inputs)
    assert float(rows[-2]["error"]) == pytest.approx(new.temp[58] - model[1] @ inputs)
    assert (rows[-1]["target"], rows[-1]["error"], bool(rows[-1]["prediction"])) == ("", "", True)
    assert rows[0]["sensor"] == "'=cmd()"
    assert float(rows[33]["prediction"]) == pytest.approx(model.mean(axis=0) @ inputs)
    assert "no model of =cmd()" in done.stderr


def test_apply_needs_no_target_when_it_is_not_an_input():
    weights = lmsnet.simulate(lmsnet.Experiment(signal={"taps": 2}), trials=1, out="out", report=False)["atc"].weights
    Path("new.csv").write_text("u0,u1\n1,0\n2,3\n")
    assert "did you mean 'time_zone'" in cli("apply", "out", "new.csv", "--set", "data.timezone=UTC", status=2).stderr
    rows = list(csv.DictReader(io.StringIO(cli("apply", "out", "new.csv", "--node", 3).stdout)))
    assert [float(row["prediction"]) for row in rows] == pytest.approx([[1, 0], [2, 3]] @ weights[3])


STEP = np.arange(120)
READING = np.round(15 + np.sin(STEP / 7) + np.cos(STEP), 2)
DATES = pd.date_range("2024-03-20", periods=120, freq="h")


@pytest.mark.parametrize(
    ("columns", "found"),
    [
        ({"time": DATES, "who": [*"abc"] * 40, "temp": READING + 20 * (STEP % 3)}, {"time": "time", "sensor": "who"}),
        ({"room": np.repeat([*"abc"], 40)}, {"sensor": "room"}),
        ({"date": DATES.date, "hour": DATES.hour}, {"time": ["date", "hour"]}),
        ({"date": DATES.strftime("%Y%m%d"), "time": DATES.strftime("%H%M")}, {"time": ["date", "time"]}),
        ({"uptime": STEP, "ts": 1_700_000_000 - 60 * STEP}, {"time": "ts"}),
        ({"time": DATES, "temp": np.where(STEP % 30, READING, -127)}, {"time": "time", "missing": [-127]}),
    ],
)
def test_what_init_finds(columns, found):
    pd.DataFrame({"temp": READING} | columns).to_csv("a.csv", index=False)
    path, _ = scaffold.from_files(["a.csv"], "temp", {}, None)
    written = tomllib.loads(path.read_text())["data"]
    assert written == {"files": "a.csv", "target": "temp", "inputs": {"temp": [1, 2, 3]}} | found
