"""One batch of trials, carried through an engine as a leading array axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lmsnet.engines.arrays import ArrayEngine
from lmsnet.engines.events import Process, VirtualNetwork
from lmsnet.engines.meter import Meter
from lmsnet.engines.rehearsal import Verdict, rehearse
from lmsnet.results.error_sums import ErrorSums
from lmsnet.results.method_run import KEPT_TRIALS, MethodRun, NodeResult
from lmsnet_coordinator.assembly import NetworkAssembly
from lmsnet_node.errors import Diverged
from lmsnet_node.faults.kinds import Delay, Slow
from lmsnet_node.graph import NodeId
from lmsnet_node.member.events import Poll, Waited
from lmsnet_node.member.member import Member
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.settings import Plan
from lmsnet_node.sources.recorded import Recorded
from lmsnet_node.streams import BLOCK

CROWD, CROWDED_BLOCK = 64, 16  # nodes beyond which several trials draw this few rounds ahead, to save memory


def block_length(plan: Plan, trials: int) -> int:
    return CROWDED_BLOCK if trials > 1 and len(plan.members) > CROWD else BLOCK


@dataclass(frozen=True)
class Batch:
    plan: Plan
    index: int
    trials: int
    code: Path | None = None
    recording: Sequence[Recorded] = ()

    def run(self, progress: Callable[[float], None] = lambda share: None) -> MethodRun:
        """In arrays, unless timing matters. It does once a member diverges or crashes, so then it starts anew."""
        verdict = rehearse(self._assembly(self.plan)) if self.plan.method.users_classes else Verdict()
        if verdict.fails_anyway and (single := replace(self, trials=1).run(progress)).status == "crashed":
            return single
        if verdict.mistake:
            crashed = {k: NodeResult("crashed", reason=verdict.mistake) for k in self.plan.layout.nodes}
            return MethodRun(ErrorSums.of(self.plan), crashed, trials=self.trials)
        run = self._by_either(progress, None if verdict.may_group else False)
        run.remark = verdict.remark
        return run

    def _by_either(self, progress: Callable[[float], None], grouped: bool | None) -> MethodRun:
        if not self.plan.depends_on_timing:
            meter = Meter(self.plan, self.trials, progress)
            try:
                return self.in_arrays(meter, grouped)
            except Exception as error:
                if not (isinstance(error, Diverged) or self.plan.users_classes):
                    raise
            progress(-meter.reported)
        return self.by_events(Meter(self.plan, self.trials, progress))

    def in_arrays(self, meter: Meter, grouped: bool | None = None) -> MethodRun:
        engine = ArrayEngine(self._assembly(self.plan), self.recording, grouped)
        engine.run(meter)
        results: dict[NodeId, NodeResult] = {}
        for seat in engine.seats:
            finished = NodeResult("finished", 1, self.plan.run.rounds or 0)
            results.update(
                zip(seat.nodes, self._with_models(finished, seat.participant.learner, len(seat.nodes)), strict=True)
            )
        return self._method_run(meter, {member: results[member] for member in self.plan.members}, [])

    def by_events(self, meter: Meter) -> MethodRun:
        def watch(member: Member, poll: Poll) -> None:
            for done in poll.rounds:
                meter.gauge([member.id], member.learner.filter).add(done)
            for event in poll.events:
                if isinstance(event, Waited):
                    meter.timing.add_wait(member.id, event)

        plan = self.plan
        if not (plan.has_timed_faults or plan.method.runs_free):  # a pace would only cost heartbeats
            plan = replace(plan, run=replace(plan.run, rate_hz=0))
        network = VirtualNetwork(self._assembly(plan), watch, dict(enumerate(self.recording)))
        network.run()
        results = {k: self._of_process(process) for k, process in network.processes.items()}
        run = self._method_run(meter, results, network.faults_done)
        if plan.faults_of(Delay) or plan.faults_of(Slow):  # otherwise virtual time only shows the timetable
            run.take_timing(meter.timing)
            run.rounds_per_s = meter.timing.rounds_per_s()
        return run

    def _assembly(self, plan: Plan) -> NetworkAssembly:
        shape = (self.trials,) if self.trials > 1 else ()
        return NetworkAssembly(plan, self.code, shape, self.index, block_length(plan, self.trials))

    def _method_run(self, meter: Meter, results: dict[NodeId, NodeResult], faults: list[dict[str, Any]]) -> MethodRun:
        meter.finish()
        return MethodRun(meter.sums, results, faults, self.trials, meter.spread.moments(), history=meter.history)

    def _of_process(self, process: Process) -> NodeResult:
        if not hasattr(process, "member"):
            return NodeResult(process.state if process.boots else "not run", process.boots, reason=process.reason)
        member = process.member
        result = NodeResult(process.state, process.boots, member.position.round, process.reason, dict(member.dropped))
        return result if process.state in ("diverged", "crashed") else self._with_models(result, member.learner, 1)[0]

    def _with_models(self, common: NodeResult, learner: Learner, nodes: int) -> list[NodeResult]:
        """A result for each of the learner's nodes."""
        results = [replace(common) for _ in range(nodes)]
        memory, weights = learner.save(), learner.weights.reshape(nodes, self.trials, -1)
        has_model = np.any(learner.state.reshape(nodes, -1), axis=1)
        for at, result in enumerate(results):
            result.read_learner(memory, slice(at * self.trials, (at + 1) * self.trials))
            if has_model[at]:
                result.weights, result.by_trial = weights[at].mean(axis=0), weights[at, :KEPT_TRIALS]
        return results
