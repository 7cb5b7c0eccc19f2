"""Finds, when a run is over, the nodes that were running away too slowly to stop themselves."""

from lmsnet.results.baselines import BatchFit
from lmsnet.results.course import Course
from lmsnet.results.ledger import STEADY
from lmsnet_node.arrays import decibels
from lmsnet_node.protocols.learner import UNSTABLE_DB
from lmsnet_node.settings import Plan
from lmsnet_node.settings.fault import SENSOR_FAULTS


def mark_unstable(plan: Plan, course: Course, fit: BatchFit | None) -> None:
    """A step just past the bound may not run away before the run ends. It is still no result."""
    has_other_cause = any(fault.kind in ("noise", *SENSOR_FAULTS) for fault in plan.faults)
    if fit is None or plan.signal is None or has_other_cause:
        return
    zero_db = decibels(fit.target_power.max())
    for node in course.counted:
        steady_db = course.ledger.levels([node], STEADY)[0]
        if steady_db is not None and zero_db is not None and steady_db > zero_db + UNSTABLE_DB:
            fate = course.fates[node] = course.fates[node].with_weights(None)
            fate.status, fate.reason = "diverged", f"its steady error is over {UNSTABLE_DB} dB above the data"
