"""Decides which theory applies to a plan, and lays its numbers out round by round."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import Any, cast

import numpy as np

from lmsnet.theory import closed_forms, matrices
from lmsnet.theory.covariance import Conditions, Dynamics, Levels, dynamics
from lmsnet.theory.matrices import DIFFUSION, DLMS
from lmsnet_node.arrays import Array, decibels
from lmsnet_node.faults.kinds import Delay, Lie, LinkFault, Loss, Noise, ProcessFault, Slow
from lmsnet_node.graph import NodeId
from lmsnet_node.settings import Fault, Plan
from lmsnet_node.settings.run import DEFAULT_RATE_HZ

COVERED = ("alone", "atc", "cta", "incremental", "convex", "dlms", "dlms-bridge", "center")
MAY_DIFFER = ("noise_var", "input_var", "impulse_rate", "impulse_var", "truth")  # from node to node
CURVE_FLOPS = 3e11  # some ten seconds
CUT_SHORT = "The curve is too costly to follow to its end, so the steady figures are its limit."
LARGEST_STATE = 1e7  # modes times the squared size of the state


class NoTheory(Exception):
    """Says why none applies."""


@dataclass
class Stretch:
    """Rounds from `start` on, as (rounds, 2: EMSE and MSD, nodes). The last level holds until `stop`."""

    start: int
    stop: int
    levels: Array
    absent: frozenset[NodeId] = frozenset()


@dataclass
class Prediction:
    stretches: list[Stretch] = field(default_factory=list)
    is_stable: bool = True
    notes: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)


def predict(plan: Plan) -> Prediction:
    """Raises NoTheory."""
    _require_theory(plan)
    signal, method = plan.signal, plan.method
    assert signal
    with np.errstate(all="ignore"):
        if method.filter != "lms":
            prediction = _tracking(plan)
        elif method.protocol == "convex":
            prediction = _convex(plan)
        else:
            prediction = _by_recursion(plan)
    if signal.delay_line:
        prediction.notes.append("The theory takes successive inputs as independent, which a delay line is not.")
    return prediction


def _require_theory(plan: Plan) -> None:
    signal, method = plan.signal, plan.method
    if signal is None:
        raise NoTheory("the statistics of recorded data are unknown")
    is_tracker = method.filter in ("rls", "cg")
    has_own_steps = method.filter == "lms" and method.protocol not in (*DLMS, "convex")
    differing = [key for key in (*signal.by_node, *method.by_node) if key not in MAY_DIFFER + ("mu",) * has_own_steps]
    obstacles = {
        f"the signal is {signal.kind}, not the identification of a known system": signal.kind != "identification",
        "the signal holds a tone": signal.tone is not None,
        "the target flips its sign": signal.flip_at is not None,
        "the nodes have different targets": not signal.has_one_truth,
        f"the nodes differ in {', '.join(differing)}": differing,
        f"the filter is {method.filter}": method.filter != "lms" and not is_tracker,
        f"{method.filter} has it only when going alone": is_tracker and method.co_operates,
        f"the updates are {method.partial}": method.partial and not (is_tracker and method.partial == "mmax"),
        f"the weights ({method.rule_name}) change with the data": not method.rule_class.is_fixed,
        f"the weights are {method.rule_name}": method.rule_name not in (None, "matrix", *matrices.RULES),
        f"the protocol is {method.protocol}": method.protocol not in COVERED,
        "the mix is adaptive": method.protocol == "convex" and method.mix is None,
        "a round takes several samples": plan.run.samples_per_round > 1,
        "the nodes move": plan.layout.motion and method.protocol not in ("alone", "center"),
    }
    for fault in plan.faults:
        is_covered = fault.is_a(ProcessFault) or (fault.is_a(Noise) and method.protocol != "center")
        if not method.is_async:
            is_waited_out = fault.is_a(Slow) or (fault.is_a(Delay) and 4 * (fault.ms or 0) < 1000 * plan.run.silence_s)
            is_covered |= is_waited_out or (fault.is_a(Loss) and method.protocol in DIFFUSION)
        harmless = fault.is_a(LinkFault, Lie) and (not method.co_operates or fault.rate == 0 or fault.var == 0)
        if not (is_covered or harmless):
            obstacles[f"there is a {fault.kind} fault" + " under async" * method.is_async] = True
    for obstacle, applies in obstacles.items():
        if applies:
            raise NoTheory(obstacle)


def stretches_of(plan: Plan) -> Iterator[tuple[int, int, Conditions]]:
    """The run, cut wherever a member leaves or returns, or a link's noise or loss changes."""
    rounds, count = plan.run.training_rounds or 0, len(plan.layout.nodes)

    def end(fault: Fault) -> float:
        if fault.is_a(LinkFault):
            return fault.until or inf
        lasts = fault.lasts_s
        return inf if lasts is None else fault.round + round(lasts * (plan.rate_hz or DEFAULT_RATE_HZ))

    def skips_rounds(fault: Fault) -> bool:
        """A short freeze is waited out, and a node on its own takes up where it left off."""
        is_waited_out = fault.kind == "pause" and (fault.for_s or inf) < plan.run.silence_s
        is_waited_out &= not plan.method.is_async
        return fault.lasts_s is None or not (is_waited_out or not plan.method.co_operates)

    faults = [f for f in plan.faults if f.is_a(Noise, Loss) or (f.is_a(ProcessFault) and skips_rounds(f))]
    cuts = {int(min(at, rounds)) for fault in faults for at in (fault.round, end(fault))}
    for start, stop in pairwise(sorted({0, rounds} | cuts)):
        active = [fault for fault in faults if fault.round <= start < end(fault)]
        noise, chance = np.zeros((count + 1, count + 1)), np.ones((count + 1, count + 1))
        for fault in (fault for fault in active if fault.is_a(LinkFault)):
            covered = np.full(noise.shape, not fault.links)
            for a, b in fault.pairs():
                covered[b, a], covered[a, b] = True, covered[a, b] or not fault.one_way
            noise += covered * (fault.var or 0.0)
            chance *= 1 - covered * (fault.rate or 0.0)
        yield start, stop, Conditions({f.target for f in active if f.target is not None}, noise, chance)


def _by_recursion(plan: Plan) -> Prediction:
    signal = plan.signal
    assert signal
    modes = signal.length if signal.input_ar else len(set(signal.vector("tap_var", 0)))
    state = len(plan.layout.nodes) * (3 if plan.method.protocol in DLMS else 1)
    if modes * state**2 > LARGEST_STATE:
        raise NoTheory("this many nodes and input modes are beyond its size limit")
    prediction = Prediction()
    for start, stop, conditions in stretches_of(plan):
        if set(plan.layout.nodes) <= set(conditions.absent):
            continue
        system, absent = dynamics(plan, conditions), frozenset(conditions.absent)
        if (steady := system.steady_state()) is None:
            return Prediction(is_stable=False)
        # Each stretch takes the curve that the graph then left would have had from the start.
        levels, is_complete = _curve(system, steady, stop)
        if is_complete:
            prediction.stretches.append(Stretch(start, stop, levels[min(start, len(levels) - 1) :], absent))
            continue
        if len(levels) > start:
            prediction.stretches.append(Stretch(start, len(levels), levels[start:], absent))
        if (later := max(start, len(levels), plan.steady_from or 0)) < stop:
            prediction.stretches.append(Stretch(later, stop, steady[None], absent))
            prediction.notes.append(CUT_SHORT)
    if plan.method.protocol in DIFFUSION and len(plan.layout.nodes) == 2:
        prediction.extras |= _two_nodes(plan)
    return prediction


def _curve(system: Dynamics, steady: Levels, rounds: int) -> tuple[Array, bool]:
    """Also whether it is complete: followed to the last round, or to within 0.001 dB of its limit."""
    levels = []
    affordable = max(int(CURVE_FLOPS / (system.flops_per_round + 3e5)), 1)
    for _, level in zip(range(min(rounds, affordable)), system.rounds(), strict=False):
        levels.append(level)
        if (abs(level - steady) <= 2e-4 * steady).all():
            return np.array([*levels, steady]), True
    return np.array(levels), len(levels) == rounds


def _two_nodes(plan: Plan) -> dict[str, Any]:
    signal, v = plan.signal, matrices.noise_variances(plan)
    assert signal
    s = signal.number("input_var", 0)
    is_plain = not (signal.drift_var or signal.tap_var or signal.input_ar or plan.faults or plan.method.by_node)
    if not is_plain or s != signal.number("input_var", 1) or not s * v.sum():
        return {}

    def emse_db(kept: Array) -> float | None:
        is_atc = plan.method.protocol == "atc"
        return decibels(closed_forms.two_node_emse(plan.method.effective_mu, s, signal.length, v, kept, is_atc).mean())

    kept, best = matrices.combination(plan).diagonal(), closed_forms.two_node_optimum(v)
    own = {"own_weights": kept.tolist(), "emse_db": emse_db(kept)}
    return {"two_nodes": own | {"optimal_own_weights": best.tolist(), "optimal_emse_db": emse_db(best)}}


def _steady_only(plan: Plan, levels: Levels) -> Prediction:
    stretch = Stretch(plan.steady_from or 0, plan.run.training_rounds or 0, levels[None])
    return Prediction([stretch], notes=["This theory gives the steady state only."])


def _convex(plan: Plan) -> Prediction:
    signal, nodes = plan.signal, plan.layout.nodes
    assert signal and plan.method.mix is not None
    v, powers = matrices.noise_variances(plan), {signal.number("input_var", k) for k in nodes}
    (_, _, conditions), *later = stretches_of(plan)
    r = conditions.link_noise[nodes, np.roll(nodes, 1)]
    is_plain = not (signal.drift_var or signal.tap_var or signal.input_ar or signal.complex)
    if later or conditions.absent or np.ptp(v) or np.ptp(r) or len(powers) > 1 or not is_plain:
        raise NoTheory("the convex ring has it only for equal nodes and links, white input and a fixed target")
    levels = closed_forms.convex_ring(
        len(nodes), signal.length, plan.method.effective_mu, cast(float, plan.method.mix), max(powers), v[0], r[0]
    )
    return Prediction(is_stable=False) if levels is None else _steady_only(plan, np.outer(levels, np.ones(len(nodes))))


def _tracking(plan: Plan) -> Prediction:
    signal, method = plan.signal, plan.method
    assert signal
    taps, is_white = signal.length, not (signal.tap_var or signal.input_ar)
    forgetting, updated_taps = cast(float, method.forgetting), cast(int, method.updated_taps or taps)
    if forgetting == 1 or any(fault.is_a(ProcessFault) for fault in plan.faults):
        raise NoTheory(f"{method.filter} has it only with forgetting below 1 and no process faults")
    if method.partial and updated_taps < taps and (signal.complex or not is_white):
        raise NoTheory("mmax has it only for real white input")
    power = np.array([signal.number("input_var", k) for k in plan.layout.nodes])
    trace = power * signal.vector("tap_var", 0).sum()
    captured = closed_forms.mmax_capture(taps, updated_taps)
    emse = closed_forms.tracking_emse(
        taps, forgetting, matrices.noise_variances(plan), signal.number("drift_var", 0), trace, captured
    )
    prediction = _steady_only(plan, np.array([emse, emse / power if is_white else emse * np.nan]))
    if taps * (1 - forgetting) > 0.5:
        prediction.notes.append("It assumes taps * (1 - forgetting) well below 1, which does not hold here.")
    return prediction
