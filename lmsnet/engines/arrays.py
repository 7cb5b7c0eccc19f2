"""The array engine: all nodes take each round together, with no clock. It serves while no member comes or goes."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod

import numpy as np

from lmsnet.engines import groups
from lmsnet.engines.collector import MetricsCollector
from lmsnet.engines.samples import RecordedLanes, SampleCache
from lmsnet.engines.simulated_node import SimulatedNode, exchange_by_mail
from lmsnet_node import compiled
from lmsnet_node.build import Builder
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.protocols.base import Reach
from lmsnet_node.sources.recorded import Recorded
from lmsnet_node.sources.samples import Source

SAVED_PER_NUMBER_S = 2e-9  # by compiling, on each number that a filter keeps
LANE_COSTS = 150  # a compiled lane costs as much as so many numbers save


class ArrayEngine:
    def __init__(
        self,
        builder: Builder,
        recording: Sequence[Recorded] = (),
        grouped: bool | None = None,
        supply: SampleCache | None = None,
    ) -> None:
        """By default nodes form groups where that is quicker."""
        self._builder, self._recording, plan = builder, recording, builder.plan
        self._supply, self._chunk_rounds = supply or SampleCache(), plan.run.rounds or 1
        alike = groups.alike(builder) if groups.can_be_grouped(builder) else []
        self.is_grouped = bool(alike) and (groups.is_worth_grouping(builder, alike) if grouped is None else grouped)
        parts = alike if self.is_grouped else [[member] for member in plan.members]
        self.seats = [SimulatedNode(nodes, builder.runner(nodes), self._source(nodes)) for nodes in parts]
        for seat in self.seats:
            self._speed_up(seat)
        if self.is_grouped:
            self._exchange = groups.GroupExchange(self.seats, prod(builder.trials)).exchange
        else:
            self._exchange, by_id = exchange_by_mail, dict(zip(plan.members, self.seats, strict=True))
            for seat in self.seats:
                seat.senders = {k: by_id[k] for k in seat.runner.peers}

    def _speed_up(self, seat: SimulatedNode) -> None:
        """Many lanes of a vector are quick in numpy. Those of a matrix are not."""
        plan, learner = self._builder.plan, seat.runner.learner
        if learner.filter.kept and learner.state.ndim > 1:
            rows = len(plan.layout.nodes) * plan.run.trials * (plan.run.rounds or 0) * plan.run.samples_per_round
            numbers = sum(getattr(learner.filter, name)[0].size for name in learner.filter.kept)
            if compiled.repays(learner.filter, rows * (numbers - LANE_COSTS) * SAVED_PER_NUMBER_S):
                learner.adapt_many = partial(compiled.adapt_many, learner.filter, in_parts=self._supply.in_parts)

    def _source(self, nodes: Sequence[NodeId]) -> Source:
        if self._recording and COORDINATOR not in nodes:
            return self._recording[nodes[0]] if len(nodes) == 1 else RecordedLanes([self._recording[k] for k in nodes])
        if COORDINATOR in nodes:
            return self._builder.source(COORDINATOR)
        source = self._supply.source(self._builder, nodes)
        self._chunk_rounds = source.rounds
        return source

    def run(self, meter: MetricsCollector) -> None:
        with np.errstate(all="ignore"):
            for _ in self.steps(meter):
                pass

    def steps(self, meter: MetricsCollector) -> Iterator[None]:
        """Pauses after each chunk of samples. Raises Diverged as soon as any node does."""
        plan, play = self._builder.plan, self.play
        gauges = [(seat, meter.gauge(seat.nodes, seat.runner.learner.filter).add) for seat in self.seats]
        rounds, training_rounds = plan.run.rounds or 0, plan.run.training_rounds or 0
        for start in range(0, rounds, self._chunk_rounds):
            for round_ in range(start, min(start + self._chunk_rounds, rounds)):
                if round_ < training_rounds:
                    play(round_)
                    for seat, add in gauges:
                        add(seat.runner.end())
                else:
                    for seat, add in gauges:
                        add(seat.runner.recall(round_, seat.source.take(round_)))
            yield

    def play(self, round_: int) -> None:
        (self._lap if self._builder.plan.reach is Reach.RING else self._round)(round_)

    def _round(self, round_: int) -> None:
        for seat in self.seats:
            seat.begin(round_)
        while sharing := [seat for seat in self.seats if seat.runner.share]:
            if len(sharing) < len(self.seats):
                done, busy = next(seat for seat in self.seats if seat not in sharing), sharing[0]
                raise TypeError(
                    f"{busy.runner.protocol.name} must make equally many exchanges on every node; in round "
                    f"{round_}, node {done.nodes[0]} made {done.runner.exchange + 1} and node {busy.nodes[0]} more"
                )
            self._exchange(sharing)

    def _lap(self, lap: int) -> None:
        before, has_peers = self.seats[-1], len(self.seats) > 1
        for seat in self.seats:
            token = before.runner.sender.token(boot=0, step=0) if has_peers else None
            token_lap = lap - (before.nodes[0] > seat.nodes[0])
            seat.runner.visit(lap, seat.source.take(lap), token, token_lap, False, has_peers)
            before = seat
