"""Finds, when a run is over, the nodes that were running away too slowly to stop themselves."""

from lmsnet.results.baselines import BatchFit
from lmsnet.results.error_sums import STEADY
from lmsnet.results.method_run import MethodRun
from lmsnet_node.arrays import decibels
from lmsnet_node.protocols.learner import UNSTABLE_DB
from lmsnet_node.settings import Plan
from lmsnet_node.settings.fault import SENSOR_FAULTS


def mark_unstable(plan: Plan, run: MethodRun, fit: BatchFit | None) -> None:
    """A step just past the bound may not run away before the run ends. It is still no result."""
    has_other_cause = any(fault.kind in ("noise", *SENSOR_FAULTS) for fault in plan.faults)
    if fit is None or plan.signal is None or has_other_cause:
        return
    zero_db = decibels(fit.target_power.max())
    for node in run.counted:
        steady_db = run.sums.levels([node], STEADY)[0]
        if steady_db is not None and zero_db is not None and steady_db > zero_db + UNSTABLE_DB:
            node_result = run.node_results[node] = run.node_results[node].with_weights(None)
            node_result.status, node_result.reason = (
                "diverged",
                f"its steady error is over {UNSTABLE_DB} dB above the data",
            )
