import numpy as np
import pytest

import lmsnet
from lmsnet.results.findings import findings
from oracles import local
from scenarios import (
    COLOURED,
    S8_BY_CONDITION,
    S8_LEVELS,
    T2_LEVELS,
    WEIGHTED,
    conditioned,
    g100,
    last_node_if_ring,
    t2,
)
from support import W16, db, figures, s8


@pytest.mark.parametrize(("rate", "expected"), [(0.3, -34.43), (0.8, -32.51)])
def test_atc_under_loss(rate, expected):
    assert figures(lmsnet.predict(s8({}, fault=[{"kind": "loss", "rate": rate}]))) == pytest.approx(
        {"atc": expected}, abs=0.01
    )


def test_loss_on_some_links_with_noise_drift_and_coloured_input_is_what_simulation_finds():
    faults = [
        {"kind": "loss", "rate": 0.8, "links": [[0, 1], [2, 1]], "one_way": True},
        {"kind": "loss", "rate": 0.3},
        {"kind": "noise", "var": 1e-3},
    ]
    experiment = lmsnet.Experiment(
        run={"rounds": 400},
        signal={"noise_var": [1, 0.01, 0.3], "tap_var": [1, 0.4], "taps": 2, "drift_var": 1e-4},
        method=[{"protocol": protocol, "mu": 0.1, "weights": "hastings"} for protocol in ("atc", "cta")],
        fault=faults,
    )
    simulated = lmsnet.simulate(experiment, trials=1000, workers=1)
    for name, method in lmsnet.predict(experiment).items():
        for key in ("steady_msd_db", "steady_emse_db"):
            ours, theirs = ([node[key] for node in m.summary["nodes"].values()] for m in (method, simulated[name]))
            assert ours == pytest.approx(theirs, abs=0.1)


def test_the_stable_step_holds_through_a_spell_of_total_loss():
    stability = lmsnet.predict(s8({}, fault=[{"kind": "loss", "rate": 1, "until": 50}]))["atc"].summary["stability"]
    assert stability["mu_mean_square"] == pytest.approx(2 / (4 + 2), rel=0.01)  # that of LMS on its own


def test_s8_steady_states():
    result = lmsnet.predict(s8(*(method | {"name": name} for name, (method, _, _) in S8_LEVELS.items())))
    expected = {name: theory for name, (_, theory, _) in S8_LEVELS.items()}
    assert {name: last_node_if_ring(method) for name, method in result.items()} == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("condition", S8_BY_CONDITION)
def test_s8_with_drift_and_link_noise(condition):
    result = lmsnet.predict(conditioned(*condition))
    assert list(figures(result).values()) == pytest.approx([level for level, _ in S8_BY_CONDITION[condition]], abs=0.02)
    if condition == (0, 0):
        assert [db(method.msd[199]) for method in result.values()] == pytest.approx(
            [-17.33, -17.32, -17.11, -16.95], abs=0.02
        )


@pytest.mark.parametrize("second_var", T2_LEVELS)
def test_two_nodes_and_their_closed_form(second_var):
    *together, alone = lmsnet.predict(t2(second_var)).values()
    found = [*map(last_node_if_ring, together), *(node["steady_msd_db"] for node in alone.summary["nodes"].values())]
    assert found == pytest.approx([level for level, _ in T2_LEVELS[second_var]], abs=0.02)
    for method in together[:2]:
        closed = method.summary["two_nodes"]
        assert closed["optimal_own_weights"][0] == pytest.approx({0.3: 0.3750, 3.0: 0.8571}[second_var], abs=1e-4)
        assert 0.05 < method.summary["steady_emse_db"] - closed["optimal_emse_db"] < 0.1


def test_a_hundred_nodes_and_coloured_input():
    result = lmsnet.predict(g100({"weights": "hastings"}, {"protocol": "center"}, {"protocol": "center"} | WEIGHTED))
    assert list(figures(result).values()) == pytest.approx([-37.69, -40.05, -46.49], abs=0.02)
    assert list(figures(lmsnet.predict(COLOURED)).values()) == pytest.approx([-34.78, -33.47], abs=0.02)


def test_stability_bounds():
    free, bridged, alone = (
        m.summary["stability"]
        for m in lmsnet.predict(s8(*({"protocol": p, "penalty": 1} for p in ("dlms", "dlms-bridge", "alone")))).values()
    )
    assert (free["penalty"], bridged["penalty"]) == pytest.approx((23.54, 48.82), abs=0.01)
    assert (bridged["mu_mean"], bridged["mu_mean_square"]) == pytest.approx((0.394, 0.325), abs=0.001)
    assert (alone["mu_mean"], alone["mu_mean_square"]) == pytest.approx((2, 2 / 6), rel=0.001)
    unstable = lmsnet.predict(s8({"protocol": "alone", "mu": 0.34}, signal={"noise_var": 0}))["alone"].summary
    assert (unstable["status"], unstable["steady_msd_db"]) == ("diverged", None)


def test_best_steps():
    best = [
        m.summary["best_step"]
        for m in lmsnet.predict(conditioned(1e-5, 0).only(["atc", "dlms", "dlms-bridge"]), best_step=True).values()
    ]
    assert [entry["mu"] for entry in best] == pytest.approx([0.0228, 0.0141, 0.0121], abs=0.00011)
    assert best[1]["steady_emse_db"] == pytest.approx(-25.52, abs=0.02)
    assert lmsnet.predict(s8({}), best_step=True)["atc"].summary["best_step"]["mu"] is None


@pytest.mark.parametrize(("updated", "levels"), [(8, [-39.3, -30.4, -10.9]), (4, [-39.2, -30.4, -10.9])])
def test_mmax_tracking(updated, levels):
    method = {"protocol": "alone", "filter": "cg", "partial": "mmax", "updated_taps": updated}
    experiment = lmsnet.Experiment(network={"nodes": 1}, signal={"truth": W16, "noise_var": 1e-4}, method=[method])
    result = lmsnet.predict(experiment, sweep=("drift_var", [1e-8, 1e-6, 1e-4]))
    assert list(figures(result, "steady_mse_db").values()) == pytest.approx(levels, abs=0.1)


@pytest.mark.parametrize(("link_var", "levels"), [(0, [-33.7, -40.0, -38.8]), (1e-4, [-19.7, -31.5, -37.9])])
def test_convex_ring(link_var, levels):
    methods = [{"protocol": "convex", "mu": 0.02, "mix": mix} for mix in (0, 0.5, 0.9)]
    result = lmsnet.predict(
        lmsnet.Experiment(network={"nodes": 10}, method=methods, fault=[{"kind": "noise", "var": link_var}])
    )
    assert list(figures(result).values()) == pytest.approx(levels, abs=0.1)
    assert result["convex-2"].summary["steady_emse_db"] == pytest.approx(
        db(local.ring_theory(10, 4, 0.02, 0.5, 1, 0.01, link_var)[1])
    )


@pytest.mark.parametrize(
    ("network", "signal", "faults"),
    [
        (
            {"topology": "random"},
            {"drift_var": 2e-6},
            [{"kind": "noise", "var": 1e-4, "links": [[0, 1]], "one_way": True}],
        ),
        ({"topology": "star"}, {"complex": True, "tap_var": [0.7, 1, 2]}, []),
        ({"topology": "line"}, {}, [{"kind": "kill", "node": 4, "round": 100}]),
    ],
)
def test_theory_and_simulation_agree_on_other_networks(network, signal, faults):
    rng = np.random.default_rng(6)
    experiment = lmsnet.Experiment(
        run={"rounds": 1000, "trials": 200},
        network=network | {"nodes": 6},
        signal={"taps": 3, "noise_var": 10 ** rng.uniform(-2.5, -0.5, 6), "input_var": rng.uniform(0.6, 1.5, 6)}
        | signal,
        method=[
            {"protocol": p, "mu": 0.03} for p in ("alone", "atc", "cta", "incremental", "dlms", "dlms-bridge", "center")
        ],
        fault=faults,
    )
    theory = lmsnet.predict(experiment)
    simulated = lmsnet.simulate(experiment)
    covered = [name for name in theory if theory[name].summary["status"] == "ok"]
    assert len(covered) >= 6
    for key in ("steady_msd_db", "steady_emse_db", "steady_mse_db"):
        assert {n: figures(simulated, key)[n] for n in covered} == pytest.approx(
            {n: figures(theory, key)[n] for n in covered}, abs=0.3
        )


@pytest.mark.parametrize(
    ("experiment", "reason"),
    [
        (s8({"weights": "adaptive"}), "change with the data"),
        (s8({"filter": "nlms"}), "nlms"),
        (s8({"filter": "rls"}), "going alone"),
        (s8({"protocol": "convex", "mix": 0.5}), "equal nodes"),
        (s8({"schedule": "async"}, fault=[{"kind": "loss", "rate": 0.1}]), "loss fault under async"),
        (s8({"protocol": "dlms"}, fault=[{"kind": "loss", "rate": 0}, {"kind": "loss", "rate": 0.3}]), "loss"),
        (s8({}, fault=[{"kind": "lie", "node": 1, "value": 0}]), "lie"),
        ("weather", "recorded"),
    ],
)
def test_where_no_theory_applies_it_says_so_and_gives_no_number(experiment, reason):
    summary = list(lmsnet.predict(experiment).values())[-1].summary
    assert summary["status"] == "no theory"
    assert reason in summary["note"]
    assert summary["steady_msd_db"] is summary["mse_db"] is summary["nodes"]["0"]["steady_msd_db"] is None


@pytest.mark.parametrize(("rounds", "is_warned"), [(400, True), (1200, False)])
def test_steady_figures_of_a_curve_that_still_falls_come_with_a_note(rounds, is_warned):
    # The error shrinks by (1 - mu)^2 a round, so it takes some 400 rounds to fall the 35 dB to the floor.
    said = findings(lmsnet.predict(s8({}, rounds=rounds)))
    assert any("atc: still converging" in line for line in said) == is_warned


def test_a_hundred_nodes_alone_are_stable_up_to_the_textbook_step():
    alone = lmsnet.Experiment(network={"nodes": 100}, signal={"taps": 10}, method=[{"protocol": "alone"}])
    bounds = lmsnet.predict(alone)["alone"].summary["stability"]
    assert bounds == pytest.approx({"mu_mean": 2, "mu_mean_square": 2 / (10 + 2)}, rel=2e-3)


@pytest.mark.parametrize("power", [1e-58, 1e58])
def test_the_unit_of_the_signal_makes_no_difference(power):
    def predicted(power):
        signal = {"input_var": power, "noise_var": 0.1 * power, "drift_var": 1e-6}
        methods = [{"protocol": protocol, "mu": 0.02 / power} for protocol in ("atc", "incremental", "dlms")]
        summaries = (m.summary for m in lmsnet.predict(s8(*methods, signal=signal), best_step=True).values())
        return [
            (s["steady_msd_db"], s["stability"]["mu_mean"] * power, s["best_step"]["mu"] * power) for s in summaries
        ]

    assert np.array(predicted(power)) == pytest.approx(np.array(predicted(1)), rel=0.01)
