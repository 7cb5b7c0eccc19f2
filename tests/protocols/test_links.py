"""Both ends of a link agree on when it is up, and its traffic is counted as it travels."""

import random
from pathlib import Path

import numpy as np
import pytest

import lmsnet
from lmsnet.engines.events import VirtualNetwork
from lmsnet_coordinator.build import NetworkBuilder
from support import plan_of


class Witness(lmsnet.Protocol):
    """Notes for each round and link whether it was up."""

    seen = None

    def round(self, node):
        heard = yield lmsnet.Share(node.adapt(node.w))
        up = np.broadcast_to(heard.up, node.neighbours.shape)
        for neighbour, is_up in zip(node.neighbours.flat, up.flat, strict=True):
            Witness.seen.setdefault((node.id.item(), int(neighbour)), {})[node.round] = bool(is_up)
        return heard.mix()


def witnessed(seed, *faults):
    """Run a ring of four with random starts and latencies. Return {(node, neighbour): {round: the link was up}}."""
    dice = random.Random(seed)
    experiment = lmsnet.Experiment(
        run={"rounds": 300, "rate_hz": 100}, network={"nodes": 4}, method=[{"protocol": Witness}], fault=faults
    )
    plan = plan_of(experiment)
    Witness.seen = {}
    network = VirtualNetwork(NetworkBuilder(plan), lambda member, poll: None, latency=lambda: dice.expovariate(200))
    network.run(until=100, starts={node: dice.random() for node in plan.members})
    return Witness.seen


@pytest.mark.parametrize("seed", range(5))
def test_without_faults_every_link_is_up_from_the_first_round(seed):
    seen = witnessed(seed)
    assert len(seen) == 8  # both ends of four links
    for by_round in seen.values():
        assert by_round == dict.fromkeys(range(300), True)


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "kill", "node": 2, "round": 50, "restart_after_s": 0.3},
        {"kind": "pause", "node": 2, "round": 50, "for_s": 1.5},
        {"kind": "cut", "links": [[1, 2]], "round": 50, "until": 120, "one_way": True},
    ],
    ids=lambda fault: fault["kind"],
)
def test_a_link_returns_in_the_same_round_at_both_ends(fault):
    def returns(by_round):
        """Return the rounds in which a link is up, after one in which it was not."""
        return [round_ for round_, is_up in by_round.items() if round_ and is_up and not by_round.get(round_ - 1)]

    for seed in range(12):
        seen = witnessed(seed, fault)
        assert returns(seen[1, 2]), seed
        for (node, neighbour), by_round in seen.items():
            assert returns(by_round) == returns(seen[neighbour, node]), (seed, node, neighbour)


DECLARED = """
import lmsnet

class Declared(lmsnet.Protocol):
    def round(self, node):
        heard = yield lmsnet.Share(node.adapt(node.w), bits=8)
        return heard.mix()
"""


@pytest.mark.parametrize("engine", [lmsnet.simulate, lmsnet.run])
def test_declared_bits_do_not_change_the_bytes(engine):
    Path("mine.py").write_text(DECLARED)
    methods = [{"protocol": "mine:Declared"}]
    experiment = lmsnet.Experiment(run={"rounds": 50}, network={"nodes": 3}, signal={"taps": 16}, method=methods)
    summary = engine(experiment, report=False)["Declared"].summary
    messages = 50 * 3 * 2  # rounds, nodes and neighbours
    assert summary["messages"] == messages
    assert summary["bytes"] == messages * (20 + 16 * 8)  # a header, and 16 doubles
    assert summary["bits"] == messages * 8


# Each of four nodes gives half of its weight to the node before it.
DIRECTED_RING = (np.eye(4) + np.roll(np.eye(4), 1, axis=0)) / 2


@pytest.mark.parametrize("schedule", ["lockstep", "async"])
@pytest.mark.parametrize("protocol", ["atc", "cta", "clipped"])
def test_a_directed_ring_is_charged_for_its_arcs_alone(protocol, schedule):
    experiment = lmsnet.Experiment(run={"rounds": 100}, method=[{"protocol": protocol, "schedule": schedule}])
    for trials in (1, 3):
        summary = lmsnet.simulate(experiment, graph=DIRECTED_RING, trials=trials)[protocol].summary
        assert (summary["status"], summary["messages"]) == ("ok", 400)


def test_a_directed_ring_follows_the_matrix_recursion():
    rng = np.random.default_rng(3)
    u = rng.standard_normal((4, 60, 2))
    d = rng.standard_normal((4, 60))
    w = np.zeros((4, 2))
    for t in range(60):
        errors = d[:, t] - (u[:, t] * w).sum(axis=1)
        psi = w + 0.05 * errors[:, None] * u[:, t]
        w = DIRECTED_RING @ psi
    experiment = lmsnet.Experiment(method=[{"filter": "lms", "mu": 0.05}])
    for engine in (lmsnet.simulate, lmsnet.run):
        result = engine(experiment, graph=DIRECTED_RING, data=(u, d), report=False)
        assert result["atc"].weights == pytest.approx(w, abs=1e-12)
