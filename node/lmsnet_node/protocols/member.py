"""What the rounds of every protocol share: sending, recording, snapshots, recall, and leaving."""

from collections.abc import Collection
from dataclasses import dataclass
from math import inf

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.memory import Checkpointed, Memory
from lmsnet_node.protocols.channel import Channel
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.protocols.messages import FINISHED, STEPS_PER_ROUND, Outcome, Payload, Snapshot, message_bytes
from lmsnet_node.protocols.presence import ENDLESS, Presence
from lmsnet_node.protocols.timetable import Timetable
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Samples, Source

SOURCE = "source"  # where a snapshot keeps what a live source has learnt of its sensor


@dataclass
class Parts:
    """What a member is made of."""

    plan: Plan
    id: NodeId
    boot: int  # random and above 0
    learner: Learner
    source: Source
    channel: Channel | None = None


class Member(Presence):
    """A node or the coordinator.

    A driver calls `receive` and `link_changed` as things happen, and `advance` after each of them and at
    `due_at` and `review_at`. It then records `events`, sends `outbox` (in that order) and takes `outcomes`.
    """

    def __init__(self, parts: Parts, remembered: Checkpointed, startup_rounds: int, now: float) -> None:
        super().__init__(parts.plan, parts.id, parts.boot, parts.channel, parts.learner.state.shape, now)
        self.learner, self.source, self.remembered = parts.learner, parts.source, remembered
        self.timetable = Timetable(parts.plan.run.rate_hz, startup_rounds)
        self.outcomes: list[Outcome] = []
        self.snapshot: Snapshot | None = None
        self.due_at = now
        self.done = self.is_mid_round = self._wants_snapshot = False
        self._messages = self._bytes = 0

    def _work(self, now: float) -> float:
        """Make what progress is possible, at most one round, and say when there will be more to do."""
        raise NotImplementedError

    # The driver's side.

    def request_snapshot(self) -> None:
        """Set `snapshot` now, or else when the present round ends."""
        self._wants_snapshot = self.is_mid_round
        if not self.is_mid_round:
            of_source = {SOURCE: self.source.save()} if isinstance(self.source, Checkpointed) else {}
            self.snapshot = Snapshot(self.round, self.learner.model, self.remembered.save() | of_source)

    def resume(self, round_: int, memory: Memory) -> None:
        """Start from a saved model. Running neighbours will still override its round and shared state."""
        self.remembered.load(memory)
        if isinstance(self.source, Checkpointed) and SOURCE in memory:
            self.source.load(memory[SOURCE])
        self.round, self.step = round_, round_ * STEPS_PER_ROUND - 1

    def advance(self, now: float) -> None:
        if now >= self.review_at:
            self._review(now)
            if now < self._quiet_until:
                self.due_at = self._quiet_until
                return
        self.due_at = self._work(now)
        if self.review_at == -inf:
            self._review(now)
            self.due_at = now

    # Helpers for the protocols.

    def send(self, to: Collection[NodeId], vector: Array | None, side: Array | None = None) -> None:
        data = Payload(self.id, self.boot, self.step, vector, side)
        self.outbox.append((to, data))
        for peer in to:
            self.peers[peer].last_sent = data
        self.count_sent(len(to), vector, side)

    def count_sent(self, copies: int, vector: Array | None, side: Array | None = None) -> None:
        """Resends and heartbeats are not counted, so that methods compare alike on any network."""
        self._messages += copies
        self._bytes += copies * message_bytes(vector, side)

    def complete_round(self, samples: Samples, errors: Array, now: float, wait_s: float, missed: int) -> None:
        state = self.learner.state
        self.outcomes.append(
            Outcome(self.round, now, wait_s, missed, self._messages, self._bytes, samples, errors, state)
        )
        self._messages = self._bytes = 0
        self.round += 1
        self.has_learnt, self.is_mid_round = True, False
        if self._wants_snapshot:
            self.request_snapshot()

    def after_training(self, now: float) -> float:
        """Recall with frozen weights, then linger while a neighbour may still need something resent."""
        if self.round < self.rounds:
            if self.rounds == ENDLESS and now < (due := self.timetable.due(self.round)):
                return due
            samples = self.source.take(self.round)
            self.step = (self.round + 1) * STEPS_PER_ROUND - 1
            self.complete_round(samples, self.learner.score(samples), now, 0.0, 0)
            return now
        if self.phase is not FINISHED:
            self.phase, self.step = FINISHED, self.rounds * STEPS_PER_ROUND - 1
            self.announce(now)
            return now
        self.done = not any(
            peer.alive and peer.phase is not FINISHED and peer.step <= self.step for peer in self.peers.values()
        )
        return inf
