"""The array engine: all nodes take each round together, with no clock. It serves while no member comes or goes."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod

import numpy as np

from lmsnet.engines import groups
from lmsnet.engines.collector import Meter
from lmsnet.engines.samples import RecordedLanes, Supply
from lmsnet.engines.simulated_node import Seat, exchange_by_mail
from lmsnet_node import compiled
from lmsnet_node.build import Assembly
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.protocols.base import Reach
from lmsnet_node.round.send import Token
from lmsnet_node.sources.recorded import Recorded
from lmsnet_node.sources.samples import Source

SAVED_PER_NUMBER_S = 2e-9  # by compiling, on each number that a filter keeps
LANE_COSTS = 150  # a compiled lane costs as much as so many numbers save


class ArrayEngine:
    def __init__(
        self,
        assembly: Assembly,
        recording: Sequence[Recorded] = (),
        grouped: bool | None = None,
        supply: Supply | None = None,
    ) -> None:
        """By default nodes form groups where that is quicker."""
        self._assembly, self._recording, plan = assembly, recording, assembly.plan
        self._supply, self._chunk_rounds = supply or Supply(), plan.run.rounds or 1
        alike = groups.alike(assembly) if groups.can_be_grouped(assembly) else []
        self.is_grouped = bool(alike) and (groups.is_worth_grouping(assembly, alike) if grouped is None else grouped)
        parts = alike if self.is_grouped else [[member] for member in plan.members]
        self.seats = [Seat(nodes, assembly.participant(nodes), self._source(nodes)) for nodes in parts]
        for seat in self.seats:
            self._speed_up(seat)
        if self.is_grouped:
            self._exchange = groups.Board(self.seats, prod(assembly.trials)).exchange
        else:
            self._exchange, by_id = exchange_by_mail, dict(zip(plan.members, self.seats, strict=True))
            for seat in self.seats:
                seat.senders = {k: by_id[k] for k in seat.participant.peers}

    def _speed_up(self, seat: Seat) -> None:
        """Many lanes of a vector are quick in numpy. Those of a matrix are not."""
        plan, learner = self._assembly.plan, seat.participant.learner
        if learner.filter.kept and learner.state.ndim > 1:
            rows = len(plan.layout.nodes) * plan.run.trials * (plan.run.rounds or 0) * plan.run.samples_per_round
            numbers = sum(getattr(learner.filter, name)[0].size for name in learner.filter.kept)
            if compiled.repays(learner.filter, rows * (numbers - LANE_COSTS) * SAVED_PER_NUMBER_S):
                learner.adapt_many = partial(compiled.adapt_many, learner.filter, in_parts=self._supply.in_parts)

    def _source(self, nodes: Sequence[NodeId]) -> Source:
        if self._recording and COORDINATOR not in nodes:
            return self._recording[nodes[0]] if len(nodes) == 1 else RecordedLanes([self._recording[k] for k in nodes])
        if COORDINATOR in nodes:
            return self._assembly.source(COORDINATOR)
        source = self._supply.source(self._assembly, nodes)
        self._chunk_rounds = source.rounds
        return source

    def run(self, meter: Meter) -> None:
        with np.errstate(all="ignore"):
            for _ in self.steps(meter):
                pass

    def steps(self, meter: Meter) -> Iterator[None]:
        """Pauses after each chunk of samples. Raises Diverged as soon as any node does."""
        plan, play = self._assembly.plan, self.play
        gauges = [(seat, meter.gauge(seat.nodes, seat.participant.learner.filter).add) for seat in self.seats]
        rounds, training_rounds = plan.run.rounds or 0, plan.run.training_rounds or 0
        for start in range(0, rounds, self._chunk_rounds):
            for round_ in range(start, min(start + self._chunk_rounds, rounds)):
                if round_ < training_rounds:
                    play(round_)
                    for seat, add in gauges:
                        add(seat.participant.end())
                else:
                    for seat, add in gauges:
                        add(seat.participant.recall(round_, seat.source.take(round_)))
            yield

    def play(self, round_: int) -> None:
        (self._lap if self._assembly.plan.reach is Reach.RING else self._round)(round_)

    def _round(self, round_: int) -> None:
        for seat in self.seats:
            seat.begin(round_)
        while sharing := [seat for seat in self.seats if seat.participant.share]:
            if len(sharing) < len(self.seats):
                done, busy = next(seat for seat in self.seats if seat not in sharing), sharing[0]
                raise TypeError(
                    f"{busy.participant.protocol.name} must make equally many exchanges on every node; in round "
                    f"{round_}, node {done.nodes[0]} made {done.participant.exchange + 1} and node {busy.nodes[0]} more"
                )
            self._exchange(sharing)

    def _lap(self, lap: int) -> None:
        before, has_peers = self.seats[-1], len(self.seats) > 1
        for seat in self.seats:
            sender = before.nodes[0]
            told, overshoots = before.participant.dispatch.told_state(), before.participant.dispatch.overshoots
            token = Token(sender, lap - (sender > seat.nodes[0]), told, overshoots)
            seat.participant.visit(lap, seat.source.take(lap), token if has_peers else None, False, has_peers)
            before = seat
