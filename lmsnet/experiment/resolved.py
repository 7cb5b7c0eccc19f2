"""Resolves an experiment: reads its data, builds its graph, and makes one plan per method."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lmsnet.data.recording import Recording
from lmsnet.experiment.definition import Experiment
from lmsnet.experiment.methods import resolve_method
from lmsnet.experiment.resolver import Resolver, paced
from lmsnet.experiment.tables import Tables
from lmsnet.experiment.topology import build_layout, find_places, link_matrix
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.catalog import settings_of
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.faults.kinds import Delay, Slow
from lmsnet_node.plugins import loading
from lmsnet_node.protocols import BASELINE
from lmsnet_node.settings import Layout, Method, Model, Plan, Run, Signal
from lmsnet_node.settings.method import further_keys
from lmsnet_node.settings.run import DEFAULT_RATE_HZ, DEFAULT_ROUNDS, NETWORK
from lmsnet_node.table import is_users

DEFAULT_NODES = 8
WATCHED_S, WATCHED_NODE_HZ = 90, 2000  # how long a watched method should last, and its most node-rounds a second


@dataclass
class ResolvedExperiment:
    experiment: Experiment
    tables: Tables
    run: Run  # a method may have its own samples_per_round
    names: list[str]  # of the nodes
    places: Array | None
    recording: Recording | None
    plans: list[Plan] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def resolve(experiment: Experiment, arrays: Any = None, on_lan: bool = False) -> ResolvedExperiment:
    """`arrays` takes the place of data files."""
    if arrays is not None:
        from lmsnet.experiment.arrays import from_arrays

        experiment, recording = from_arrays(experiment, arrays)
    tables = experiment.tables()
    try:
        if arrays is None:
            recording = _read(tables, experiment.folder)  # type: ignore[assignment]
        resolved = _resolve(experiment, tables, recording, on_lan)
        if (asked := tables.run.rounds) and asked != resolved.run.rounds:
            text = f"run.rounds is {asked:,}, and the data last for {resolved.run.rounds:,}"
            require(arrays is None, f"{text}; lower it, or leave it out")
            resolved.remarks.append(f"{text}, so the run ends there")
        return resolved
    except BadInput as error:
        raise BadInput(f"{experiment.origin}: {error}") from None


def require_one_trial(resolved: ResolvedExperiment) -> None:
    """Data are simulated once. Further trials would differ only in what is random, such as lost messages."""
    trials = resolved.experiment.raw.get("run", {}).get("trials", 1)
    require(
        resolved.recording is None or trials == 1,
        f"trials is {trials}, and data are simulated only once; leave it out, and sweep seed to vary what is random",
    )


def _read(tables: Tables, folder: Path) -> Recording | None:
    if tables.data is None:
        return None
    from lmsnet.data.files import read_recording  # pandas is slow to load

    return read_recording(tables.data, folder)


def _resolve(experiment: Experiment, tables: Tables, recording: Recording | None, on_lan: bool) -> ResolvedExperiment:
    names = node_names(tables, recording.names if recording else None)
    places = find_places(tables.network, names, tables.run.seed, experiment.folder, bool(recording))
    layout = build_layout(tables.network, names, tables.run.seed, places)
    run = _resolve_run(tables, layout, recording, on_lan)
    signal = None if recording else tables.signal or Signal()
    if signal:
        signal = replace(signal, taps=signal.length)
    if recording and recording.truths and run.score_against == NETWORK:
        recording = recording.against_optimum()
    if recording:
        recording = recording.with_faults(tables.fault, run, {node: node for node in layout.nodes})
    resolved = ResolvedExperiment(
        experiment, tables, run, names, places, recording, remarks=list(recording.remarks if recording else ())
    )

    model = recording.model if recording else Model.of(signal or Signal())
    resolver = Resolver(tables, experiment.code_folder, run, layout, model, signal, recording)
    matrix = link_matrix(tables.network, names)
    for method in _methods(experiment, tables, recording):
        try:
            plan, remarks = resolver.plan(
                resolve_method(method, experiment.code_folder, len(names), bool(recording), matrix=matrix)
            )
        except BadInput as error:
            raise BadInput(f"method {method.title!r}: {error}") from None
        resolved.plans.append(plan)
        resolved.remarks += [f"{method.name}: {remark}" for remark in remarks]
    if weighted := [plan.method.title for plan in resolved.plans if matrix and plan.method.weights == matrix]:
        resolved.remarks.append(
            f"{', '.join(weighted)}: the links' own weights are used; set weights for a rule instead"
        )
    loading.require_known_options(tables.method, experiment.code_folder)
    resolved.remarks += resolver.check_faults(resolved.plans)
    return resolved


def node_names(tables: Tables, sensors: list[str] | None) -> list[str]:
    network = tables.network
    if sensors is not None:
        require_range("the number of sensors", len(sensors), 1, limits.NODES)
        require(
            network.nodes in (None, len(sensors)),
            f"the network has {network.nodes} nodes, but the data has {len(sensors)} sensors; "
            "correct network.nodes or the graph",
        )
        return sensors
    listed = [end + 1 for edge in network.edges or [] for end in edge if isinstance(end, int)]
    by_node = tables.signal.by_node if tables.signal else {}
    count = network.nodes or max(listed, default=next(iter(by_node.values()), DEFAULT_NODES))
    require_range("the number of nodes", count, 1, limits.NODES)
    return [str(node) for node in range(count)]


def _resolve_run(tables: Tables, layout: Layout, recording: Recording | None, on_lan: bool) -> Run:
    run, nodes = tables.run, len(layout.nodes)
    rounds = run.rounds or DEFAULT_ROUNDS
    if recording:
        available = recording.rounds(run.samples_per_round)
        rounds = min(run.rounds or available, available)
    require(
        nodes * rounds <= limits.NODE_ROUNDS,
        f"{nodes} nodes for {rounds:,} rounds is over the limit of {limits.NODE_ROUNDS:,} node-rounds; "
        "lower run.rounds or raise run.samples_per_round",
    )
    is_timed = any(fault.plays_out_in_seconds for fault in tables.fault)
    crowding = max(1.0, nodes / 64, len(layout.edges) / 400)  # a crowd on one machine needs more patience
    return paced(replace(run, rounds=rounds, trials=1 if recording else run.trials), is_timed, on_lan, crowding)


def slow_down(resolved: ResolvedExperiment, say: Callable[[str], None]) -> None:
    """To a pace that a person can follow, unless one is set or a delay depends on it. A baseline does not wait."""
    if resolved.tables.run.rate_hz is not None or any(fault.is_a(Delay, Slow) for fault in resolved.tables.fault):
        return
    rate_hz = float(
        max(min((resolved.run.rounds or 0) // WATCHED_S, DEFAULT_RATE_HZ, WATCHED_NODE_HZ // len(resolved.names)), 2)
    )
    watched = [plan for plan in resolved.plans if plan.method.co_operates] or resolved.plans
    resolved.run = replace(resolved.run, rate_hz=rate_hz)
    resolved.plans = [replace(p, run=replace(p.run, rate_hz=rate_hz)) if p in watched else p for p in resolved.plans]
    say(f"paced at {rate_hz:g} rounds a second; --set rate_hz=... changes that")


def _methods(experiment: Experiment, tables: Tables, recording: Recording | None) -> list[Method]:
    names = experiment.method_names()
    methods = [replace(m, name=name) for m, name in zip(tables.method, names, strict=True)]
    if recording and recording.has_ready_regressors:
        methods = [replace(method, guard=bool(method.guard)) for method in methods]
    if not recording or not all(method.co_operates for method in methods):
        return methods
    # Only the same filter, going alone, shows whether co-operation paid.
    first = methods[0] if methods[0].filter else resolve_method(methods[0], experiment.code_folder, None, recorded=True)
    keys = {"filter", "guard", "forgetting", *settings_of(first.filter_class)} & {*Method.defaults()}
    if "partial" in keys:
        keys.add("updated_taps")
    alike = {key: getattr(first, key) for key in keys | {"mu"} if key != "mu" or first.has_step}
    options = {key: value for key, value in first.options.items() if is_users(first.filter) or key in further_keys()}
    return [Method(BASELINE if BASELINE not in names else "going alone", BASELINE, **alike, options=options), *methods]
