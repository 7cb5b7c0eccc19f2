"""`lmsnet run` on real processes, without faults."""

import json
import os
import pty
import re
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import lmsnet
import newer_methods
from oracles import local
from recordings import real_task
from support import (
    PROTOCOLS,
    S8_EDGES,
    cli,
    events,
    exact_samples,
    is_alive,
    last_round,
    lcg,
    s8,
    save,
    summary,
    until,
)

EXACT = {
    "alone": ({"protocol": "alone"}, 3, 0.183413796498),
    "atc": ({}, 3, 0.172006299722),
    "cta": ({"protocol": "cta"}, 3, 0.171456049926),
    "center": ({"protocol": "center"}, 3, 0.173437957879),
    "incremental": ({"protocol": "incremental"}, 7, 0.169637670690),
    "bridges": ({"protocol": "dlms-bridge", "penalty": 2, "bridges": [0, 4, 5]}, 3, 0.173650426247),
    "free": ({"protocol": "dlms", "penalty": 2}, 3, 0.174537556851),
    "adaptive": ({"weights": "adaptive"}, 3, 0.167024875175),
    "distance": ({"weights": "adaptive-distance"}, 3, 0.159870381956),
} | {name: (method, 3, value) for name, (method, value, _) in newer_methods.EXACT.items()}


@pytest.mark.long
def test_exact_vectors_from_csv_files():
    for k, (u, d) in enumerate(zip(*exact_samples(), strict=True)):
        np.savetxt(f"s{k}.csv", np.column_stack([u, d]), delimiter=",", header="a,b,c,e,d", comments="")
    data = {
        "files": "s*.csv",
        "target": "d",
        "inputs": dict.fromkeys("abce", 0),
        "intercept": False,
        "standardize": False,
    }
    lms = {name: {} if name in newer_methods.EXACT else newer_methods.LMS for name in EXACT}
    methods = [method | {"name": name} | lms[name] for name, (method, _, _) in EXACT.items()]
    done = cli(
        "run", save(lmsnet.Experiment(network={"edges": S8_EDGES}, data=data, method=methods)), "--json", "--no-report"
    )
    found = {
        name: json.loads(done.stdout)["methods"][name]["nodes"][str(node)]["weights"][0]
        for name, (_, node, _) in EXACT.items()
    }
    assert found == pytest.approx({name: value for name, (_, _, value) in EXACT.items()}, abs=1e-10)


def test_an_undisturbed_run_replays_and_a_changed_model_shows():
    measured = lmsnet.run(s8({"protocol": "dlms"}, fault=[{"kind": "loss", "rate": 0.2}], rounds=200), report=False)
    again = lmsnet.replay(measured.folder, report=False)
    assert again.summary["largest_difference"] < 1e-12
    assert again["dlms"].msd == pytest.approx(measured["dlms"].msd, rel=1e-9)

    model = json.loads((path := measured.folder / "dlms/node-5/001/model.json").read_text())
    model["weights"][2] += 0.25
    path.write_text(json.dumps(model))
    assert lmsnet.replay(measured.folder, report=False).summary["largest_difference"] == pytest.approx(0.25)


def test_exact_vectors_of_the_convex_ring():
    q = lcg(240).reshape(3, 2, 40)
    u = local.delay_line(q[:, 0], 4)
    methods = [{"protocol": "convex", "filter": "lms", "mu": 0.1, "mix": mix} for mix in (0, 0.5, None)]
    experiment = lmsnet.Experiment(data={"standardize": False}, method=methods)
    _, *rings = lmsnet.run(experiment, data=(u, u @ [1, -0.5, 0.25, 0.1] + 0.1 * q[:, 1]), report=False).values()
    assert [ring.weights[2, 0] for ring in rings] == pytest.approx([0.9842880780, 0.8457163676, 0.8029149218], abs=1e-9)


@pytest.mark.parametrize(
    "experiment",
    [
        s8(
            *({"protocol": p} for p in PROTOCOLS if p != "kalman"),  # which refuses noise
            signal={"drift_var": 1e-6},
            rounds=200,
            fault=[{"kind": "loss", "rate": 0.1}, {"kind": "noise", "var": 1e-4}],
        ),
        lmsnet.Experiment.load("beamforming"),
        lmsnet.Experiment(
            run={"rounds": 300}, network={"topology": "mobile", "speed": 0.005}, method=[{}, {"protocol": "dlms"}]
        ),
        lmsnet.Experiment(
            run={"rounds": 200, "samples_per_round": 10},
            data=lmsnet.Experiment.load("weather").raw["data"],
            folder=lmsnet.Experiment.load("weather").folder,
            method=[{"protocol": p} for p in ("incremental", "center", "dlms")],
        ),
    ],
    ids=["lossy", "complex", "mobile", "recorded"],
)
def test_run_equals_one_simulated_trial(experiment):
    measured, simulated = lmsnet.run(experiment, report=False), lmsnet.simulate(experiment, trials=1)
    for name, method in measured.items():
        assert method.weights == pytest.approx(simulated[name].weights, abs=1e-12), name
        for key in (
            "status",
            "rounds",
            "messages",
            "bytes",
            "bits",
            "mse_db",
            "steady_emse_db",
            "steady_msd_db",
            "recall_mse_db",
        ):
            assert method.summary[key] == pytest.approx(simulated[name].summary[key], abs=1e-8), (name, key)


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "alone", "shared", "blend", "persistence"),
    [
        pytest.param("forecast", 25.33, None, 25.10, 25.64, marks=pytest.mark.long),
        ("molene", -2.73, -3.16, -3.18, -2.79),
        pytest.param("telosb", -14.85, -14.54, -15.04, -15.26, marks=pytest.mark.long),
    ],
)
def test_reference_figures_on_real_recordings(task, alone, shared, blend, persistence):
    methods = [{"name": "blend"}, *[{"name": "shared", "blend": False}] * bool(shared)]
    result = lmsnet.run(real_task(task, *methods), report=False)
    expected = [alone, blend, shared][: len(result)]
    assert [method.summary["mse_db"] for method in result.values()] == pytest.approx(expected, abs=0.1)
    assert result["blend"].summary["persistence_mse_db"] == pytest.approx(persistence, abs=0.01)


@pytest.mark.long
@pytest.mark.parametrize("round_", [20, pytest.param(300, marks=pytest.mark.long)])
def test_a_restart_on_molene_costs_less_than_a_tenth_of_a_db(round_):
    kill = {"kind": "kill", "node": 0, "round": round_, "restart_after_s": 0.5}
    method = lmsnet.run(real_task("molene", {}, fault=[kill]), report=False)["atc"].summary
    assert method["nodes"]["0"]["boots"] == 2
    assert method["mse_db"] < -3.18 + 0.1


@pytest.mark.long
def test_a_diverging_step_is_reported_and_not_passed_off_as_a_result():
    done = cli("run", "ring", "--set", "atc.mu=2", "--set", "rounds=300", "--json", status=1)
    methods = json.loads(done.stdout, parse_constant=pytest.fail)["methods"]
    assert [method["status"] for method in methods.values()] == ["ok", "diverged", "ok"]
    assert methods["atc"]["mse_db"] is None
    assert "lower mu (now 2.0)" in done.stderr


def test_ctrl_c_leaves_a_readable_folder_and_no_process(spawn):
    run = spawn("lmsnet", "run", "ring", "--method", "atc,cta", "--set", "rate_hz=200", "--out", "out", "--no-report")
    until(lambda: last_round("out") > 50)
    run.send_signal(signal.SIGINT)
    assert run.wait(30) == 130
    assert not any(is_alive(event["pid"]) for event in events("out", "started"))
    methods = summary("report", "out")["methods"]
    assert [method["status"] for method in methods.values()] == ["stopped", "not run"]
    assert (methods["atc"]["steady_msd_db"] or methods["atc"]["unsteady_msd_db"]) < 0
    assert all(node["weights"] and node["status"] == "stopped" for node in methods["atc"]["nodes"].values())


@pytest.mark.long
def test_two_runs_at_once_do_not_clash_and_nothing_is_overwritten(spawn):
    runs = [spawn("lmsnet", "run", "ring", "--set", "rounds=300", "--json", "--no-report") for _ in range(2)]
    first, second = (json.loads(run.communicate()[0]) for run in runs)
    assert first["folder"] != second["folder"]
    for node, ours in first["methods"]["atc"]["nodes"].items():
        untimed = {"waited_for": None}
        assert ours | untimed == second["methods"]["atc"]["nodes"][node] | untimed
    before = Path(first["folder"], "summary.json").read_bytes()
    assert "not empty" in cli("run", "ring", "--out", first["folder"], status=2).stderr
    assert Path(first["folder"], "summary.json").read_bytes() == before


def test_watch_draws_each_node_with_its_curve_and_neighbours(spawn):
    cli(
        "run",
        "ring",
        "--method",
        "atc",
        "--set",
        "rate_hz=200",
        "--set",
        "rounds=900",
        "--detach",
        "--out",
        "out",
        "--no-report",
    )
    ours, theirs = pty.openpty()
    watch = spawn(
        "lmsnet", "watch", "out", stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    )
    os.close(theirs)
    drawn = b""
    with suppress(OSError), os.fdopen(ours, "rb", 0) as screen:  # a terminal ends with EIO
        while chunk := screen.read(65_536):
            drawn += chunk
    plain = re.sub(r"\x1b\[[\d;?]*\w", "", drawn.decode())
    assert re.search(r"3 +running +\d+ +-?[\d.]+ +[▁-█]{2,} +2 4", plain)
    assert watch.communicate()[0].count("finished") == 8
