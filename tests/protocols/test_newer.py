"""The protocols and filters beyond plain diffusion: their reference figures, and what they really send."""

from math import ceil

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmsnet
from lmsnet_node.protocols.quantised import Quantised
from lmsnet_node.round.payload import Payload
from lmsnet_node.runtime.wire import Rejected, Wire
from newer_methods import CASES, TABLE, halves, level, under_a_lie
from support import db, figures, s8

S8_LINKS = 22  # each of its 11 edges, in both directions


@pytest.mark.parametrize(
    ("row", "case"),
    [
        ("ring, exact", "30% loss"),
        ("split, tracking", "outages"),
        ("quantised 2", "80% loss"),
        ("walk, kalman", "perfect"),
    ],
)
def test_reference_levels(row, case):
    experiment, *expected = TABLE[row]
    assert level(experiment, case, trials=12) == pytest.approx(expected[CASES.index(case)], abs=0.7)


def test_clipping_holds_a_liar_off():
    assert under_a_lie("clipped", trials=12, value=1000) == pytest.approx(-29.2, abs=0.7)


@pytest.mark.parametrize(
    ("method", "bits"),
    [
        ({}, 64 * 10 * 100),
        ({"protocol": "exact-diffusion"}, 128 * 10 * 100),
        ({"protocol": "gradient-tracking"}, 192 * 10 * 100),
        ({"protocol": "kalman"}, 64 * 10 * 13 // 2 * 100),
        ({"protocol": "partial-diffusion", "sent_taps": 3}, 64 * 10 * 25),  # in blocks of 3, 3, 3 and 1
        ({"protocol": "quantised", "bits": 3}, 2 * 640 + 98 * (30 + 32) + 100 * 16),  # a ref takes a round trip
    ],
)
def test_bits_on_one_link_in_a_hundred_rounds(method, bits):
    (result,) = lmsnet.simulate(s8(method, signal={"taps": 10}, rounds=100), trials=2).values()
    assert result.summary["bits"] == pytest.approx(S8_LINKS * bits) == result.bits[-1]


def test_a_censored_message_is_neither_sent_nor_missed():
    summary = lmsnet.simulate(s8({"protocol": "censored"}, rounds=2000), trials=4)["censored"].summary
    assert summary["messages"] / (S8_LINKS * 2000) == pytest.approx(0.29, abs=0.05)
    assert summary["bits"] == pytest.approx(256 * summary["messages"], abs=256)
    assert {node["missed"] for node in summary["nodes"].values()} == {0}


@given(st.integers(2, 16), st.integers(1, 40), st.integers(0, 31), st.randoms(use_true_random=False))
def test_quantised_messages_are_as_small_as_they_are_counted(bits, taps, ref_age, dice):
    """A message that has no reference, which an age of 0 says, carries its taps in full."""
    largest_level = 2 ** (bits - 1) - 1
    levels = [dice.randint(-largest_level, largest_level) for _ in range(taps)]
    scale = 0.375 if ref_age else 1.0
    numbers = np.array([ref_age, 7, bits, scale, *levels])
    header_bits = 16
    body_bits = 32 + bits * taps if ref_age else 64 * taps
    assert len(Quantised().pack(numbers)) == ceil((header_bits + body_bits) / 8)
    wire = Wire(float, packer=Quantised())
    assert wire.decode(wire.encode(Payload(1, 1, 0, None, numbers))).per_link.tolist() == numbers.tolist()


@given(st.binary(max_size=40))
def test_any_bytes_unpack_to_finite_numbers_or_are_rejected(data):
    class Forger(Quantised):
        """Sends the given bytes in place of its numbers."""

        def pack(self, numbers):
            return data

    frame = Wire(float, packer=Forger()).encode(Payload(1, 1, 0, None, np.ones(1)))
    try:
        assert np.isfinite(Wire(float, packer=Quantised()).decode(frame).per_link).all()
    except Rejected as reason:
        assert str(reason) in ("misshapen", "non-finite")


@pytest.mark.parametrize(
    "protocol", ["exact-diffusion", "gradient-tracking", "quantised", "partial-diffusion", "kalman"]
)
def test_the_guard_bars_a_huge_lie_in_any_form(protocol):
    lie = {"kind": "lie", "node": 3, "value": 1e12, "round": 200}
    experiment = s8({"protocol": protocol, "mu": 0.03, "guard": True}, fault=[lie], rounds=500, score_nodes=[2, 4])
    result = lmsnet.simulate(experiment, trials=3)[protocol]
    assert db(result.msd[200:].max()) < -15
    assert list(result.summary["nodes"]["2"]["barred"]) == ["3"]


def test_exact_diffusion_ranks_above_atc_only_against_the_networks_optimum():
    signal = halves(1.5, 0.5, 12) | {"input_var": [2] * 6 + [1] * 6}
    methods = [{"protocol": "atc"}, {"protocol": "exact-diffusion"}]
    experiment = lmsnet.Experiment(run={"rounds": 1500}, network={"nodes": 12}, signal=signal, method=methods)
    swept = lmsnet.simulate(experiment, trials=4, sweep={"score_against": ["own", "network"]})
    own_atc, own_exact, atc, exact = figures(swept).values()
    assert own_atc < own_exact
    assert exact < atc - 4
    last = list(swept.values())[-1]
    assert last.weights == pytest.approx(np.full((12, 4), (2 * 0.75 + 0.25) / 3), abs=0.03)
    assert last.summary["steady_msd_db"] < -25


@pytest.mark.parametrize("graph", [nx.complete_graph(8), nx.cycle_graph(8)], ids=["complete", "ring"])
def test_adaptive_distance_tells_two_clusters_apart(graph):
    methods = [{"protocol": "alone", "mu": 0.03}, {"weights": "adaptive-distance", "mu": 0.03}]
    signal = {"truth": [[1.0, 1]] * 4 + [[-1.0, 0.5]] * 4}
    result = lmsnet.simulate(
        lmsnet.Experiment(run={"rounds": 600, "history": 599}, signal=signal, method=methods), graph=graph, trials=30
    )
    alone, together = figures(result).values()
    assert together < alone - 4
    assert result["atc"].history.combination[-1, :4, 4:].max() < 1e-3


def test_a_multitask_node_rejoins_with_its_own_cluster():
    kill = {"kind": "kill", "node": 4, "round": 500, "restart_after_s": 0.3}
    experiment = s8({"protocol": "multitask", "mu": 0.03}, signal=halves(1, -1), fault=[kill], rounds=700)
    msd = lmsnet.simulate(experiment, trials=3)["multitask"].curve("msd", 4)
    assert db(np.nanmax(msd[500:])) < -15
