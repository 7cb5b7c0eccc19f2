"""How a member on a graph begins, under either schedule.

- There is no global barrier: a node greets until all neighbours answer, or `start_timeout_s` passes.
- One that finds its neighbours under way listens first, then joins with the mean of their shared states.
"""

from math import inf

from lmsnet_node.arrays import Array
from lmsnet_node.member.events import GaveUpOn, JoinedOnGraph
from lmsnet_node.member.membership import Membership, Peer
from lmsnet_node.member.messages import Heartbeat
from lmsnet_node.member.position import GREETING
from lmsnet_node.round.runner import RoundRunner


class Joining:
    def __init__(self, membership: Membership, runner: RoundRunner) -> None:
        self._membership, self._runner = membership, runner
        self._own, self._peers = membership.position, membership.peers.values()
        self._joins_at = inf

    def on_status(self, peer: Peer, status: Heartbeat) -> None:
        self._runner.neighbourhood.learn(peer.id, status.facts)
        if self._own.phase is GREETING and peer.hears_us and status.offer is not None:
            peer.offer = status.offer

    def offer_to(self, peer: Peer) -> Array | None:
        is_wanted = peer.alive and peer.phase is GREETING and self._own.phase is not GREETING and self._own.round
        return self._runner.sender.told_state() if is_wanted else None

    def under_way(self) -> list[Peer]:
        return [p for p in self._peers if p.alive and p.phase is not GREETING and p.step >= self._own.stride]

    def listens_until(self, now: float) -> float:
        """No later than `now`, once it is time to join."""
        membership, under_way = self._membership, self.under_way()
        if any(p.offer is not None for p in under_way):
            self._joins_at = min(self._joins_at, now + membership.beat_s)
        elif under_way:
            self._joins_at = min(self._joins_at, now + membership.timeout_s)  # they may not hear us at all
        have_answered = all(p.hears_us for p in self._peers) and all(p.offer is not None for p in under_way)
        return now if have_answered else min(self._joins_at, membership.gives_up_at)

    def join(self, round_: int) -> None:
        runner, events = self._runner, self._membership.output.events
        offers = {p.id: p.offer for p in self._peers if p.alive and p.offer is not None}
        if offers and not self._own.is_veteran:
            runner.learner.join(runner.protocol.joins_with(self._membership.id, runner.learner.state, offers))
        if absent := [p.id for p in self._peers if not p.alive]:
            events.append(GaveUpOn(round_, absent))
        self._own.join(round_)
        self._joins_at = inf
        runner.restart(round_)
        events.append(
            JoinedOnGraph(round_, self._own.boot, runner.save() if round_ and not self._own.is_veteran else None)
        )
        self._membership.announce(self._peers)

    def holds_back_round_0(self) -> bool:
        """Whether a neighbour is still waiting for one of its own."""
        return any(p.alive and p.phase is GREETING for p in self._peers)
