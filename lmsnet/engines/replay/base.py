"""What the replays of both schedules share: seating the sessions, and comparing with what was saved."""

import numpy as np

from lmsnet.engines.collector import MetricsCollector
from lmsnet.engines.replay.sessions import Session
from lmsnet.engines.simulated_node import SimulatedNode
from lmsnet.results.method_run import MethodRun
from lmsnet_node.arrays import Array
from lmsnet_node.build import Builder
from lmsnet_node.errors import require
from lmsnet_node.graph import NodeId
from lmsnet_node.migration import read_memory
from lmsnet_node.round.runner import RoundDone
from lmsnet_node.sources.samples import Source

INCOMPLETE = "the logs are incomplete, so the replay cannot reach the end; collect every host's"


class Replay:
    """Each session has a seat, as a single node has in the array engine. The logs say whose mail it gets."""

    def __init__(self, builder: Builder, sessions: list[Session], sources: dict[NodeId, Source]) -> None:
        self._builder, self._sessions, plan = builder, sessions, builder.plan
        self._sources = {k: sources.get(k) or builder.synthetic(k) for k in plan.layout.nodes}
        self._rounds = max((session.stop for session in sessions), default=0)
        self._training_rounds = plan.run.training_rounds or 0
        self._meter = MetricsCollector(plan, 1, lambda share: None, self._rounds)
        self._weights: dict[NodeId, Array] = {}
        self._differences: list[float] = []

    def run(self, measured: MethodRun) -> MethodRun:
        """Its extras give the largest difference from any weight that a node saved."""
        with np.errstate(all="ignore"):
            self._play_all()
        self._meter.finish()
        results = {k: result.with_weights(self._weights.get(k)) for k, result in measured.node_results.items()}
        require(not any(session.saved for session in self._sessions), INCOMPLETE)
        extras = {"largest_difference": max(self._differences, default=None)}
        return MethodRun(self._meter.sums, results, measured.faults, extras=extras, history=self._meter.history)

    def _play_all(self) -> None:
        raise NotImplementedError

    def _seated(self, session: Session) -> Session:
        session.seat = SimulatedNode([session.node], self._builder.runner([session.node]), self._sources[session.node])
        if session.memory:
            session.seat.runner.load(read_memory(session.memory))
        session.seat.runner.restart(session.start)
        return session

    def _recall(self, session: Session, round_: int) -> None:
        self._count(session, session.seat.runner.recall(round_, session.seat.source.take(round_)))

    def _count(self, session: Session, done: RoundDone) -> None:
        learner = session.seat.runner.learner
        if session.counts_from <= done.round < session.stop:
            self._meter.gauge([session.node], learner.filter).add(done)
        if session.saved and session.saved[0] == done.round + 1:
            self._weights[session.node] = learner.weights
            self._differences.append(float(abs(learner.weights - session.saved[1]).max()))
            session.saved = None
