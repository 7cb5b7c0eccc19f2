"""Slow and wrong neighbours, as real processes."""

import json
from pathlib import Path

import numpy as np
import pytest

import lmsnet
from support import cli, events, free_ports, last_round, s8, save, summary, until


@pytest.fixture
def start_in_triangle(start):
    """Starts one of three nodes that all list each other."""

    def start_in_triangle(node, *options):
        return start(node, {0, 1, 2} - {node}, "--set", "start_timeout_s=1", "--json", *options)

    return start_in_triangle


@pytest.mark.long
def test_a_newcomer_with_a_wild_step_harms_nobody(start_in_triangle):
    healthy = [start_in_triangle(k, "--rounds", 3000, "--rate-hz", 400, "--set", "steady_from=2400") for k in (0, 1)]
    until(lambda: last_round("runs") > 300)
    newcomer = start_in_triangle(2, "--rounds", 3000, "--rate-hz", 400, "--mu", 2)
    outputs = [node.communicate(timeout=60) for node in healthy]
    assert "lower mu" in newcomer.communicate(timeout=60)[1]
    without = lmsnet.Experiment(
        run={"rounds": 3000, "steady_from": 2400},
        network={"nodes": 3},
        method=[{}],
        fault=[{"kind": "kill", "node": 2}],
    )
    expected = lmsnet.simulate(without, trials=1)["atc"].summary["nodes"]
    for k, (out, said) in enumerate(outputs):
        entry = json.loads(out)
        assert entry["status"] == "finished"
        assert entry["steady_msd_db"] == pytest.approx(expected[str(k)]["steady_msd_db"], abs=1)
        assert entry["barred"]["2"] > 0
        assert "barred node 2: " in said


def test_the_summary_counts_what_was_refused_after_the_last_model_that_was_saved(start_in_triangle):
    lie = {"kind": "lie", "node": 2, "round": 300, "drift": 0.5}
    experiment = save(lmsnet.Experiment(run={"rounds": 350}, network={"nodes": 3}, fault=[lie]))
    nodes = [start_in_triangle(k, "--experiment", experiment) for k in range(3)]
    entries = [json.loads(node.communicate(timeout=60)[0]) for node in nodes]
    for k in (0, 1):
        counts = json.loads(Path(f"runs/node-{k}/001/counts.json").read_text())
        assert entries[k]["refused_messages"] == sum(counts["learner"]["gate"]["refused"].values()) > 0


@pytest.mark.parametrize(("mu", "rounds", "status"), [(2, 505, 0), (0.6, 1500, 1)])
def test_a_degraded_model_does_not_replace_a_good_one(mu, rounds, status):
    alone = "node", "start", "--id", 0, "--protocol", "alone", "--listen", f":{free_ports(1)[0]}"
    cli(*alone, "--rounds", 500)
    cli(*alone, "--rounds", rounds, "--rate-hz", 100, "--resume", "--mu", mu, status=status)
    saved = [json.loads(path.read_text())["weights"] for path in Path("runs").rglob("model.json")]
    assert saved
    assert np.array(saved) == pytest.approx(0.5, abs=0.4)


@pytest.mark.on_the_clock
def test_nodes_that_run_free_keep_their_rate_and_replay_under_every_fault():
    faults = [
        {"kind": "delay", "ms": 20, "jitter_ms": 10, "links": [[0, 1], [0, 2]]},
        {"kind": "slow", "node": 5, "ms": 50},
        {"kind": "lie", "node": 3, "round": 250, "until": 300, "drift": 0.5},
        {"kind": "loss", "rate": 0.2},
        {"kind": "noise", "var": 1e-6},
        {"kind": "kill", "node": 6, "round": 230, "restart_after_s": 0.2},
        {"kind": "pause", "node": 7, "round": 100, "for_s": 0.6},
    ]
    methods = ({"protocol": name, "schedule": "async", "guard": True, "mu": 0.05} for name in ("atc", "cta"))
    result = lmsnet.run(s8(*methods, fault=faults, rounds=700, recall_from=680, steady_from=550), report=False)
    for method in result.values():
        assert method.summary["rounds_per_s"] == pytest.approx(200, rel=0.05)
        assert method.summary["steady_msd_db"] < -20
        assert method.summary["nodes"]["5"]["rounds"] < 100
    assert {event["peer"] for event in events(result.folder, "barred")} >= {3}
    again = summary("replay", result.folder)
    assert again["largest_difference"] < 1e-10
    for name, method in result.items():
        assert again["methods"][name]["mse_db"] == pytest.approx(method.summary["mse_db"], abs=1e-9)


def test_nodes_that_run_free_may_have_different_rates(start_in_triangle):
    rates = {0: 200, 1: 200, 2: 20}
    nodes = [
        start_in_triangle(k, "--schedule", "async", "--rate-hz", hz, "--rounds", 4 * hz, "--mu", 0.05)
        for k, hz in rates.items()
    ]
    slow = [json.loads(node.communicate(timeout=60)[0]) for node in nodes][-1]
    assert np.array(slow["weights"]) == pytest.approx(0.5, abs=0.06)
    assert "foreign" not in slow["dropped"]


@pytest.mark.long
def test_a_recording_with_skipped_rounds_replays():
    experiment = lmsnet.Experiment.load("weather").only(["atc"]).set("schedule", "async").set("rounds", 300)
    slowed = lmsnet.Experiment(experiment.folder, **experiment.raw, fault=[{"kind": "slow", "node": 0, "ms": 30}])
    result = lmsnet.run(slowed, report=False)
    again = summary("replay", result.folder)
    assert again["largest_difference"] < 1e-9
    assert again["methods"]["atc"]["mse_db"] == pytest.approx(result["atc"].summary["mse_db"], abs=1e-9)


@pytest.mark.long
def test_a_guarded_run_with_a_liar_equals_its_simulation_and_its_replay():
    lie = {"kind": "lie", "node": 3, "round": 100, "until": 150, "drift": 0.3}
    methods = ({"protocol": name, "guard": True, "mu": 0.05} for name in ("atc", "dlms", "incremental"))
    experiment = s8(*methods, fault=[lie], rounds=700)
    result, simulated = lmsnet.run(experiment, report=False), lmsnet.simulate(experiment, trials=1)
    for name, method in result.items():
        assert method.msd == pytest.approx(simulated[name].msd, rel=1e-8)
        assert method.summary["nodes"]["4"]["barred"] == simulated[name].summary["nodes"]["4"]["barred"]
    assert summary("replay", result.folder)["largest_difference"] < 1e-10


def test_refusals_are_counted_to_the_end_though_the_last_model_is_degraded():
    lie = {"kind": "lie", "node": 3, "round": 300, "until": 350, "drift": 0.3}
    method = {"protocol": "incremental", "guard": True, "mu": 0.05}
    experiment = s8(method, fault=[lie], rounds=450, rate_hz=150)  # a good model is saved before the lie
    result, simulated = lmsnet.run(experiment, report=False), lmsnet.simulate(experiment, trials=1)
    assert any("spoilt" in event["text"] for event in events(result.folder, "warning"))
    found, expected = (
        {k: node.get("barred") for k, node in each["incremental"].summary["nodes"].items()}
        for each in (result, simulated)
    )
    assert found == expected
    assert found["4"]


@pytest.mark.long
def test_status_and_the_report_name_the_slow_node():
    experiment = s8({}, fault=[{"kind": "slow", "node": 6, "ms": 30}], rounds=100_000)
    cli("run", save(experiment), "--detach", "--out", "slow")
    try:
        until(lambda: last_round("slow") > 130)  # some four seconds
        until(lambda: json.loads(cli("status", "slow", "--json").stdout)["held_up_by"] == [6])
        assert "node 6 holds the others up" in cli("status", "slow").stderr
    finally:
        cli("stop", "slow")
    cli("report", "slow")
    page = Path("slow/report.html").read_text()
    assert "node 6 holds the others up" in page
    assert 'id="against-time"' in page
