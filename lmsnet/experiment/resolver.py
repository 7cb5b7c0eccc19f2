"""From a method to its plan, with every check that needs a whole one. `run` and `node start` both come this way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmsnet.experiment.tables import Tables
from lmsnet.experiment.topology import check_matrix
from lmsnet.theory.stability import require_stable_penalty
from lmsnet_node import catalog, limits
from lmsnet_node.build import Builder
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.faults.kinds import Lie, Noise, SensorFault
from lmsnet_node.graph import COORDINATOR, NodeId, label
from lmsnet_node.plugins import loading
from lmsnet_node.protocols.base import NetworkFacts, Protocol, Reach
from lmsnet_node.settings import Fault, Layout, Method, Model, Plan, Run, Signal
from lmsnet_node.settings.method import protocols_that
from lmsnet_node.settings.run import DEFAULT_RATE_HZ, LAN_TIMEOUT_S, NETWORK, TIMEOUT_S
from lmsnet_node.streams import Draws
from lmsnet_node.table import each_of, is_users

if TYPE_CHECKING:
    from lmsnet.data.recording import Recording


def paced(run: Run, needs_pacer: bool, is_on_lan: bool, crowding: float = 1.0) -> Run:
    """With the default pace and patience."""
    return replace(
        run,
        rate_hz=DEFAULT_RATE_HZ if run.rate_hz is None and needs_pacer else run.rate_hz,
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

    def __post_init__(self) -> None:
        for key, count in self.signal.by_node.items() if self.signal else ():
            self.layout.require_one_each(f"signal.{key}", count)

    def plan(self, method: Method) -> tuple[Plan, list[str]]:
        """The plan of a resolved method, and what the user should know about it. Raises BadInput if it is unsound."""
        recording, model, remarks = self.recording and self.recording.seen_by(method), self.model, []
        run = self._run_of(method)
        if self._is_scaled(method):
            if recording and self.has_all_data:
                model = recording.standardized(run)
            else:
                remarks.append(
                    f"{method.filter} runs on raw units here, since a common scaling needs all sensors' data"
                )
        plan = Plan(method, run, self.layout, model, self.signal, faults_of(method, self.tables.fault))
        _check_lists(plan)
        _check_scoring(plan)
        _check_sizes(plan)
        _check_combination(plan)
        network = NetworkFacts(plan.layout, method.bridges, method.options.get("clusters"), plan.labels_by_truth)
        plan = replace(plan, method=method.with_settings(method.protocol_class.defaults(network)))
        require_stable_penalty(plan, partial(recording.largest_input_power, model, run) if recording else None)
        for node in {method.numbers_of(node): node for node in plan.layout.nodes}.values():
            choice = method.filter_choice(node, model.taps)
            require_range("updated_taps", choice.updated_taps, 1, model.taps)
            method.filter_class.check(choice)
            _check_classes(Builder(plan, self.folder), node)
            remarks += method.filter_class.remarks(choice)
        return plan, [*dict.fromkeys(remarks), *_missing_hops(plan), *_other_optimum(plan)]

    def _is_scaled(self, method: Method) -> bool:
        """A user's own filter need not be linear, so its weights could not be mapped back to raw units."""
        if self.signal or not self.tables.data or method.filter_class.is_scale_free:
            return False
        if self.tables.data.standardize is not None:
            return self.tables.data.standardize
        return not (is_users(method.filter) or (self.recording and self.recording.has_ready_regressors))

    def _run_of(self, method: Method) -> Run:
        """With its own samples_per_round, a method has as many rounds of a signal, but the same rows of a recording."""
        run, own = self.run, method.samples_per_round or self.run.samples_per_round
        if self.recording is None or own == run.samples_per_round:
            return replace(run, samples_per_round=own)
        keys = ("rounds", "steady_from", "recall_from")
        rounds: dict[str, Any] = {
            key: (at := getattr(run, key)) and -(-at * run.samples_per_round // own) for key in keys
        }
        rounds["rounds"] = rounds["rounds"] and min(rounds["rounds"], self.recording.rounds(own))
        return replace(run, samples_per_round=own, **rounds)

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


def _check_lists(plan: Plan) -> None:
    method = plan.method
    for key in method.by_node:
        plan.layout.require_one_each(key, len((vars(method) | method.options)[key]))
    if isinstance(method.weights, list):
        check_matrix(method.weights, plan.layout)


def _check_scoring(plan: Plan) -> None:
    for node in plan.run.score_nodes or () if plan.layout.whole else ():
        require_range("an entry of score_nodes", node, 0, len(plan.layout.nodes) - 1)
    if plan.run.score_against != NETWORK or plan.model.has_truth:
        return
    signal = plan.signal
    require(
        signal and signal.kind == "identification",
        "score_against needs the truth of an identification signal, or of arrays; a signal of your own can return "
        "the network's optimum as its truth",
    )
    for key in ("drift_var", "flip_at"):
        require(
            len(set(each_of(getattr(signal, key)))) <= 1,
            f"nodes that differ in {key} have no one optimum to follow; give it one number, or remove score_against",
        )


def _other_optimum(plan: Plan) -> list[str]:
    is_misjudged = plan.method.protocol_class.seeks_network_optimum and plan.run.score_against is None
    text = "it seeks the network's optimum, but is scored against each node's own; see score_against = \"network\""
    return [text] if is_misjudged and plan.signal and not plan.signal.has_one_truth else []


def _check_sizes(plan: Plan) -> None:
    nodes, rounds = len(plan.layout.nodes), plan.run.rounds or 0
    require(
        nodes * rounds <= limits.NODE_ROUNDS or not plan.layout.whole or not plan.method.samples_per_round,
        f"samples_per_round is {plan.run.samples_per_round}, making over {limits.NODE_ROUNDS:,} node-rounds; raise it",
    )
    least = -(-rounds * nodes * (nodes + plan.model.taps) // limits.HISTORY_NUMBERS)
    require(
        not plan.run.history or plan.run.history >= least,
        f"history is {plan.run.history}, which keeps over {limits.HISTORY_NUMBERS:,} numbers; give {least} or more",
    )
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
        f"{method.rule_name} weights divide by noise_var, and it is 0 for a node; raise it",
    )


def _needs_fixed_links(protocol: type[Protocol]) -> bool:
    return protocol.reach is Reach.RING or protocol.needs_whole_graph


def _check_classes(builder: Builder, node: NodeId) -> None:
    """A wrong name or setting is bad input. A mistake in a user's class is left for a node to report in full."""
    plan = builder.plan
    try:
        builder.protocol(node)
        builder.rule(node, builder.filter(Draws(builder.seeds, [node], ())))
        if plan.signal and plan.has_users_signal:
            cls = loading.find_class(plan.signal.kind, builder.code)
            require(hasattr(cls, "samples"), f"{cls.__name__} is no signal; it needs a method samples(self, t)")
            loading.require_taken(plan.signal.options, [cls])
            for key, value in plan.signal.options.items():
                if catalog.is_by_node(catalog.settings_of(cls).get(key), value):
                    plan.layout.require_one_each(key, len(value))
    except Exception as error:
        if isinstance(error, BadInput) or not plan.users_classes:
            raise


def _missing_hops(plan: Plan) -> list[str]:
    nodes = plan.layout.nodes
    hops = zip(nodes, nodes[1:] + nodes[:1], strict=True) if plan.reach is Reach.RING and plan.layout.whole else ()
    absent = [f"{a}-{b}" for a, b in hops if a != b and b not in plan.layout.graph[a]]
    listed = ", ".join(absent[:20]) + (f" and {len(absent) - 20} more" if len(absent) > 20 else "")
    return [f"the ring visits the nodes by id, so it also uses links that the graph lacks: {listed}"] * bool(absent)
