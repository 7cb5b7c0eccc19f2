"""What every schedule is, and what they share: ending a round, snapshots, recall, and leaving."""

from math import inf
from typing import Protocol

from lmsnet_node.member.events import Snapshot
from lmsnet_node.member.membership import Membership, Watcher
from lmsnet_node.member.messages import Payload, Status
from lmsnet_node.member.peers import Peer
from lmsnet_node.member.position import ENDLESS, FINISHED
from lmsnet_node.member.timetable import Timetable
from lmsnet_node.memory import Checkpointed, Memory
from lmsnet_node.protocols.base import Reach
from lmsnet_node.protocols.participant import Participant, RoundDone
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Source

SOURCE = "source"  # where a snapshot keeps what a live source has learnt of its sensor


class Schedule(Watcher, Protocol):
    """Decides when an exchange is over."""

    def on_payload(self, peer: Peer, payload: Payload, now: float) -> None: ...

    def on_status(self, peer: Peer, status: Status, now: float) -> None: ...

    def work(self, now: float) -> float:
        """Make what progress is possible, at most one round, and say when there will be more to do."""


class Rounds:
    def __init__(self, plan: Plan, membership: Membership, participant: Participant, source: Source) -> None:
        self.membership, self.participant, self.source = membership, participant, source
        self._position, self._output = membership.position, membership.output
        is_ring = plan.reach is Reach.RING
        self.timetable = Timetable(plan.run.rate_hz, startup_rounds=2 if is_ring else plan.layout.diameter + 1)
        self._saved: Checkpointed = participant.learner if is_ring else participant
        self._wants_snapshot = False

    def end(self, done: RoundDone, keeps_step: bool = False) -> None:
        self._output.rounds.append(done)
        self._position.end_round(keeps_step)
        if self._wants_snapshot:
            self._output.snapshot = self.snapshot()

    def snapshot(self) -> Snapshot | None:
        self._wants_snapshot = self._position.is_mid_round
        if self._wants_snapshot:
            return None
        of_source = {SOURCE: self.source.save()} if isinstance(self.source, Checkpointed) else {}
        return Snapshot(self._position.round, self.participant.learner.model, self._saved.save() | of_source)

    def resume(self, round_: int, memory: Memory) -> None:
        self._saved.load(memory)
        if isinstance(self.source, Checkpointed) and SOURCE in memory:
            self.source.load(memory[SOURCE])
        self._position.seek(round_)

    def after_training(self, schedule: Schedule, now: float) -> float:
        """Recall with frozen weights, then linger while a neighbour may still need something resent."""
        position = self._position
        if position.round < position.rounds:
            if position.rounds == ENDLESS and now < (due := self.timetable.due(position.round)):
                return due
            self.end(self.participant.recall(position.round, self.source.take(position.round), now))
            return now
        if position.phase is not FINISHED:
            position.finish()
            self.membership.announce(schedule.audience(now))
            return now
        self._output.is_done = not any(
            peer.alive and peer.phase is not FINISHED and peer.step <= position.step
            for peer in self.membership.peers.values()
        )
        return inf
