"""The array engine, in groups and node by node, against the event engine. test_run.py adds the sockets."""

import numpy as np
import pytest

import lmsnet
from lmsnet.engines.batch import Batch
from lmsnet.engines.collector import MetricsCollector
from lmsnet.experiment.resolved import resolve
from lmsnet_node.filters import FILTERS
from lmsnet_node.rules import RULES
from support import PROTOCOLS, db, s8

BAD_LINKS = [{"kind": "loss", "rate": 0.3, "round": 3}, {"kind": "noise", "var": 1e-4, "links": [[0, 1], [2, 3]]}]
SPIKES = [{"kind": "spike", "node": 2, "value": 500, "rate": 0.1, "round": 9}]
LIES = [{"kind": "lie", "node": 4, "drift": 1e3, "round": 12, "until": 20}, BAD_LINKS[0]]


def assert_engines_agree(experiment, trials=1, data=None):
    resolved = resolve(experiment, data)
    plan = resolved.plans[-1]
    recording = (
        [resolved.recording.seen_by(plan.method).source(k) for k in plan.layout.nodes] if resolved.recording else []
    )
    batch = Batch(plan, 0, trials, recording=recording)
    meters = [MetricsCollector(plan, trials, lambda share: None) for _ in range(3)]
    expected = batch.by_events(meters[0])
    assert expected.status == "ok"
    for found in (batch.in_arrays(meters[1], grouped=False), batch.in_arrays(meters[2], grouped=True)):
        for part in ("curves", "windows", "counts"):
            np.testing.assert_allclose(getattr(found.sums, part), getattr(expected.sums, part), rtol=1e-10, atol=1e-10)
        np.testing.assert_allclose(found.moments, expected.moments, rtol=1e-10, atol=1e-10)
        for k, theirs in expected.node_results.items():
            ours = found.node_results[k]
            assert ours.by_trial == pytest.approx(theirs.by_trial, abs=1e-10)
            assert (ours.refused_rows, ours.blend) == (theirs.refused_rows, pytest.approx(theirs.blend))
            assert ours.barred == theirs.barred


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("faults", [[], BAD_LINKS, SPIKES, LIES], ids=["perfect", "bad links", "spikes", "lies"])
@pytest.mark.parametrize("trials", [1, 3])
def test_every_protocol(protocol, faults, trials):
    method = {"protocol": protocol, "guard": faults in (SPIKES, LIES)}
    faults = faults[:1] if protocol == "kalman" and faults is BAD_LINKS else faults  # it refuses noise
    assert_engines_agree(s8(method, signal={"drift_var": 1e-5}, fault=faults, rounds=40, recall_from=35), trials)


@pytest.mark.parametrize(
    "method",
    [*({"filter": name} for name in FILTERS), *({"weights": name} for name in RULES)]
    + [{"partial": name, "updated_taps": 2} for name in ("periodic", "sequential", "stochastic", "mmax")],
    ids=lambda method: next(iter(method.values())),
)
def test_every_filter_and_rule(method):
    signal = {"complex": True, "truth": [[k, 1.0, 0.5, 0.0] for k in range(8)]}
    assert_engines_agree(s8(method, signal=signal, fault=BAD_LINKS[:1], rounds=30, samples_per_round=2), trials=2)


@pytest.mark.parametrize("trials", [1, 3])
def test_a_node_whose_steps_overshoot(trials):
    signal = {"input_var": [1, 1, 1, 40, 1, 1, 1, 1]}
    assert_engines_agree(experiment := s8({"mu": 0.05, "guard": True}, signal=signal, rounds=14), trials)
    assert "3" in lmsnet.simulate(experiment, trials=trials)["atc"].summary["nodes"]["2"]["barred"]


@pytest.mark.parametrize("protocol", ["atc", "dlms", "exact-diffusion", "quantised", "censored"])
def test_moving_nodes(protocol):
    network = {"topology": "mobile", "speed": 0.02}
    assert_engines_agree(lmsnet.Experiment(run={"rounds": 50}, network=network, method=[{"protocol": protocol}]), 2)


@pytest.mark.parametrize(
    "method",
    [*({"filter": name} for name in FILTERS), *({"protocol": name, "clusters": list("aaabbb")} for name in PROTOCOLS)],
    ids=lambda method: next(iter(method.values())),
)
def test_recordings_with_gaps_and_wild_readings(method):
    dice = np.random.default_rng(14)
    u = dice.standard_normal((6, 150, 3))
    d = u.sum(axis=-1) + 0.1 * dice.standard_normal((6, 150))
    d[dice.random(d.shape) < 0.1], d[4, :70], d[1, 100] = np.nan, np.nan, 1e6
    assert_engines_agree(lmsnet.Experiment(data={"standardize": True}, method=[method | {"guard": True}]), data=(u, d))


def test_each_trial_loses_its_own_messages_so_that_the_band_holds():
    """The mean square of ATC at 50% loss, by a plain simulation of many more trials."""
    nodes, mu, rounds, noise_var = 6, 0.05, 300, np.array([1e-3] * 5 + [1.0])
    dice, w, curve = np.random.default_rng(0), np.zeros((6000, nodes, 2)), []
    for _ in range(rounds):
        u = dice.standard_normal(w.shape)
        errors = ((1 - w) * u).sum(axis=-1) + noise_var**0.5 * dice.standard_normal(w.shape[:2])
        psi = w + mu * errors[..., None] * u
        w = psi + sum((dice.random((*w.shape[:2], 1)) < 0.5) / 3 * (np.roll(psi, by, 1) - psi) for by in (1, -1))
        curve.append(((w - 1) ** 2).sum(axis=-1).mean())
    experiment = lmsnet.Experiment(
        run={"rounds": rounds, "trials": 1000},
        signal={"truth": [1.0, 1.0], "noise_var": noise_var},
        method=[{"mu": mu}],
        fault=[{"kind": "loss", "rate": 0.5}],
    )
    simulated, mean = lmsnet.simulate(experiment, workers=1)["atc"], np.mean(curve[150:])
    low, high = simulated.band("msd")[:, 75:]
    assert np.mean((low <= mean) & (mean <= high)) >= 0.9
    assert simulated.summary["steady_msd_db"] == pytest.approx(db(mean), abs=0.1)
