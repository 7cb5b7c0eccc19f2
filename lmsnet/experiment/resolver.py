"""From a method to its plan, with every check that needs a whole one. `run` and `node start` both come this way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from lmsnet.experiment.tables import Tables
from lmsnet.theory.consensus import require_stable_penalty
from lmsnet_node import catalog, limits
from lmsnet_node.assembly import Assembly
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.faults.kinds import Lie, Noise, SensorFault
from lmsnet_node.graph import COORDINATOR, label
from lmsnet_node.protocols.base import Protocol, Reach
from lmsnet_node.settings import Fault, Layout, Method, Model, Plan, Run, Signal
from lmsnet_node.settings.method import protocols_that
from lmsnet_node.settings.run import DEFAULT_RATE_HZ, LAN_TIMEOUT_S, TIMEOUT_S

if TYPE_CHECKING:
    from lmsnet.data.recording import Recording


def paced(run: Run, needs_timetable: bool, is_on_lan: bool, crowding: float = 1.0) -> Run:
    """With the default pace and patience."""
    return replace(
        run,
        rate_hz=DEFAULT_RATE_HZ if run.rate_hz is None and needs_timetable else run.rate_hz,
        timeout_s=run.timeout_s or (LAN_TIMEOUT_S if is_on_lan else round(crowding * TIMEOUT_S, 1)),
    )


def faults_of(method: Method, faults: Sequence[Fault]) -> list[Fault]:
    if method.has_coordinator:
        return [fault for fault in faults if not _is_sensors_lie(fault)]
    return [fault for fault in faults if COORDINATOR not in fault.members()]


def _is_sensors_lie(fault: Fault) -> bool:
    return fault.is_a(Lie) and fault.target != COORDINATOR


@dataclass(frozen=True)
class Resolver:
    """What all methods of an experiment share."""

    tables: Tables
    folder: Path  # of the user's classes
    run: Run
    layout: Layout
    model: Model
    signal: Signal | None
    recording: "Recording | None"  # with its sensors' faults
    has_all_data: bool = True

    def plan(self, method: Method) -> tuple[Plan, list[str]]:
        """The plan of a resolved method, and what the user should know about it. Raises BadInput if it is unsound."""
        recording, model, remarks = self.recording and self.recording.seen_by(method), self.model, []
        if (
            not self.signal
            and self.tables.data
            and self.tables.data.standardize
            and not method.filter_class.shares_moments
        ):
            if recording and self.has_all_data:
                model = recording.standardized(self.run)
            else:
                remarks.append(
                    f"{method.filter} runs on raw units here, since a common scaling needs all sensors' data"
                )
        plan = Plan(method, self.run, self.layout, model, self.signal, faults_of(method, self.tables.fault))
        for node in self.run.score_nodes or () if self.layout.whole else ():
            require_range("an entry of score_nodes", node, 0, len(self.layout.nodes) - 1)
        _check_sizes(plan)
        _check_combination(plan)
        plan = method.protocol_class.completed(plan)
        require_stable_penalty(plan, partial(recording.largest_input_power, model, self.run) if recording else None)
        _check_classes(Assembly(plan, self.folder))
        return plan, [*remarks, *_missing_hops(plan), *method.filter_class.remarks(method, model.taps)]

    def check_faults(self, plans: Sequence[Plan], has_all_methods: bool = True) -> list[str]:
        """Returns remarks on those that have no effect."""
        remarks = []
        for number, fault in enumerate(self.tables.fault, 1):
            place, members = f"[[fault]] {number}", fault.members()
            for member in sorted(members - {COORDINATOR}) if self.layout.whole else ():
                require_range(f"{place}: node", member, 0, len(self.layout.nodes) - 1)
            if COORDINATOR in members:
                require(not fault.is_a(SensorFault), f"{place}: the coordinator has no sensor; name a node")
                if not any(plan.method.has_coordinator for plan in plans):
                    remarks.append(f"{place} has no effect: no method here has a coordinator")
                continue
            for a, b in fault.pairs() if has_all_methods else ():  # another method's ring may have the link
                require(
                    b in self.layout.graph[a] or any(b in plan.peers(a) for plan in plans),
                    f"{place}: there is no link between {label(a)} and {label(b)}; name two neighbours",
                )
            if _is_sensors_lie(fault) and any(plan.method.has_coordinator for plan in plans):
                remarks.append(f"{place} has no effect on a fusion center, whose sensors send no estimates")
            if self.run.rounds and fault.round >= self.run.rounds:
                remarks.append(f"{place} has no effect: the run ends before round {fault.round}")
        return remarks


def _check_sizes(plan: Plan) -> None:
    require(
        plan.model.taps * plan.run.samples_per_round <= limits.NUMBERS_PER_ROUND,
        f"samples_per_round is {plan.run.samples_per_round:,}, and with {plan.model.taps:,} taps the limit is "
        f"{limits.NUMBERS_PER_ROUND // plan.model.taps:,}; lower it",
    )
    require(
        plan.largest_message_bytes <= limits.MESSAGE_BYTES,
        f"a message could take {plan.largest_message_bytes:,} bytes, and the limit is {limits.MESSAGE_BYTES:,}; "
        "lower samples_per_round or the number of taps",
    )
    require_range(f"most_exchanges of {plan.method.protocol}", plan.steps_per_round, 0, limits.EXCHANGES)


def _check_combination(plan: Plan) -> None:
    method = plan.method
    if plan.layout.motion and _needs_fixed_links(method.protocol_class):
        suited = protocols_that(lambda cls: cls.reach is Reach.GRAPH and not _needs_fixed_links(cls))
        raise BadInput(f"{method.protocol} needs links that stay; on a mobile network use {suited}")
    require(
        not (method.filter_class.shares_moments and any(fault.is_a(Noise) for fault in plan.faults)),
        f"noise on a link would corrupt the moments that {method.filter} shares; choose another filter",
    )
    require(
        not method.rule_class.needs_variances or min(map(plan.noise_var, plan.layout.nodes)) > 0,
        f"{method.weights} weights divide by noise_var, and it is 0 for a node; raise it",
    )


def _needs_fixed_links(protocol: type[Protocol]) -> bool:
    return protocol.reach is Reach.RING or protocol.needs_whole_graph


def _check_classes(assembly: Assembly) -> None:
    """A wrong name or setting is bad input. A mistake in a user's class is left for a node to report in full."""
    plan = assembly.plan
    try:
        catalog.build(plan.method.protocol_class, plan.method.settings() | {"plan": plan})
        assembly.rule(assembly.filter(plan.layout.nodes[:1]))
    except Exception as error:
        if isinstance(error, BadInput) or not plan.method.users_classes:
            raise


def _missing_hops(plan: Plan) -> list[str]:
    nodes = plan.layout.nodes
    hops = zip(nodes, nodes[1:] + nodes[:1], strict=True) if plan.reach is Reach.RING and plan.layout.whole else ()
    absent = [f"{a}-{b}" for a, b in hops if a != b and b not in plan.layout.graph[a]]
    listed = ", ".join(absent[:20]) + (f" and {len(absent) - 20} more" if len(absent) > 20 else "")
    return [f"the ring visits the nodes by id, so it also uses links that the graph lacks: {listed}"] * bool(absent)
