"""One batch of trials, carried through an engine as a leading array axis."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lmsnet.engines.arrays import ArrayEngine
from lmsnet.engines.collector import MetricsCollector
from lmsnet.engines.events import Process, VirtualNetwork
from lmsnet.engines.lane_check import Verdict, check_vectorisation
from lmsnet.engines.samples import SampleCache
from lmsnet.results.error_sums import ErrorSums
from lmsnet.results.method_run import KEPT_TRIALS, MethodRun, NodeResult
from lmsnet_coordinator.build import NetworkAssembly
from lmsnet_node.errors import Diverged
from lmsnet_node.faults.kinds import Delay, SensorFault, Slow
from lmsnet_node.graph import NodeId
from lmsnet_node.member.events import Poll, Waited
from lmsnet_node.member.member import Member
from lmsnet_node.round.learner import Learner
from lmsnet_node.settings import Plan
from lmsnet_node.sources.recorded import Recorded
from lmsnet_node.streams import BLOCK
from lmsnet_node.table import each_of

CROWD, SHORTEST_BLOCK, DRAWN_AHEAD = 64, 16, 10_000_000  # nodes, rounds and numbers
LARGE_BLOCK = 4_000_000


def block_length(plan: Plan, trials: int) -> int:
    """Several trials of a crowd draw fewer rounds ahead, to save memory."""
    if trials == 1 or len(plan.members) <= CROWD:
        return BLOCK
    affordable = DRAWN_AHEAD // (len(plan.layout.nodes) * trials * (plan.model.taps + 2) * plan.most_samples)
    return min(max(2 ** affordable.bit_length() // 2, SHORTEST_BLOCK), BLOCK // 2)


def run_together(batches: Sequence["Batch"], cores: int, progress: Callable[[float], None]) -> list[MethodRun]:
    """Batches that take the same samples. They take turns, a chunk of those at a time."""
    runs: dict[int, MethodRun] = {}
    np.empty(LARGE_BLOCK)  # once one has been freed, glibc stops returning smaller ones to the kernel in each round
    with SampleCache(cores) as supply, np.errstate(all="ignore"):
        under_way = {
            at: batch.steps(supply, lambda share: progress(share / len(batches))) for at, batch in enumerate(batches)
        }
        while under_way:
            for at, steps in list(under_way.items()):
                try:
                    next(steps)
                except StopIteration as end:
                    runs[at] = end.value
                    del under_way[at]
    return [runs[at] for at in range(len(batches))]


@dataclass(frozen=True)
class Batch:
    plan: Plan
    index: int
    trials: int
    code: Path | None = None
    recording: Sequence[Recorded] = ()

    @property
    def samples(self) -> str | None:
        """The same for all batches that take the same synthetic samples, round by round."""
        plan, run = self.plan, self.plan.run
        if not plan.signal or plan.depends_on_timing:
            return None
        drawn = plan.signal, run.seed, run.rounds, run.samples_per_round, run.score_against, plan.layout.nodes
        faults = plan.faults_of(SensorFault)
        is_gated = plan.method.guard and (faults or any(each_of(plan.signal.impulse_rate)))
        return repr(
            (self.index, self.trials, block_length(plan, self.trials), drawn, faults, bool(is_gated), self.code)
        )

    def run(self, progress: Callable[[float], None] = lambda share: None) -> MethodRun:
        return run_together([self], 1, progress)[0]

    def steps(self, supply: SampleCache, progress: Callable[[float], None]) -> Generator[None, None, MethodRun]:
        """In arrays, unless timing matters. It does once a member diverges or crashes, so then it starts anew."""
        verdict = check_vectorisation(self._builder(self.plan)) if self.plan.method.users_classes else Verdict()
        if verdict.fails_anyway and (single := replace(self, trials=1).run(progress)).status == "crashed":
            return single
        if verdict.mistake:
            crashed = {k: NodeResult("crashed", reason=verdict.mistake) for k in self.plan.layout.nodes}
            return MethodRun(ErrorSums.of(self.plan), crashed, trials=self.trials)
        run, meter = None, MetricsCollector(self.plan, self.trials, progress)
        try:
            if not self.plan.depends_on_timing:
                engine = self.engine(None if verdict.may_group else False, supply)
                yield  # so that all have asked for their sources before any reads one
                yield from engine.steps(meter)
                run = self._of_engine(engine, meter)
        except Exception as error:
            if not (isinstance(error, Diverged) or self.plan.users_classes):
                raise
            progress(-meter.reported)
            meter = MetricsCollector(self.plan, self.trials, progress)
        run = run or self.by_events(meter)
        run.remark = verdict.remark
        return run

    def engine(self, grouped: bool | None, supply: SampleCache | None = None) -> ArrayEngine:
        return ArrayEngine(self._builder(self.plan), self.recording, grouped, supply)

    def in_arrays(self, meter: MetricsCollector, grouped: bool | None = None) -> MethodRun:
        (engine := self.engine(grouped)).run(meter)
        return self._of_engine(engine, meter)

    def _of_engine(self, engine: ArrayEngine, meter: MetricsCollector) -> MethodRun:
        results: dict[NodeId, NodeResult] = {}
        for seat in engine.seats:
            finished = NodeResult("finished", 1, self.plan.run.rounds or 0)
            results.update(
                zip(seat.nodes, self._with_models(finished, seat.runner.learner, len(seat.nodes)), strict=True)
            )
        return self._method_run(meter, {member: results[member] for member in self.plan.members}, [])

    def by_events(self, meter: MetricsCollector) -> MethodRun:
        def watch(member: Member, poll: Poll) -> None:
            for done in poll.rounds:
                meter.gauge([member.id], member.learner.filter).add(done)
            for event in poll.events:
                if isinstance(event, Waited):
                    meter.timing.add_wait(member.id, event)

        plan = self.plan
        if not (plan.has_timed_faults or plan.method.is_async):  # a pace would only cost heartbeats
            plan = replace(plan, run=replace(plan.run, rate_hz=0))
        network = VirtualNetwork(self._builder(plan), watch, dict(enumerate(self.recording)))
        network.run()
        results = {k: self._of_process(process) for k, process in network.processes.items()}
        run = self._method_run(meter, results, network.faults_done)
        if plan.faults_of(Delay) or plan.faults_of(Slow):  # otherwise virtual time only shows the timetable
            run.take_timing(meter.timing)
            run.rounds_per_s = meter.timing.rounds_per_s()
        return run

    def _builder(self, plan: Plan) -> NetworkAssembly:
        shape = (self.trials,) if self.trials > 1 else ()
        return NetworkAssembly(plan, self.code, shape, self.index, block_length(plan, self.trials))

    def _method_run(
        self, meter: MetricsCollector, results: dict[NodeId, NodeResult], faults: list[dict[str, Any]]
    ) -> MethodRun:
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
