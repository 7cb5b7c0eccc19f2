"""Reference figures of the protocols and filters beyond plain diffusion. scripts/method-tables checks all of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import lmsnet
from lmsnet.engines.batch import Batch
from lmsnet_coordinator.build import NetworkBuilder
from support import S8_NOISE, db, plan_of, s8

LMS = {"filter": "lms", "mu": 0.05}
# Tap 0 of node 3 after the 50 exact rounds: on perfect links, and with every seventh message lost.
EXACT = {
    "exact-diffusion": (LMS | {"protocol": "exact-diffusion"}, 0.173392753109, 0.173230462621),
    "gradient-tracking": (LMS | {"protocol": "gradient-tracking"}, 0.172118819523, 0.177308239959),
    "multitask": (
        LMS | {"protocol": "multitask", "clusters": [0] * 4 + [1] * 4, "coupling": 0.1},
        0.171245199816,
        0.173233740293,
    ),
    "quantised": (LMS | {"protocol": "quantised"}, 0.171163834900, 0.172758474788),
    "partial-diffusion": (LMS | {"protocol": "partial-diffusion"}, 0.173781050808, 0.175541080789),
    "censored": (LMS | {"protocol": "censored"}, 0.182599824536, 0.185199295548),
    "clipped": (LMS | {"protocol": "clipped"}, 0.174803828846, 0.175861810886),
    "kalman": (
        {"protocol": "kalman", "assumed_drift_var": 1e-4, "assumed_noise_var": S8_NOISE},
        0.245479055312,
        0.247101705014,
    ),
    "apa": ({"filter": "apa"}, 0.250850459902, 0.252934195277),
    "sign-error": (LMS | {"filter": "sign-error"}, 0.186678599271, 0.208962946790),
    "leaky": (LMS | {"filter": "leaky"}, 0.170051240321, 0.171943564631),
    "za": (LMS | {"filter": "zero-attracting"}, 0.158383050892, 0.160335217121),
    "rza": (LMS | {"filter": "zero-attracting", "reweight": 10}, 0.166018621884, 0.167934456229),
    "ipnlms": ({"filter": "ipnlms"}, 0.258642735056, 0.260697226644),
    "correntropy": (LMS | {"filter": "correntropy"}, 0.138924089107, 0.140789989893),
    "variable-step": ({"filter": "variable-step"}, 0.065425811547, 0.066456519957),
}


def halves(first, second, nodes=8):
    return {"truth": [[0.5 * first] * 4] * (nodes // 2) + [[0.5 * second] * 4] * (nodes // 2)}


def on_s8(method, signal=None, trials=8, **run):
    return s8(method, signal=signal, **{"rounds": 3500, "steady_from": 1500, "trials": trials} | run)


def of_filter(name, signal=None, **keys):
    return on_s8({"filter": name} | keys, signal, trials=6)


def split(protocol):
    return on_s8({"protocol": protocol}, halves(1.5, 0.5), score_against="network")


def split_ring(protocol):
    experiment = on_s8({"protocol": protocol}, halves(1.5, 0.5, 20) | {"noise_var": 0.01}, score_against="network")
    return experiment.set("topology", "ring").set("nodes", 20)


def multitask(factor, coupling):
    return on_s8({"protocol": "multitask", "coupling": coupling}, halves(1, factor))


IMPULSES, WALK = {"impulse_rate": 0.01}, {"drift_var": 1e-5}
COLOURED = {
    "taps": 16,
    "truth": [0.25, -0.25] * 8,
    "delay_line": True,
    "input_ar": 0.9,
    "noise_var": np.divide(S8_NOISE, 100),
}
SPARSE = {"taps": 32, "truth": [{3: 0.8, 20: -0.6}.get(tap, 0.0) for tap in range(32)]}
CASES = ("perfect", "30% loss", "and a kill", "80% loss", "outages")
# Steady MSD in dB, in each of the cases.
TABLE = {
    "atc": (on_s8({}), -35.1, -34.5, -34.3, -32.7, -32.3),
    "exact": (on_s8({"protocol": "exact-diffusion"}), -34.6, -33.7, -33.2, -32.3, -30.6),
    "tracking": (on_s8({"protocol": "gradient-tracking"}), -35.1, -34.3, -34.1, -32.7, -32.5),
    "split, atc": (split("atc"), -28.9, -27.7, -26.2, -21.0, -19.5),
    "split, exact": (split("exact-diffusion"), -28.9, -28.0, -26.9, -21.6, -20.6),
    "split, tracking": (split("gradient-tracking"), -29.5, -28.6, -27.4, -21.2, -21.1),
    "ring, atc": (split_ring("atc"), -19.5, -17.1, -16.1, -11.0, -12.9),
    "ring, exact": (split_ring("exact-diffusion"), -31.4, -29.7, -29.1, -11.5, -13.4),
    "ring, tracking": (split_ring("gradient-tracking"), -33.4, -30.0, -24.5, -11.0, -13.3),
    "multitask 1.5, 0": (multitask(1.5, 0), -32.2, -31.6, -31.2, -30.5, -29.8),
    "multitask 1.5, 0.1": (multitask(1.5, 0.1), -13.7, -14.4, -14.5, -18.4, -14.1),
    "multitask 1.5, 1": (multitask(1.5, 1), -12.2, -12.3, -12.3, -13.1, -12.1),
    "multitask 1.02, 0": (multitask(1.02, 0), -32.2, -31.6, -31.4, -30.5, -29.8),
    "multitask 1.02, 0.1": (multitask(1.02, 0.1), -33.5, -32.9, -32.7, -31.2, -31.3),
    "quantised 4": (on_s8({"protocol": "quantised"}), -35.1, -34.5, -34.3, -32.7, -32.3),
    "quantised 2": (on_s8({"protocol": "quantised", "bits": 2}), -34.4, -34.2, -34.1, -32.4, -31.8),
    "partial 1": (on_s8({"protocol": "partial-diffusion"}), -33.8, -32.9, -32.4, -30.2, -32.4),
    "censored 3": (on_s8({"protocol": "censored"}), -34.2, -33.6, -33.2, -30.4, -32.6),
    "censored 10": (on_s8({"protocol": "censored", "censor_above": 10}), -32.7, -31.7, -31.2, -28.8, -31.8),
    "walk, lms": (on_s8({"mu": 0.0228}, WALK), -27.6, -27.2, -27.0, -25.7, -26.2),
    "walk, kalman": (on_s8({"protocol": "kalman"}, WALK), -31.1, -30.6, -30.5, -28.7, -30.0),
    "lms": (of_filter("lms"), -35.4, -34.7, -34.3, -32.8, -31.0),
    "leaky": (of_filter("leaky"), -34.4, -33.8, -33.6, -32.1, -30.5),
    "variable-step": (of_filter("variable-step"), -41.2, -41.0, -40.6, -40.2, -37.3),
    "apa": (of_filter("apa"), -19.5, -18.2, -17.7, -14.7, -17.5),
    "impulses, lms": (of_filter("lms", IMPULSES), -25.1, -24.6, -24.1, -22.6, -21.6),
    "impulses, sign-error": (of_filter("sign-error", IMPULSES), -35.2, -34.3, -33.9, -31.6, -32.2),
    "impulses, correntropy": (of_filter("correntropy", IMPULSES), -36.1, -35.4, -35.1, -33.4, -31.7),
    # It is still converging, so its start matters. These are a plain recursion's, with the delay line at rest.
    "coloured, nlms": (of_filter("nlms", COLOURED, mu=0.2), -24.9, -25.3, -25.3, -25.8, -25.0),
    "coloured, apa": (of_filter("apa", COLOURED), -37.1, -36.3, -36.1, -34.0, -33.9),
    "sparse, lms": (of_filter("lms", SPARSE), -26.0, -25.4, -25.1, -23.3, -22.5),
    "sparse, za": (of_filter("zero-attracting", SPARSE), -28.3, -27.4, -27.0, -24.6, -24.2),
    "sparse, rza": (of_filter("zero-attracting", SPARSE, reweight=10), -28.7, -27.7, -27.3, -24.8, -24.2),
    "sparse, nlms": (of_filter("nlms", SPARSE), -23.6, -22.8, -22.5, -20.4, -20.2),
    "sparse, ipnlms": (of_filter("ipnlms", SPARSE), -23.5, -22.6, -22.2, -20.0, -20.4),
}


def reference_outages(trials, nodes):
    """(rounds, trials, receiver, sender): whether a link works. They are the table's own, as it saw few."""
    dice, works, by_round = np.random.default_rng(2), np.ones((trials, nodes, nodes), bool), []
    for _ in range(3500):
        draw = dice.random((5, trials, nodes, nodes))[4]
        by_round.append(works := np.where(works, draw >= 0.005, draw < 0.02))
    return np.array(by_round)


@dataclass
class OnOutages:
    works: np.ndarray  # (rounds, links, lanes)

    def disturbed(self, parts, round_, exchange):
        return parts

    def passes(self, round_, exchange):
        return self.works[round_, ..., None]


@dataclass
class WithOutages(NetworkBuilder):
    works: Any = None

    def channel(self, receivers, senders):
        by_link = self.works[:, :, receivers, senders].transpose(0, 2, 3, 1)
        return OnOutages(by_link.reshape(*by_link.shape[:2], -1))


@dataclass(frozen=True)
class OutageBatch(Batch):
    works: Any = None

    def _builder(self, plan):
        return WithOutages(**vars(super()._builder(plan)), works=self.works)


def level(experiment, case, trials=32):
    """Steady MSD in dB."""
    loss = [{"kind": "loss", "rate": 0.8 if case == "80% loss" else 0.3}] * (case not in ("perfect", "outages"))
    kill = [{"kind": "kill", "node": 0, "round": 2000, "restart_after_s": 1}] * (case == "and a kill")
    plan = plan_of(lmsnet.Experiment(**experiment.raw | {"fault": loss + kill}))
    nodes = plan.layout.nodes
    if case == "outages":
        works = np.tile(reference_outages(plan.run.trials, len(nodes)), (1, 4, 1, 1))
        run = OutageBatch(plan, 0, works.shape[1], works=works).run()
    else:
        run = Batch(plan, 0, trials).run()
    return db(run.sums.curve("msd", nodes[len(kill) :])[1][1500:].mean())


def under_a_lie(protocol, trials=32, **keys):
    """Node 0 tells a constant from the start, and there is no guard."""
    value = keys.pop("value")
    fault = [{"kind": "lie", "node": 0, "value": value}] * (value is not None)
    experiment = s8({"protocol": protocol} | keys, fault=fault, rounds=3000, score_nodes=list(range(1, 8)))
    run = Batch(plan_of(experiment), 0, trials).run()
    return db(run.sums.curve("msd", list(range(1, 8)))[1][1500:].mean())


LIES = {"the truth": None, "1000": 1000, "off by 0.3": 0.65, "zeros": 0}
CLIPPING = {1.0: (-37.6, -26.9, -27.0, -27.3), 0.5: (-34.0, -29.2, -29.5, -29.7)}
