"""The one shape of summary that run, simulate, predict and replay all give."""

from typing import TYPE_CHECKING, Any

from lmsnet.results import applications
from lmsnet.results.baselines import persistence_level
from lmsnet.results.error_sums import RECALL, STEADY, WHOLE
from lmsnet.results.method_run import FAILURES, MethodRun
from lmsnet_node.assembly import Assembly
from lmsnet_node.graph import COORDINATOR
from lmsnet_node.memory import to_json
from lmsnet_node.runtime.files import FORMAT
from lmsnet_node.runtime.tally import STEADY_KEYS
from lmsnet_node.settings import Plan
from lmsnet_node.settings.method import is_users

if TYPE_CHECKING:
    from lmsnet.results.result import Analysis, MethodResult

Summary = dict[str, Any]


def summarise_run(result: "Analysis") -> Summary:
    manifest = result.run_folder.manifest
    methods = {name: method.summary for name, method in result.items()}
    summary = {"format": FORMAT, "kind": manifest["kind"], "folder": str(result.folder), "methods": methods}
    if manifest["sweep"]:
        points = [
            {"name": name, "method": m.entry.swept[0], "value": m.entry.swept[1]}
            for name, m in result.items()
            if m.entry.swept
        ]
        summary["sweep"] = {"key": manifest["sweep"], "points": points}
    if manifest["kind"] == "replay":
        differences = [method.get("largest_difference") for method in methods.values()]
        summary["largest_difference"] = max((d for d in differences if d is not None), default=None)
    return summary


def summarise_method(method: "MethodResult", source: str) -> Summary:
    plan, run = method.plan, method.runs[source]
    sums, is_theory = run.sums, source == "predicted"
    _, _, messages, size = (None if is_theory else round(total) for total in sums.counts.sum(axis=0))
    figures = {k: applications.node_figures(plan, run, method.fit, k) for k in run.counted if not is_theory}
    summary: Summary = {
        "status": run.status,
        "protocol": plan.method.protocol,
        "filter": plan.method.filter,
        "rounds": max(node_result.round for node_result in run.node_results.values()),
        "trials": run.trials if source == "simulated" else None,
        "rounds_per_s": run.rounds_per_s,
        "longest_stall_s": round(float(sums.stalls.max()), 4) if source in ("measured", "simulated") else None,
        "messages": messages,
        "bytes": size,
        "multiplications_per_sample": _multiplications(plan),
        **_levels(method, run, run.counted),
        "application": applications.in_units(list(figures.values())),
        "batch": method.fit
        and {
            "mse_db": method.fit.mse_db,
            "per_node_mse_db": method.fit.own_mse_db,
            "weights": to_json(method.fit.weights),
        },
        "inputs": plan.model.inputs,
        "note": run.remark or None,
        **run.extras,
    }
    nodes = {k: _node(method, run, k, figures.get(k)) for k in run.node_results}
    if coordinator := nodes.pop(COORDINATOR, None):
        summary["coordinator"] = coordinator
    summary["nodes"] = {str(k): node for k, node in nodes.items()}
    for other, theirs in method.runs.items():
        if other != source:
            levels = _levels(method, theirs, theirs.counted)
            gaps = {key: summary[key] - levels[key] for key in STEADY_KEYS if None not in (summary[key], levels[key])}
            summary[other] = {"status": theirs.status, **levels, "note": theirs.remark or None, "gap_db": gaps}
    return summary


def _levels(method: "MethodResult", run: MethodRun, nodes: list[int]) -> Summary:
    sums, steady = run.sums, run.sums.levels(nodes, STEADY)
    levels = dict(zip(STEADY_KEYS, steady, strict=True))
    if method.is_still_falling and method.plan.revision > 1:
        levels = dict.fromkeys(levels) | {key.replace("steady", "unsteady"): value for key, value in levels.items()}
    return {
        "mse_db": sums.levels(nodes, WHOLE)[0],
        "persistence_mse_db": method.persistence and persistence_level(method.persistence, sums, nodes),
        **levels,
        "recall_mse_db": sums.levels(nodes, RECALL)[0],
    }


def _node(method: "MethodResult", run: MethodRun, node: int, figures: dict[str, float] | None) -> Summary:
    node_result, entry = run.node_results[node], method.entry
    rounds, missed, _, _ = run.sums.counts[node]
    summary = {
        "name": "coordinator" if node == COORDINATOR else entry.sensors[node],
        "status": node_result.status,
        "boots": node_result.boots,
        "rounds": round(rounds),
        "missed": round(missed),
        "refused_rows": round(node_result.refused_rows),
        **_levels(method, run, [node] if node_result.status not in FAILURES else []),
        "weights": None if node_result.weights is None else to_json(node_result.weights),
    }
    is_cut_off = node_result.status not in FAILURES and _heard_nobody(method.plan, node, rounds, missed)
    optional = {
        "heard_nobody": is_cut_off or None,
        "ended_in_round": node_result.round if node_result.status in (*FAILURES, "killed") else None,
        "reason": node_result.reason,
        "dropped": {why: count for why, count in node_result.dropped.items() if count},
        "blend": None if is_cut_off and method.plan.revision > 1 else node_result.blend,
        "application": applications.in_units([figures or {}]),
        "data": entry.sensor_notes[node] if entry.sensor_notes and node != COORDINATOR else None,
    }
    return summary | {key: value for key, value in optional.items() if value or value == 0}


def _heard_nobody(plan: Plan, node: int, rounds: float, missed: float) -> bool:
    expected = len(plan.senders(node))  # in each round
    trained = min(rounds, plan.run.training_rounds or rounds)
    # The first of a ring starts from its predecessor's zeros, and a node's last bridge may be elected a round late.
    return bool(plan.peers(node) and missed > 0 and missed >= expected * (trained - 1))


def _multiplications(plan: Plan) -> float | None:
    """Opening a run folder must not run the code in it, so a user's filter is not asked."""
    if is_users(plan.method.filter):
        return None
    count = Assembly(plan).learner(plan.layout.nodes[:1]).filter.multiplications(plan.model.taps)
    return count and count * (4 if plan.model.complex else 1)
