"""A figure means what its name says."""

import json
from pathlib import Path

import numpy as np
import pytest

import lmsnet
from support import cli, db, free_ports, s8, save, summary


@pytest.mark.parametrize("limit_mb", [0.02, 0.2])
def test_a_log_limit_changes_no_figure(limit_mb):
    experiment = lmsnet.Experiment(run={"rounds": 4000, "recall_from": 3001}, network={"nodes": 2}, method=[{}])
    whole = lmsnet.simulate(experiment, trials=1)["atc"].summary
    limited = lmsnet.run(experiment.set("log_limit_mb", limit_mb), report=False)
    assert not (limited.folder / "atc/node-0/001/rounds.old.csv").read_text().splitlines()[1].startswith("0,")
    for key in ("rounds", "messages", "bytes", "mse_db", "steady_mse_db", "steady_msd_db", "recall_mse_db"):
        assert limited["atc"].summary[key] == pytest.approx(whole[key], abs=1e-9), key


@pytest.mark.parametrize("command", [["run"], ["simulate", "--trials", 10], ["predict"], ["compare", "--trials", 3]])
def test_a_curve_that_still_falls_is_not_called_steady(command):
    # The error shrinks by (1 - mu)^2 a round, so the slow one is 13 dB into a fall of 45.
    methods = [{"name": "slow", "mu": 0.003}, {"name": "fast", "mu": 0.05}]
    experiment = lmsnet.Experiment(run={"rounds": 700}, network={"nodes": 4}, method=methods)
    done = cli(command[0], save(experiment), *command[1:], "--json", "--no-report")
    slow, fast = json.loads(done.stdout)["methods"].values()
    assert slow["steady_msd_db"] is slow["steady_mse_db"] is slow["nodes"]["0"]["steady_msd_db"] is None
    assert slow["unsteady_msd_db"] == pytest.approx(db(np.mean(0.997 ** (2 * np.arange(350, 700)))), abs=1)
    assert fast["steady_msd_db"] == pytest.approx(-35.6, abs=1)
    assert "slow: still converging" in done.stderr


@pytest.mark.parametrize(("mu", "is_steady"), [(0.003, False), (0.05, True)])
def test_a_node_that_was_started_by_hand_calls_only_a_settled_curve_steady(mu, is_steady):
    words = f"node start --id 0 --listen :{free_ports(1)[0]} --protocol alone --rounds 700 --mu {mu} --json"
    assert (json.loads(cli(*words.split()).stdout)["steady_msd_db"] is not None) == is_steady


def test_the_batch_baseline_gets_the_samples_that_the_nodes_got():
    fault = {"kind": "noisy", "node": 0, "var": 100}
    experiment = lmsnet.Experiment(run={"rounds": 2000}, network={"nodes": 4}, method=[{}], fault=[fault])
    assert lmsnet.simulate(experiment, trials=1)["atc"].summary["batch"]["mse_db"] == pytest.approx(db(25), abs=0.5)


@pytest.mark.parametrize(("protocol", "senders"), [("atc", [2, 4]), ("incremental", [2]), ("center", ["coordinator"])])
def test_a_node_that_heard_nobody_is_named(protocol, senders):
    deaf = {"kind": "loss", "rate": 1, "links": [[k, 3] for k in senders], "one_way": True}
    experiment = s8({"protocol": protocol}, fault=[deaf], rounds=100, trials=1)
    done = cli("simulate", save(experiment), "--json", "--no-report")
    nodes = json.loads(done.stdout)["methods"][protocol]["nodes"]
    assert [k for k, node in nodes.items() if node.get("heard_nobody")] == ["3"]
    assert "node 3 heard nobody" in done.stderr


def test_a_slow_pace_costs_the_simulator_nothing_or_is_refused():
    slow = s8({}, rounds=50, trials=1, rate_hz=1e-6)
    assert summary("simulate", save(slow))["methods"]["atc"]["rounds"] == 50
    slow.raw["fault"] = [{"kind": "kill", "node": 0, "round": 9}]
    assert "raise rate_hz" in cli("simulate", save(slow), "--out", "out", status=2).stderr
    assert not Path("out").exists()
