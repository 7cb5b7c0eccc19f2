"""The one shape of summary that run, simulate, predict and replay all give."""

from typing import TYPE_CHECKING, Any, cast

from lmsnet.results import applications
from lmsnet.results.baselines import persistence_level
from lmsnet.results.error_sums import RECALL, STEADY, WHOLE
from lmsnet.results.method_run import FAILURES, MethodRun
from lmsnet.results.summary_types import Beside, Levels, MethodSummary, NodeSummary, RunSummary
from lmsnet_node.build import Builder
from lmsnet_node.checkpoint import to_json
from lmsnet_node.graph import COORDINATOR, as_written
from lmsnet_node.runtime.binned_sums import STEADY_KEYS
from lmsnet_node.runtime.files import FORMAT
from lmsnet_node.settings import Plan
from lmsnet_node.settings.method import LOCKSTEP
from lmsnet_node.table import is_users

if TYPE_CHECKING:
    from lmsnet.results.result import Analysis, MethodResult


def summarise_run(result: "Analysis") -> RunSummary:
    manifest = result.run_folder.manifest
    methods = {name: cast(MethodSummary, method.summary) for name, method in result.items()}
    summary: RunSummary = {"format": FORMAT, "kind": manifest["kind"], "folder": str(result.folder), "methods": methods}
    if keys := result.run_folder.swept_keys:
        points = [{"name": name, "method": m.own_name, "values": m.swept} for name, m in result.items()]
        summary["sweep"] = {"keys": keys, "points": points}
        if len(keys) == 1:
            summary["sweep"]["key"] = keys[0]
            for point, method in zip(points, result.values(), strict=True):
                point["value"] = method.swept[keys[0]]
    if manifest["kind"] == "replay":
        differences = [method.get("largest_difference") for method in methods.values()]
        summary["largest_difference"] = max((d for d in differences if d is not None), default=None)
    return summary


def summarise_method(method: "MethodResult", source: str) -> MethodSummary:
    plan, run = method.plan, method.runs[source]
    sums, is_theory = run.sums, source == "predicted"
    _, _, messages, size, bits = (None if is_theory else round(total) for total in sums.counts.sum(axis=0))
    figures = {k: applications.node_figures(plan, run, method.fit, k) for k in run.sound if not is_theory}
    nodes = {k: _node(method, run, k, figures.get(k)) for k in run.node_results}
    fit, levels = method.fit, _levels(method, run, run.counted)
    summary: MethodSummary = {
        "status": run.status,
        "protocol": plan.method.protocol,
        "schedule": plan.method.schedule or LOCKSTEP,
        "filter": plan.method.filter,
        "rounds": max(node_result.round for node_result in run.node_results.values()),
        "trials": run.trials if source == "simulated" else None,
        "rounds_per_s": run.rounds_per_s,
        "longest_stall_s": round(float(sums.stalls.max()), 4) if source in ("measured", "simulated") else None,
        "messages": messages,
        "bytes": size,
        "bits": bits,
        "multiplications_per_sample": _multiplications(plan),
        **levels,
        "application": applications.in_units([figures[k] for k in run.counted if k in figures]),
        "batch": {"mse_db": fit.mse_db, "per_node_mse_db": fit.own_mse_db, "weights": to_json(fit.weights)}
        if fit
        else None,
        "inputs": plan.model.inputs,
        "note": run.remark or None,
        "nodes": {str(k): node for k, node in nodes.items() if k != COORDINATOR},
    }
    if run.held_up_by:
        summary["held_up_by"] = list(map(as_written, run.held_up_by))
    if COORDINATOR in nodes:
        summary["coordinator"] = nodes[COORDINATOR]
    others = {other: _beside(method, theirs, levels) for other, theirs in method.runs.items() if other != source}
    return cast(MethodSummary, {**summary, **run.extras, **others})


def _beside(method: "MethodResult", run: MethodRun, main: Levels) -> Beside:
    levels = _levels(method, run, run.counted)
    pairs: dict[str, Any] = {key: (main.get(key), levels.get(key)) for key in STEADY_KEYS}
    gaps = {key: ours - theirs for key, (ours, theirs) in pairs.items() if None not in (ours, theirs)}
    return {"status": run.status, **levels, "note": run.remark or None, "gap_db": gaps}


def _levels(method: "MethodResult", run: MethodRun, nodes: list[int]) -> Levels:
    sums, steady = run.sums, run.sums.levels(nodes, STEADY)
    is_unsteady = method.trend and method.plan.behaviour.withholds_unsteady_figures
    mse, emse, msd = [None] * 3 if is_unsteady else steady
    levels: Levels = {
        "mse_db": sums.levels(nodes, WHOLE)[0],
        "persistence_mse_db": persistence_level(method.persistence, sums, nodes) if method.persistence else None,
        "steady_mse_db": mse,
        "steady_emse_db": emse,
        "steady_msd_db": msd,
        "recall_mse_db": sums.levels(nodes, RECALL)[0],
    }
    if method.coverage:
        shares = (method.coverage[node].notable_share for node in nodes if node != COORDINATOR)
        levels["left_out"] = max(filter(None, shares), default=None)
    if is_unsteady:
        levels["unsteady_mse_db"], levels["unsteady_emse_db"], levels["unsteady_msd_db"] = steady
    return levels


def _node(method: "MethodResult", run: MethodRun, node: int, figures: dict[str, float] | None) -> NodeSummary:
    result, entry = run.node_results[node], method.entry
    rounds, missed, *_ = run.sums.counts[node]
    summary: NodeSummary = {
        "name": "coordinator" if node == COORDINATOR else entry.sensors[node],
        "status": result.status,
        "boots": result.boots,
        "rounds": round(rounds),
        "missed": round(missed),
        "refused_rows": round(result.refused_rows),
        "refused_messages": round(sum(result.barred.values())),
        **_levels(method, run, [node] if result.status not in FAILURES else []),
        "weights": None if result.weights is None else to_json(result.weights),
    }
    if is_cut_off := result.status not in FAILURES and _heard_nobody(method.plan, node, rounds, missed):
        summary["heard_nobody"] = True
    if result.status in (*FAILURES, "killed"):
        summary["ended_in_round"] = result.round
    if result.reason:
        summary["reason"] = result.reason
    if barred := {sender: round(count) for sender, count in result.barred.items() if round(count)}:
        summary["barred"] = barred
    if result.waited_for:
        summary["waited_for"] = result.waited_for
    if dropped := {why: count for why, count in result.dropped.items() if count}:
        summary["dropped"] = dropped
    if result.blend and not (is_cut_off and method.plan.behaviour.withholds_unsteady_figures):
        summary["blend"] = result.blend
    if application := applications.in_units([figures or {}]):
        summary["application"] = application
    if entry.sensor_notes and node != COORDINATOR:
        summary["data"] = entry.sensor_notes[node]
    return summary


def _heard_nobody(plan: Plan, node: int, rounds: float, missed: float) -> bool:
    expected = len(plan.senders(node))  # in each round
    trained = min(rounds, plan.run.training_rounds or rounds)
    # The first of a ring starts from its predecessor's zeros, and a node's last bridge may be elected a round late.
    return bool(plan.peers(node) and missed > 0 and missed >= expected * (trained - 1))


def _multiplications(plan: Plan) -> float | None:
    """Opening a run folder must not run the code in it, so a user's filter is not asked."""
    if is_users(plan.method.filter):
        return None
    count = Builder(plan).learner(plan.layout.nodes[:1]).filter.multiplications(plan.model.taps)
    return count and count * (4 if plan.model.complex else 1)
