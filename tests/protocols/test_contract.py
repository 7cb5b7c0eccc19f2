"""What every protocol must do, in virtual time."""

from collections import defaultdict
from itertools import product

import numpy as np
import pytest

import lmsnet
from lmsnet.engines.events import VirtualNetwork
from lmsnet_coordinator.build import NetworkBuilder
from lmsnet_node.filters import FILTERS
from lmsnet_node.protocols import PROTOCOLS as CLASSES
from lmsnet_node.protocols.base import Reach
from lmsnet_node.settings import Method
from schedules import CASES, check_schedule
from support import CLASSIC, COOPERATING, PROTOCOLS, cases, db, plan_of, s8

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
every_cooperating = pytest.mark.parametrize("protocol", COOPERATING)
TELLING = (*CLASSIC, "exact-diffusion", "censored")  # the other variants take the slower tests only with --long
EVEN = {"noise_var": 0.01}


def experiment_of(protocol, *faults, signal=EVEN, method=None, **run):
    forgets = {"assumed_drift_var": 1e-7}  # so the Kalman filter forgets, as every other filter does
    method = {"protocol": protocol} | forgets | (method or {})
    return s8(method, signal=signal, fault=faults, **({"rounds": 1500} | run))


def simulate(protocol, *faults, trials=1, **settings):
    return lmsnet.simulate(experiment_of(protocol, *faults, **settings), trials=trials)[protocol]


def rounds_by_member(experiment, **how_to_run):
    """Run the experiment in virtual time. Return the network, and the rounds that each member has completed."""
    rounds = defaultdict(list)
    assembly = NetworkBuilder(plan_of(experiment))
    network = VirtualNetwork(assembly, lambda member, poll: rounds[member.id].extend(poll.rounds))
    network.run(**how_to_run)
    assert {process.state for process in network.processes.values()} == {"finished"}
    return network, rounds


def of_nodes(result, key):
    return [node[key] for node in result.summary["nodes"].values()]


def is_a_telling_pair(protocol, name):
    return protocol in ("atc", "incremental", "center") or name in ("lms", "rls", "moment-rls", "kalman")


@pytest.mark.parametrize(("protocol", "name"), cases(product(PROTOCOLS, FILTERS), is_a_telling_pair))
def test_every_filter_works_or_is_refused_with_the_reason(protocol, name):
    step = 0.02 if name == "sign-error" else 0.05  # that filter's step does not shrink with the error
    method = {"filter": name}
    if Method(filter=name).effective_mu < step:
        method["mu"] = step
    if CLASSES[protocol].own_filter not in (None, name):
        with pytest.raises(lmsnet.BadInput, match="is its own filter"):
            simulate(protocol, method=method)
    elif FILTERS[name].shares_moments and not CLASSES[protocol].carries_moments:
        with pytest.raises(lmsnet.BadInput, match="shares moments"):
            simulate(protocol, method=method)
    else:
        result = simulate(protocol, method=method, rounds=300, signal=EVEN | {"complex": True})
        assert db(result.msd[150:].mean()) < -18
        assert of_nodes(result, "missed") == [0] * 8


@every_protocol
def test_the_seed_alone_fixes_the_result(protocol):
    first, again, other = (
        simulate(protocol, {"kind": "loss", "rate": 0.2}, rounds=50, seed=seed) for seed in (1, 1, 2)
    )
    assert (first.weights == again.weights).all()
    assert (first.weights != other.weights).all()


@pytest.mark.parametrize(
    ("protocol", "per_round"),
    {
        "alone": 0,
        "atc": 22,
        "cta": 22,
        "incremental": 8,
        "convex": 8,
        "dlms": 22,
        "dlms-bridge": 20,
        "center": 16,
    }.items(),
)
def test_messages_are_counted(protocol, per_round):
    summary = simulate(protocol, rounds=40).summary
    assert summary["messages"] == 40 * per_round
    assert summary["bytes"] >= 32 * summary["messages"]


@every_cooperating
def test_a_kill_hardly_stalls_the_others_and_costs_them_only_that_node(protocol):
    result = simulate(protocol, {"kind": "kill", "node": 0, "round": 300}, trials=10)
    assert of_nodes(result, "status") == ["killed"] + ["finished"] * 7
    assert of_nodes(result, "rounds")[1:] == [1500] * 7
    assert result.summary["longest_stall_s"] <= 0.3
    assert result.summary["steady_msd_db"] < simulate(protocol, trials=10).summary["steady_msd_db"] + 1.5


@pytest.mark.parametrize("protocol", cases(COOPERATING, lambda p: p in TELLING))
def test_a_restart_does_not_drag_the_neighbours(protocol):
    kill = {"kind": "kill", "node": 0, "round": 900, "restart_after_s": 0.5}
    struck = simulate(protocol, kill, trials=50)
    healthy = simulate(protocol, trials=50)
    assert of_nodes(struck, "boots")[0] == 2
    assert abs(struck.summary["steady_msd_db"] - healthy.summary["steady_msd_db"]) < 1.5
    near = db(np.mean([struck.curve("msd", node) for node in (1, 2, 4, 7)], axis=0))
    assert near[995:1200].max() < near[700:900].mean() + 3


@pytest.mark.parametrize(
    ("protocol", "for_s"),
    cases(product(COOPERATING, [0.5, 2, 60]), lambda p, s: p in CLASSIC or (p in TELLING and s == 2)),
)
def test_a_freeze_stalls_the_others_once(protocol, for_s):
    rate_hz = 20 if for_s == 60 else 200
    pause = {"kind": "pause", "node": 3, "round": 200, "for_s": for_s}
    _, rounds = rounds_by_member(experiment_of(protocol, pause, rate_hz=rate_hz, rounds=1600, timeout_s=1))

    # The others wait for the thaw or the time-out, whichever comes first. They do not wait again when it returns.
    for node in (0, 1, 2, 4, 5, 6, 7):
        stalls_s = [done.wait_s for done in rounds[node] if done.wait_s > 0.1]
        assert stalls_s == [pytest.approx(min(for_s, 1), abs=0.3)], node

    # A ring closes over a node that has timed out, and the coordinator goes on without it. Only a neighbour misses it.
    who_missed = {node for node in range(8) if any(done.missed for done in rounds[node])}
    if for_s < 1 or CLASSES[protocol].reach is not Reach.GRAPH:
        assert who_missed == set()
    else:
        assert {4} <= who_missed <= {2, 3, 4}

    last_rounds = [done for node in range(8) for done in rounds[node] if done.round >= 1400]
    excess_errors = np.array([done.errors - done.samples.noise for done in last_rounds])
    assert db(np.mean(excess_errors**2)) < -35


@pytest.mark.parametrize(
    ("protocol", "one_way"),
    cases(product(COOPERATING, [False, True]), lambda p, one: p in CLASSIC or (p in TELLING and one)),
)
def test_a_partition_heals(protocol, one_way):
    halves = [[a, b] for a in range(4) for b in range(4, 8)]
    if protocol == "center":
        halves = [[k, "coordinator"] for k in range(4)]
    elif protocol not in ("incremental", "convex"):
        halves = [[3, 4], [0, 7], [0, 4], [1, 5]]
    cut = {"kind": "cut", "links": halves, "round": 200, "until": 900, "one_way": one_way}
    is_chaotic = protocol in ("quantised", "censored")  # their roundings and thresholds never fall alike again
    size = {"rounds": 2400, "steady_from": 1900, "trials": 8 if is_chaotic else 1}
    struck = simulate(protocol, cut, **size)
    healthy = simulate(protocol, **size)
    assert of_nodes(struck, "status") == ["finished"] * 8
    assert struck.summary["longest_stall_s"] <= 1.5
    if is_chaotic:
        assert struck.summary["steady_msd_db"] == pytest.approx(healthy.summary["steady_msd_db"], abs=0.3)
    else:
        assert struck.weights == pytest.approx(healthy.weights, abs=1e-4)  # the same samples, so the past fades


@every_protocol
def test_nodes_that_are_all_killed_resume_from_their_saved_models(protocol):
    kills = [{"kind": "kill", "node": k, "round": 700, "restart_after_s": 0.2 + k / 10} for k in range(8)]
    result = simulate(protocol, *kills)
    assert of_nodes(result, "status") == ["finished"] * 8
    assert db(np.nanmax(result.msd[600:])) < -25


@pytest.mark.parametrize("protocol", ["incremental", "convex"])
def test_the_ring_closes_over_any_number_of_dead_members(protocol):
    result = simulate(protocol, *({"kind": "kill", "node": k, "round": 100} for k in range(1, 7)))
    assert of_nodes(result, "rounds") == [1500, *[100] * 6, 1500]
    assert result.summary["messages"] == pytest.approx(8 * 100 + 2 * 1400, abs=8)  # one token


def test_sensors_learn_alone_until_the_coordinator_returns():
    kill = {"kind": "kill", "node": "coordinator", "round": 600, "restart_after_s": 4}
    result = simulate("center", kill, trials=20, rounds=2400, method={"mu": 0.03})
    before, during, after = (db(result.msd[start : start + 200].mean()) for start in (400, 1150, 2200))
    assert (during - before, after - before) == pytest.approx((9, 0), abs=1.5)  # 10 log10 8
    assert result.summary["coordinator"]["boots"] == 2


@pytest.mark.parametrize("protocol", ["atc", "dlms"])
def test_moving_nodes_co_operate_with_whoever_is_in_range(protocol):
    experiment = lmsnet.Experiment(
        run={"rounds": 1500}, network={"topology": "mobile"}, method=[{"protocol": "alone"}, {"protocol": protocol}]
    )
    result = lmsnet.simulate(experiment, trials=10)
    assert result[protocol].summary["steady_msd_db"] < result["alone"].summary["steady_msd_db"] - 4
    assert 0 < result[protocol].summary["messages"] < 0.8 * 56 * 1500
    assert of_nodes(result[protocol], "missed") == [0] * 8


@pytest.mark.parametrize("protocol", ["atc", "dlms"])
def test_groups_that_started_minutes_apart_merge_without_a_long_wait(protocol):
    run = {"rounds": 3000, "rate_hz": 20, "start_timeout_s": 1}
    line = lmsnet.Experiment(run=run, network={"topology": "line", "nodes": 5}, method=[{"protocol": protocol}])
    network, rounds = rounds_by_member(line, starts={0: 0, 1: 110, 2: 100, 3: 100, 4: 100})
    assert max(done.wait_s for node in range(5) for done in rounds[node]) < 0.5
    assert network.now < 160


def test_rounds_that_a_resumed_node_does_again_count_once():
    result = simulate("alone", {"kind": "kill", "node": 2, "round": 390, "restart_after_s": 0.1}, rounds=500)
    assert of_nodes(result, "rounds") == [500] * 8


def test_a_step_just_past_the_bound_is_no_result_even_in_a_short_run():
    result = simulate("alone", method={"mu": 0.45}, rounds=60, trials=20)
    assert result.summary["status"] == "diverged"


@pytest.mark.parametrize(("protocol", "schedule"), CASES)
def test_random_fault_schedules(protocol, schedule):
    for seed in range(40 if protocol in CLASSIC else 20):
        check_schedule(protocol, schedule, seed)
