"""What a reader should know besides the tables, in sentences."""

from typing import Any

from lmsnet.results.course import FAILURES
from lmsnet.results.result import PREDICTED, MethodResult, Result
from lmsnet.results.summary import Summary
from lmsnet.results.tables import level
from lmsnet_node.graph import label
from lmsnet_node.settings.fault import SENSOR_FAULTS

SMOOTH_TRIALS = 20
STILL_FALLING = 2.0  # 3 dB between the first and the last fifth of the steady rounds


def findings(result: Result) -> list[str]:
    lines = []
    for name, method in result.items():
        if method.course.status == "diverged":
            lines.append(_divergence(method))
        if method.course.remark:
            lines.append(f"{name}: {method.course.remark}")
        lines += _theory_findings(name, method.summary)
    if unsettled := [name for name, method in result.items() if _is_still_falling(method)]:
        lines.append(f"{', '.join(unsettled)}: still converging where steady figures are taken; raise run.rounds.")
    entry, fit = result.first.entry, result.first.fit
    for sensor, notes in zip(entry.sensors, entry.sensor_notes or [], strict=False):
        lines += _sensor_findings(sensor, notes)
    has_samples = result.first.main != "predicted" and not result.run_folder.manifest["sweep"]
    if fit and fit.mse_db is not None and has_samples:
        lines.append(
            f"Batch least squares, with hindsight: MSE {level(fit.mse_db)} dB with one model for all nodes, "
            f"{level(fit.own_mse_db)} dB with one each."
        )
    return lines


def _is_still_falling(method: MethodResult) -> bool:
    """Judged by theory or many trials, since one trial scatters too much, and only where nothing is meant to change."""
    plan = method.plan
    smooth = [c for source, c in method.courses.items() if source == PREDICTED or c.trials >= SMOOTH_TRIALS]
    if plan.signal is None or plan.signal.flip_at is not None or any(f.round or f.until for f in plan.faults):
        return False
    for course in smooth:
        rounds, msd = course.ledger.curve("msd", course.counted)
        steady = msd[(rounds >= course.ledger.steady_from) & (msd > 0)]
        if (fifth := len(steady) // 5) and steady[:fifth].mean() > STILL_FALLING * steady[-fifth:].mean():
            return True
    return False


def _divergence(method: MethodResult) -> str:
    fates, mu = method.course.fates, method.plan.method.mu
    failed = sorted((fate.round, node) for node, fate in fates.items() if fate.status in FAILURES)
    round_, node = failed[0]
    what = fates[node].reason
    if fates[node].boots:
        what += f" ({len(failed)} of {len(fates)} stopped, first {label(node)} in round {round_})"
    fix = f"lower mu (now {mu})" if mu else "raise forgetting, or lower the penalty"
    if any(fault.kind in ("noise", *SENSOR_FAULTS) for fault in method.plan.faults):
        fix += ", or weaken the faults"
    return f"{method.name} diverged: {what}; {fix}."


def _sensor_findings(sensor: str, notes: dict[str, Any]) -> list[str]:
    if stuck := notes["stuck"]:
        return [
            f"Sensor {sensor} seems stuck: it reads {stuck['value']:g} for {stuck['steps']:,} steps from step "
            f"{stuck['from_step']:,}. If so, exclude that value with data.missing or data.valid."
        ]
    if values := ", ".join(f"{value:g}" for value in notes["far_values"]):
        advice = "If that marks a gap, add it to data.missing."
        return [f"Sensor {sensor} repeatedly reads {values}, far from all else. {advice}"]
    return []


def theory_notes(result: Result) -> list[str]:
    """Each once, with the methods that it is about."""
    about: dict[str, list[str]] = {}
    for name, method in result.items():
        theory = method.summary.get("predicted", {})
        note = "Theory finds it unstable." if theory.get("status") == "diverged" else theory.get("note")
        if note and method.plan.signal:
            about.setdefault(note, []).append(name)
    return [note if len(names) == len(result) else f"{', '.join(names)}: {note}" for note, names in about.items()]


def _theory_findings(name: str, summary: Summary) -> list[str]:
    lines = []
    if note := summary.get("best_step", {}).get("note"):
        lines.append(f"{name}: {note}.")
    if (bounds := summary.get("stability")) and "penalty" in bounds:
        lines.append(f"{name}: at this mu, the mean converges for a penalty below {bounds['penalty']:g}.")
    if two := summary.get("two_nodes"):
        a, b = two["optimal_own_weights"]
        lines.append(
            f"{name}: the two-node closed form gives EMSE {level(two['emse_db'])} dB; the optimum is "
            f"{level(two['optimal_emse_db'])} dB, with the nodes keeping {a:.4f} and {b:.4f} for themselves."
        )
    return lines
