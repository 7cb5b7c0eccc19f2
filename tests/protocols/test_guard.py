"""The guard against wrong neighbours, in virtual time. The reference levels are those of plain matrix recursions."""

from itertools import product

import numpy as np
import pytest

import lmsnet
from lmsnet.engines.events import VirtualNetwork
from lmsnet.results.findings import findings
from lmsnet_coordinator.build import NetworkBuilder
from lmsnet_node.filters import FILTERS
from lmsnet_node.guard.own_model import CheckpointValidator
from lmsnet_node.member.events import Barred, LetBack
from lmsnet_node.sources.samples import Samples
from misbehaving import BAD, FAULTS, HEALTHY, lie, peak_and_end, play
from support import COOPERATING, cases, plan_of, s8

METHODS = {"atc": {}, "dlms": {"penalty": 10}, "incremental": {}, "center": {}}
# Of four trials each; of 200 for a ring with a step of 3, where four scatter by several dB.
FINAL_LEVELS = {
    "mu 3 from the start": (-35.0, -33.9, -33.9, -35.8),
    "mu jumps to 3": (-35.0, -33.9, -30.7, -35.8),
    "mu jumps to 1": (-35.0, -33.9, -37.6, -35.8),
    "sends 1e6": (-35.0, -33.9, -45.6, None),
    "drift 0.01": (-35.0, -33.9, -26.0, None),
    "drift 0.001": (-35.0, -33.9, -29.8, None),
    "off by 0.3": (-14.6, -14.9, -32.2, None),
}
LEVELS = {(f, p): level for f, row in FINAL_LEVELS.items() for p, level in zip(METHODS, row, strict=True) if level}
QUICK = [("mu jumps to 3", "center"), ("drift 0.01", "atc")]


@pytest.mark.parametrize(("fault", "protocol"), QUICK)
def test_the_healthy_nodes_end_at_the_reference_level(fault, protocol):
    _, end = peak_and_end(play({"protocol": protocol} | METHODS[protocol], trials=100, **FAULTS[fault]))
    assert end < LEVELS[fault, protocol] + 1


@pytest.mark.parametrize(("fault", "protocol"), [case for case in LEVELS if case not in QUICK])
@pytest.mark.long
def test_the_other_reference_levels(fault, protocol):
    test_the_healthy_nodes_end_at_the_reference_level(fault, protocol)


def test_unguarded_a_lie_takes_the_network_along():
    assert peak_and_end(play({"guard": False}, **lie(drift=0.01)))[1] == pytest.approx(25.6, abs=0.3)


@pytest.mark.parametrize(
    ("method", "signal"),
    [
        ({"protocol": "cta"}, {}),
        ({"protocol": "dlms-bridge"}, {}),
        ({"filter": "cg"}, {}),
        ({"filter": "moment-rls", "protocol": "cta"}, {}),
        ({"schedule": "async"}, {"complex": True}),
    ],
    ids=str,
)
def test_other_pairings_lose_no_more_than_the_liar(method, signal):
    def level(fault):
        method_run = play(method | {"mu": 0.04}, [fault], signal=signal, rounds=700, steady_from=400, trials=20)
        return method_run.sums.levels(HEALTHY, 1)[2]

    links = [[BAD, 2], [BAD, 4]]
    unheard = level({"kind": "loss", "rate": 1, "links": links, "one_way": True, "round": 200})
    assert level({"kind": "lie", "node": BAD, "value": 1e6, "round": 200}) == pytest.approx(unheard, abs=0.5)


@pytest.mark.parametrize("value", [30, 1e3, 1e30])
def test_a_lie_from_before_the_first_row_is_shaken_off(value):
    assert peak_and_end(play({"mu": 0.03}, rounds=1100, **lie(value=value, round=0)))[0] < -24


@pytest.mark.parametrize("has_saved", [True, False])
def test_a_node_that_restarts_beside_a_liar_is_not_lost(has_saved):
    kill = {"kind": "kill", "node": 4, "round": 300 if has_saved else 0, "restart_after_s": 1}
    faults = [kill, *lie(value=1e9, round=100)["fault"]]
    assert peak_and_end(play({"mu": 0.03}, faults, trials=1, rounds=1050))[0] < -22


QUIET = [
    *product([protocol for protocol in COOPERATING if protocol != "kalman"], ["lms", "nlms", "rls"]),
    *(("atc", name) for name in FILTERS if name not in ("lms", "nlms", "rls")),
    ("center", "sign-error"),
    ("kalman", "kalman"),
]


@pytest.mark.parametrize(("protocol", "name"), cases(QUIET, lambda p, name: p == "atc" or name not in ("nlms", "rls")))
def test_a_healthy_network_keeps_its_numbers(protocol, name):
    signal = {"taps": 3, "noise_var": [1e-3, 0.3, 0.02, 1.0], "input_var": [1, 0.2, 2, 1], "flip_at": 150}
    methods = [{"name": str(on), "protocol": protocol, "filter": name, "guard": on} for on in (True, False)]
    experiment = lmsnet.Experiment(
        run={"rounds": 250, "seed": 15}, signal=signal, method=methods, fault=[{"kind": "loss", "rate": 0.2}]
    )
    result = lmsnet.simulate(experiment, trials=200, workers=1)
    assert result["True"].msd == pytest.approx(result["False"].msd, rel=1e-10)


def test_steps_of_a_fixed_length_are_barred_only_if_that_is_large():
    def barred(bad_mu):
        method = {"filter": "sign-error", "guard": True, "mu": [bad_mu if k == BAD else 0.005 for k in range(8)]}
        nodes = lmsnet.simulate(s8(method, rounds=1500), trials=3)["atc"].summary["nodes"]
        return {(k, sender) for k, node in nodes.items() for sender in node.get("barred") or {}}

    assert barred(0.005) == set()
    assert {("2", "3"), ("4", "3")} <= barred(1.0)


def test_a_node_says_whom_it_bars_and_why_and_when_it_lets_them_back():
    plan = plan_of(s8({"guard": True}, rounds=500, **lie(value=1e6, round=200, until=210)))
    told = []
    VirtualNetwork(NetworkBuilder(plan), lambda member, poll: told.extend((member.id, e) for e in poll.events)).run()
    barred = {(k, e.peer, e.round, e.why) for k, e in told if isinstance(e, Barred)}
    assert barred == {(k, BAD, 200, "what it sends is out of all proportion") for k in (2, 4)}
    back = {k: e.round for k, e in told if isinstance(e, LetBack)}
    assert back.keys() == {2, 4}
    assert all(250 < round_ < 450 for round_ in back.values())


def test_the_result_names_the_liar():
    experiment = s8({"name": "on", "guard": True}, {"name": "off"}, rounds=300, **lie(value=1e9, round=200))
    result = lmsnet.simulate(experiment.set("score_nodes", HEALTHY), trials=3)
    assert [node.get("barred") for node in result["on"].summary["nodes"].values()][1:4] == [None, {"3": 100}, None]
    assert result["on"].msd == pytest.approx(np.mean([result["on"].curve("msd", k) for k in HEALTHY], axis=0))
    said = " ".join(findings(result))
    assert "200 from node 3" in said
    assert "off diverged after node 3 began to lie" in said


def test_false_sums_do_not_spoil_the_shared_model_of_a_recording():
    dice = np.random.default_rng(15)
    u = dice.standard_normal((4, 600, 3))
    data = u, u.sum(axis=-1) + 0.1 * dice.standard_normal((4, 600))
    methods = [{"name": str(on), "guard": on, "blend": False} for on in (True, False)]
    experiment = lmsnet.Experiment(run={"score_nodes": [0, 1, 2]}, method=methods, **lie(value=1e4, round=200))
    result = lmsnet.simulate(experiment, data=data)
    assert result["True"].summary["steady_mse_db"] < -19 < -10 < result["False"].summary["steady_mse_db"]


def test_a_model_cannot_be_spoilt_in_small_steps():
    dice, vetting = np.random.default_rng(15), CheckpointValidator(1, is_real_sensor=False)
    for u in dice.standard_normal((40, 1, 2)):
        vetting.add(Samples(u, u.sum(axis=-1) + 0.1 * dice.standard_normal(1)))
    passed = [gap for gap in 0.01 * 1.5 ** np.arange(20) if not vetting.is_degraded(np.array([1 + gap, 1]))]
    assert 0.1 < max(passed) < 0.4  # where the error is three times the noise
