"""A prediction in the shape of a measured run."""

import numpy as np

from lmsnet.results.error_sums import ErrorSums
from lmsnet.results.method_run import MethodRun, NodeResult
from lmsnet.theory import matrices, stability
from lmsnet.theory.prediction import NoTheory, Stretch, predict
from lmsnet_node.faults.kinds import ProcessFault
from lmsnet_node.runtime import binned_sums, files
from lmsnet_node.settings import Plan

THEORY_BESIDE_UP_TO = 128  # nodes; beyond that it takes long enough to be asked for


def predicted_run(plan: Plan, with_bounds: bool = False, with_best_step: bool = False) -> MethodRun:
    sums, nodes = ErrorSums.of(plan), plan.layout.nodes
    try:
        prediction = predict(plan)
    except NoTheory as reason:
        return MethodRun(sums, {k: NodeResult("no theory", 0) for k in nodes}, remark=f"No theory applies: {reason}.")
    extras = prediction.extras
    if with_bounds and stability.has_step_theory(plan):
        extras["stability"] = stability.stability(plan)
    if with_best_step:
        lacking = {"mu": None, "note": "only lms outside the convex ring has a theory of the best step"}
        extras["best_step"] = stability.best_step(plan) if stability.has_step_theory(plan) else lacking
    if not prediction.is_stable:
        node_results = {
            k: NodeResult("diverged", 0, reason="theory finds it unstable in the mean square") for k in nodes
        }
        return MethodRun(sums, node_results, extras=extras)
    for stretch in prediction.stretches:
        _enter(sums, plan, stretch)
    gone = prediction.stretches[-1].absent if prediction.stretches else nodes
    node_results = {
        k: NodeResult("killed" if k in gone else "finished", 0, plan.run.training_rounds or 0) for k in nodes
    }
    faults = [{"kind": f.kind, "node": f.node, "round": f.round} for f in plan.faults if f.is_a(ProcessFault)]
    return MethodRun(sums, node_results, faults, remark=" ".join(dict.fromkeys(prediction.notes)), extras=extras)


def _enter(sums: ErrorSums, plan: Plan, stretch: Stretch) -> None:
    rows = np.zeros((stretch.stop - stretch.start, len(files.COLUMNS)))
    rows[:, binned_sums.ROUND], rows[:, binned_sums.SAMPLES] = np.arange(stretch.start, stretch.stop), 1
    held = np.minimum(np.arange(len(rows)), len(stretch.levels) - 1)
    for node, noise_var in enumerate(matrices.noise_variances(plan)):
        if node not in stretch.absent:
            rows[:, binned_sums.EMSE :] = stretch.levels[held, :, node]
            rows[:, binned_sums.MSE] = rows[:, binned_sums.EMSE] + noise_var
            sums.add(node, rows)
