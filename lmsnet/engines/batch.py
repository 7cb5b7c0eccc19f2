"""One batch of trials, carried through the virtual network as a leading array axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lmsnet.engines.events import Process, VirtualNetwork
from lmsnet.results.error_sums import ErrorSums, Spread
from lmsnet.results.method_run import KEPT_TRIALS, MethodRun, NodeResult
from lmsnet_coordinator.assembly import NetworkAssembly
from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.metrics import as_rows, measure
from lmsnet_node.protocols.member import Member
from lmsnet_node.settings import Plan
from lmsnet_node.sources.recorded import Recorded

MEASURED_AT_ONCE = 65_536  # numbers
ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Batch:
    plan: Plan
    index: int
    trials: int
    code: Path | None = None
    recording: Sequence[Recorded] = ()

    def run(self, progress: Callable[[float], None] | None = None) -> MethodRun:
        # Unless a fault is timed, the pace changes no number, and a slow one would cost heartbeats.
        plan = self.plan if self.plan.has_timed_faults else replace(self.plan, run=replace(self.plan.run, rate_hz=0))
        # A single trial has no leading axis, and so does the very arithmetic of a real node.
        assembly = NetworkAssembly(plan, self.code, (self.trials,) if self.trials > 1 else (), self.index)
        meter = Meter(plan, self.trials, progress)
        network = VirtualNetwork(assembly, meter.drain, dict(enumerate(self.recording)))
        network.run()
        node_results = {k: _node_result(process, self.trials) for k, process in network.processes.items()}
        return MethodRun(meter.sums, node_results, network.faults_done, self.trials, meter.spread.moments())


class Meter:
    def __init__(self, plan: Plan, trials: int, progress: Callable[[float], None] | None) -> None:
        self.sums, self.spread = ErrorSums.of(plan), Spread(plan, trials)
        self._progress = progress
        self._share = 1 / (len(plan.members) * (plan.run.rounds or 1))
        self._enough = min(max(MEASURED_AT_ONCE // (trials * plan.model.taps * plan.most_samples), 1), 256)
        self._done = dict.fromkeys(plan.members, 0)  # after a resume, some rounds come twice
        self._rows: dict[NodeId, list[Array]] = {member: [] for member in plan.members}

    def drain(self, member: Member, is_last: bool) -> None:
        if len(member.outcomes) < self._enough and not is_last:
            return
        outcomes = [outcome for outcome in member.outcomes if outcome.round >= self._done[member.id]]
        member.outcomes, member.events = [], []
        rows = self._rows[member.id]
        if outcomes:
            self._done[member.id] = outcomes[-1].round + 1
            counts, *by_trial = measure(outcomes, member.learner.filter)
            errors = np.stack(by_trial, axis=1).reshape(len(outcomes), 3, -1)
            rows.append(as_rows(outcomes, [counts, *errors.mean(axis=2).T]))
            if member.id >= 0:
                self.spread.add(rows[-1][:, 0], errors)
            if self._progress:
                self._progress(len(outcomes) * self._share)
        if rows and (is_last or len(rows) * self._enough >= ROWS_AT_ONCE):
            self.sums.add(member.id, np.concatenate(rows))
            rows.clear()


def _node_result(process: Process, trials: int) -> NodeResult:
    if not hasattr(process, "member"):
        return NodeResult(process.state if process.boots else "not run", process.boots, reason=process.reason)
    member = process.member
    node_result = NodeResult(process.state, process.boots, member.round, process.reason, dict(member.dropped))
    if process.state not in ("diverged", "crashed"):
        node_result.read_learner(member.learner.save())
        if (model := member.learner.model) is not None:
            weights = model.reshape(trials, -1)
            node_result.weights, node_result.by_trial = weights.mean(axis=0), weights[:KEPT_TRIALS]
    return node_result
