"""What a reader should know besides the tables, in sentences."""

import math
from collections import Counter

from lmsnet.basics.text import counted, listed
from lmsnet.data.recording import REFUSED, describe_refusals
from lmsnet.results.method_run import FAILURES
from lmsnet.results.result import MOST_NAMED, Analysis, MethodResult
from lmsnet.results.summary_types import Summary
from lmsnet.results.tables import level
from lmsnet.results.timing import describe_holdup
from lmsnet_node.faults.kinds import Lie
from lmsnet_node.graph import label
from lmsnet_node.metrics import FALLING, RISING
from lmsnet_node.settings.run import DEFAULT_RATE_HZ


def findings(result: Analysis) -> list[str]:
    lines = []
    for name, method in result.items():
        if method.run.status == "diverged":
            lines.append(_divergence(method))
        if method.run.remark:
            lines.append(f"{name}: {method.run.remark}")
        lines += _cut_off(method) + _barring(method) + _pace(method) + _theory_findings(name, method.summary)
    for trend, fix in ((FALLING, "raise run.rounds or the step size"), (RISING, "it may be unstable")):
        if unsettled := [name for name, method in result.items() if method.trend == trend]:
            lines.append(f"{', '.join(unsettled)}: {trend}, so not steady; {fix}.")
    if scored := result.first.plan.run.score_nodes:
        left_out = [str(k) for k in result.first.plan.layout.nodes if k not in scored]
        few = f"leave out {'node' if len(left_out) == 1 else 'nodes'} {', '.join(left_out)}"
        cover = few if len(left_out) <= MOST_NAMED else f"cover {counted(len(set(scored)), 'node')}"
        lines += [f"The methods' figures {cover}, by score_nodes."] * bool(left_out)
    lines += result.left_out_notes() + _sensor_findings(result)
    fit = result.first.fit
    has_samples = result.first.main != "predicted" and not result.run_folder.manifest["sweep"]
    if fit and fit.mse_db is not None and has_samples:
        lines.append(
            f"Batch least squares, with hindsight: MSE {level(fit.mse_db)} dB with one model for all nodes, "
            f"{level(fit.own_mse_db)} dB with one each."
        )
    return lines


def _cut_off(method: MethodResult) -> list[str]:
    nodes = [k for k, node in method.summary["nodes"].items() if node.get("heard_nobody")]
    named = [k if method.entry.sensors[int(k)] == k else f"{k} ({method.entry.sensors[int(k)]})" for k in nodes]
    who = f"{'node' if len(named) == 1 else 'nodes'} {', '.join(named[:20])}{', ...' * (len(named) > 20)}"
    return [f"{method.name}: {who} heard nobody, and so learnt alone; check the links."] if named else []


def _barring(method: MethodResult) -> list[str]:
    refused: Counter[int] = Counter()
    for result in method.run.node_results.values():
        refused.update({int(sender): math.ceil(count) for sender, count in result.barred.items()})
    named = [f"{count:,} from {label(sender)}" for sender, count in refused.most_common(MOST_NAMED)]
    rest = [f"fewer from {counted(len(refused) - MOST_NAMED, 'other')}"] * (len(refused) > MOST_NAMED)
    per_trial = " in the mean trial" if method.run.trials > 1 else ""
    return [f"{method.name}: the guard refused messages{per_trial}: {', '.join(named + rest)}."] if named else []


def _pace(method: MethodResult) -> list[str]:
    plan, run = method.plan, method.run
    if holdup := describe_holdup(run.waits, run.held_up_by):
        would_gain = (run.rounds_per_s or 0) < 0.9 * (plan.rate_hz or DEFAULT_RATE_HZ)
        has_remedy = would_gain and not plan.method.protocol_class.needs_lockstep
        return [f"{method.name}: {holdup}" + ('; with schedule = "async" they would not.' if has_remedy else ".")]
    skipped = {k: run.node_results[k].skipped_rounds / (plan.run.training_rounds or 1) for k in run.sound}
    named = [f"node {k} {share:.0%}" for k, share in skipped.items() if share > 0.005]
    shares = ", ".join(named[:MOST_NAMED]) + ", ..." * (len(named) > MOST_NAMED)
    fate = "skipped, with their samples" if plan.signal else "skipped, so their rows were predicted but not learnt"
    return [f"{method.name}: rounds that came too fast were {fate}: {shares}."] if named else []


def _divergence(method: MethodResult) -> str:
    node_results, mu = method.run.node_results, method.plan.method.mu
    failed = sorted(
        (node_result.round, node) for node, node_result in node_results.items() if node_result.status in FAILURES
    )
    round_, node = failed[0]
    what = node_results[node].reason
    if node_results[node].boots:
        what += f" ({len(failed)} of {len(node_results)} stopped, first {label(node)} in round {round_})"
    fix = f"lower mu (now {mu})" if mu else "raise forgetting, or lower the penalty"
    liars = {k for fault in method.plan.faults_of(Lie) if fault.round <= round_ for k in fault.members()}
    if liars and not method.plan.method.guard:
        who = listed([label(liar) for liar in sorted(liars)])
        return f"{method.name} diverged after {who} began to lie: {what}; guard = true keeps such lies out."
    if method.plan.has_distorting_faults:
        fix += ", or weaken the faults"
    return f"{method.name} diverged: {what}; {fix}."


def _sensor_findings(result: Analysis) -> list[str]:
    """What the gate refused, or where no method has it, what it would have been wise to."""
    method = next((method for method in result.values() if method.plan.method.guard), result.first)
    lines = []
    for node in method.summary["nodes"].values():
        sensor, notes = node["name"], node.get("data", {})
        if refused := notes.get("refused"):
            rows = f"{counted(node['refused_rows'], 'row')} not learnt, for " if node["refused_rows"] else ""
            is_stuck = any(note["why"] == "stuck" for note in refused)
            advice = " If it is normal for it to stand still, set data.may_be_flat." if is_stuck else ""
            lines.append(f"Sensor {sensor}: {rows}{describe_refusals(refused)}.{advice}")
        elif node["refused_rows"]:
            lines.append(f"{method.name}: node {sensor} refused {counted(node['refused_rows'], 'row')}.")
        elif doubted := notes.get("doubted"):
            lines.append(f"Sensor {sensor} has {describe_refusals(doubted)}, which guard = true would keep out.")
    if any(notes.get("refused") for notes in method.entry.sensor_notes or []):
        lines.append(f"{method.entry.samples}/{REFUSED} in the run folder lists every refused reading.")
    return lines


def theory_notes(result: Analysis) -> list[str]:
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
