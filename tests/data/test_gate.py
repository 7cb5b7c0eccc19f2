"""Wild and stuck readings are not learnt, and true changes are."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import lmsnet
from lmsnet_node.guard.readings import Gate
from lmsnet_node.guard.sensor_gate import SensorGate, judge_recording
from lmsnet_node.live.lines import Reading
from lmsnet_node.live.source import Live
from lmsnet_node.settings import Data
from oracles import network
from support import S8_EDGES, cli, db, figures, s8, s8_adjacency

PROTOCOLS = ["atc", "incremental", "dlms", "center"]
STEPS = 320
INPUTS = {"temp": [1, 2, 3], "hum": [0], "rain": [1]}


def weather(steps=STEPS):
    """Three sensors. It never rains, so that column has no past to be judged by."""
    draw = np.random.default_rng(14).standard_normal
    t = np.arange(steps)
    sensors = {}
    for k, name in enumerate("abc"):
        hum = 50 + 10 * np.sin(t / 13 + k) + draw(steps)
        temp = 20 + 5 * np.sin(t / 8 + k) + 0.02 * hum + 0.1 * draw(steps)
        sensors[name] = {"temp": temp.round(2), "hum": hum.round(1), "rain": np.zeros(steps)}
    return sensors


def spoilt(column, row, value, steps=STEPS):
    sensors = weather(steps)
    sensors["a"][column][row] = value
    return sensors


def simulate(sensors, protocols=PROTOCOLS, run=None, **method):
    methods = [{"protocol": protocol} | method for protocol in protocols]
    experiment = lmsnet.Experiment(run=run, data={"target": "temp", "inputs": INPUTS}, method=methods)
    return lmsnet.simulate(experiment, data=sensors)


@pytest.mark.parametrize("value", [-127, 65535, 1e30])
@pytest.mark.parametrize("column", INPUTS)
def test_one_wild_reading_is_found_in_any_row_and_nothing_else_is(column, value):
    clean = np.column_stack(list(weather(150)["a"].values()))
    for row in range(len(clean)):
        readings = clean.copy()
        readings[row, list(INPUTS).index(column)] = value
        assert ((judge_recording(readings) > 0) == (readings != clean)).all(), row


@pytest.mark.parametrize(("column", "row", "value"), [("temp", 0, 1e30), ("hum", 63, -127), ("rain", 150, 65535)])
def test_a_wild_reading_costs_exactly_what_a_missing_one_does(column, row, value):
    struck = simulate(spoilt(column, row, value))
    missing = simulate(spoilt(column, row, np.nan))
    for name, method in struck.items():
        assert method.weights == pytest.approx(missing[name].weights, abs=1e-12)
        for key in ("mse_db", "persistence_mse_db"):
            assert method.summary[key] == pytest.approx(missing[name].summary[key], abs=1e-9)


def test_a_wild_reading_costs_under_a_tenth_of_a_db():
    clean = simulate(weather())
    struck = simulate(spoilt("temp", 63, 65535))
    for name in PROTOCOLS:
        for node, start in enumerate([163, 0, 0]):
            levels = [db(np.nanmean(result[name].curve("mse", node)[start:])) for result in (struck, clean)]
            assert levels[0] < levels[1] + 0.1, (name, node)
    assert simulate(spoilt("temp", 63, 65535), ["atc"], guard=False)["atc"].summary["mse_db"] > 50


def test_a_run_says_which_rows_it_refused_and_replays():
    rows = zip(*spoilt("hum", slice(100, 130), -999)["a"].values(), strict=True)
    Path("a.csv").write_text("temp,hum,rain\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    Path("b.csv").write_text(Path("a.csv").read_text().replace("-999.0", "50"))
    Path("e.toml").write_text('[data]\nfiles = "?.csv"\ntarget = "temp"\ninputs = { hum = [0, 1] }\n')
    done = cli("run", "e.toml", "--out", "out", "--json", "--no-report")
    assert "Sensor a: 31 rows not learnt, for 30 impossible readings of hum (first -999 at 100)" in done.stderr
    assert [node["refused_rows"] for node in json.loads(done.stdout)["methods"]["atc"]["nodes"].values()] == [31, 0]
    with Path("out/samples/refused.csv").open() as file:
        assert list(csv.reader(file))[1:] == [["a", "hum", "impossible", "100", "129", "30", "-999.0"]]
    assert json.loads(cli("replay", "out", "--json", "--no-report").stdout)["largest_difference"] < 1e-9
    applied = cli("apply", "out", "a.csv", "--json")
    assert json.loads(applied.stdout)["sensors"]["a"]["predictions"] == STEPS - 1 - 31
    assert "taken as missing" in applied.stderr


@pytest.mark.parametrize(("offset", "gain"), [(30, 1), (1e3, 1), (-1e9, 1), (0, 100)])
def test_a_true_shift_gets_in_within_ten_rows(offset, gain):
    for seed in range(20):
        readings = np.random.default_rng(seed).standard_normal((600, 1))
        readings[400:] = gain * readings[400:] + offset
        gate = SensorGate(readings)
        as_they_come = np.flatnonzero([gate.judge(few) for few in np.split(readings, 120)])
        assert len(as_they_come) and set(as_they_come) <= set(range(400, 407))  # three lags make that ten rows
        assert set(np.flatnonzero(judge_recording(readings))) <= set(as_they_come)


def test_a_pump_that_starts_for_the_first_time_gets_in():
    gate = Gate(np.zeros((100, 1)), targets=0)
    assert gate.judge(np.full((5, 1), 1500.0)).ravel().tolist() == [2, 0, 0, 0, 0]


def test_a_sensor_that_sticks_at_a_likely_value_stops_teaching_and_starts_again():
    sensors = spoilt("temp", slice(150, 250), 21.5)
    nodes = simulate(sensors, ["atc"])["atc"].summary["nodes"]
    (note,) = nodes["0"]["data"]["refused"]
    assert (note["column"], note["why"], note["last"]) == ("temp", "stuck", "249")
    assert 90 < nodes["0"]["refused_rows"] <= 103


@pytest.mark.parametrize("run", [{"rounds": 200}, {"recall_from": 200}])
def test_rounds_that_are_not_trained_on_do_not_move_the_scaling(run):
    clean, struck = (simulate(data, ["dlms"], run) for data in (weather(), spoilt("temp", slice(250, None), 40.0)))
    assert (clean["dlms"].weights == struck["dlms"].weights).all()


def test_what_is_refused_is_a_row_of_zeros_to_the_textbook_recursion():
    rng = np.random.default_rng(15)
    u = rng.standard_normal((8, 300, 4))
    d = u @ np.full(4, 0.5) + 0.1 * rng.standard_normal((8, 300))
    method = {"filter": "lms", "mu": 0.05, "guard": True}
    experiment = lmsnet.Experiment(network={"edges": S8_EDGES}, data={"standardize": False}, method=[method])
    d[2, 30] = 85
    u[2, 40, 1] = 1e30
    u[5, 290, 0] = -85
    found = lmsnet.simulate(experiment, data=(u, d))["atc"].weights
    u[2, [30, 40]] = d[2, [30, 40]] = u[5, 290] = d[5, 290] = 0
    assert found == pytest.approx(network.atc(u, d, s8_adjacency(), 0.05)[:, -1], abs=1e-12)


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param({"kind": "spike", "value": 1e30}, marks=pytest.mark.long),
        pytest.param({"kind": "spike", "value": 85, "rate": 0.01}, marks=pytest.mark.long),
        {"kind": "stuck", "value": 0},
        pytest.param({"kind": "stuck", "value": -127}, marks=pytest.mark.long),
    ],
)
def test_a_failing_sensor_leaves_a_synthetic_network_as_it_was(fault):
    methods = [{"protocol": protocol, "guard": True, "penalty": 10} for protocol in PROTOCOLS]
    result = lmsnet.simulate(s8(*methods, fault=[fault | {"node": 3, "round": 1000}], rounds=2000), trials=8)
    assert list(figures(result).values()) == pytest.approx([-35.1, -35.5, -34.0, -35.5], abs=1)
    for method in result.values():
        assert db(method.msd[1000:].max()) < -30
        assert [k for k, node in method.summary["nodes"].items() if node["refused_rows"]] == ["3"]


def test_a_restart_changes_no_verdict_on_a_synthetic_signal():
    faults = [
        {"kind": "stuck", "node": 3, "round": 200, "value": 0},
        {"kind": "kill", "node": 3, "round": 600, "restart_after_s": 0.1},
    ]
    measured = lmsnet.run(s8({"guard": True}, fault=faults, rounds=800, rate_hz=800), report=False)
    assert json.loads(cli("replay", measured.folder, "--json", "--no-report").stdout)["largest_difference"] < 1e-9


def live_refusals(source, readings):
    refused = []
    for step, reading in enumerate(readings):
        source.put(Reading([reading]))
        if source.take(step).refused is not None:
            refused.append(step)
    return refused


@pytest.mark.parametrize(("row", "value"), [(0, 65535), (30, -127), (63, 1e30), (64, -127), (200, 3.4e38)])
def test_live_only_the_rows_with_the_wild_reading_are_refused(row, value):
    source = Live(0, Data(target="temp"), True, by_reading=True)
    assert live_refusals(source, spoilt("temp", row, value)["a"]["temp"]) == list(range(max(row, 3), row + 4))


def test_a_resumed_live_node_knows_a_power_on_value():
    def start(readings, *options):
        words = ["--id", "58001", "--protocol", "alone", "--data", "-", "--target", "temp", "--predictions"]
        done = cli("node", "start", *words, *options, stdin="temp\n" + "".join(f"{x}\n" for x in readings))
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    readings = weather()["a"]["temp"]
    start(readings[:300])
    lines, said = start([85, 85, 85, 85, *readings[300:]], "--resume")
    assert [line["refused"] for line in lines] == [True] * 7 + [False] * 17  # three more have it in their lags
    assert max(abs(line["error"]) for line in lines[7:]) < 1
    assert "temp is wild: 85" in said
