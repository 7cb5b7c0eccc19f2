"""Splits a run into stretches, in each of which the same members are there and the links stay the same.

It ignores cut links, since its callers refuse a plan that has any.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import inf

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.faults.kinds import LinkFault, Loss, Noise, ProcessFault
from lmsnet_node.graph import NodeId
from lmsnet_node.settings import Fault, Plan
from lmsnet_node.settings.run import DEFAULT_RATE_HZ


@dataclass(frozen=True)
class Conditions:
    """What holds during one stretch of a run.

    The matrices are indexed [receiver, sender], and their last row and column are the coordinator's.
    """

    absent: frozenset[NodeId]
    link_noise: Array  # the variance that a link adds
    link_chance: Array  # the chance that a message gets through


def conditions_by_stretch(plan: Plan) -> Iterator[tuple[int, int, Conditions]]:
    """Yield each stretch's first round, the round after its last, and its conditions.

    The run is split wherever a member leaves or returns, or a link's noise or loss changes.
    """
    rounds = plan.run.training_rounds or 0
    faults = [fault for fault in plan.faults if _changes_conditions(fault, plan)]
    boundaries = {0, rounds}
    for fault in faults:
        boundaries.add(min(fault.round, rounds))
        boundaries.add(int(min(_end_round(fault, plan), rounds)))
    for start, stop in pairwise(sorted(boundaries)):
        active = [fault for fault in faults if fault.round <= start < _end_round(fault, plan)]
        yield start, stop, _conditions_under(active, len(plan.layout.nodes))


def _changes_conditions(fault: Fault, plan: Plan) -> bool:
    """Return whether a fault changes a link's noise or loss, or makes a member miss rounds."""
    if not fault.is_a(ProcessFault):
        return fault.is_a(Noise, Loss)
    if fault.lasts_s is None:
        return True
    if not plan.method.co_operates:
        return False  # a node on its own takes up where it left off
    is_short_pause = fault.kind == "pause" and fault.lasts_s < plan.run.silence_s
    is_waited_out = is_short_pause and not plan.method.is_async
    return not is_waited_out


def _end_round(fault: Fault, plan: Plan) -> float:
    """Return the first round that is free of a fault again, or infinity."""
    if fault.is_a(LinkFault):
        return fault.until or inf
    if fault.lasts_s is None:
        return inf
    return fault.round + round(fault.lasts_s * (plan.rate_hz or DEFAULT_RATE_HZ))


def _conditions_under(faults: list[Fault], nodes: int) -> Conditions:
    shape = (nodes + 1, nodes + 1)
    noise = np.zeros(shape)
    chance = np.ones(shape)
    for fault in faults:
        if not fault.is_a(LinkFault):
            continue
        is_affected = np.full(shape, not fault.links)  # a fault that names no links affects all
        for sender, receiver in fault.pairs():
            is_affected[receiver, sender] = True
            if not fault.one_way:
                is_affected[sender, receiver] = True
        noise += is_affected * (fault.var or 0.0)
        chance *= 1 - is_affected * (fault.rate or 0.0)
    absent = frozenset(fault.target for fault in faults if fault.target is not None)
    return Conditions(absent, noise, chance)
