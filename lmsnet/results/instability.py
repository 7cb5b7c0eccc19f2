"""Finds, when a run is over, the nodes that were running away too slowly to stop themselves."""

from lmsnet.results.baselines import BatchFit
from lmsnet.results.error_sums import STEADY
from lmsnet.results.method_run import MethodRun
from lmsnet_node.divergence import ENDED_UNSTABLE, ends_unstable
from lmsnet_node.settings import Plan


def mark_unstable(plan: Plan, run: MethodRun, fit: BatchFit | None) -> None:
    for node in run.sound:
        if fit and ends_unstable(plan, run.sums.levels([node], STEADY)[0], fit.target_power.max()):
            result = run.node_results[node] = run.node_results[node].with_weights(None)
            result.status, result.reason = "diverged", ENDED_UNSTABLE
