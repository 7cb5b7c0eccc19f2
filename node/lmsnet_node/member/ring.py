"""The schedule of a ring: a token visits its members in turn.

- Every member offers its last output to its successor until it is taken, and drops a lap that it has done.
- So a token that died with its holder is simply offered again by the member before: there is no election.
- Split rings run apart. When they merge, the higher lap wins.
"""

from collections.abc import Iterable
from math import inf

from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.member.events import Joined, SuccessorChosen
from lmsnet_node.member.handshake import OVERRUN
from lmsnet_node.member.membership import Membership, Peer
from lmsnet_node.member.messages import Heartbeat
from lmsnet_node.member.position import FINISHED, GREETING
from lmsnet_node.member.schedule import Schedule
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.round.payload import Payload, fits
from lmsnet_node.round.runner import RoundRunner
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Source

WATCHED = 3  # the successor and two spares, so that a healthy ring needs O(N) connections
QUEUED_TOKENS = 256


class SuccessorSearch:
    """Watches the next few members, and one more for each that is gone, so the search doubles."""

    def __init__(self, membership: Membership) -> None:
        self._membership, peers = membership, membership.peers
        self._order = [peers[k] for k in sorted(peers, key=lambda k: (k < membership.id, k))]
        self.watched: dict[NodeId, float] = {}  # since when
        self.watchers: dict[NodeId, float] = {}  # when each was last heard to be watching this member

    def audience(self, now: float) -> Iterable[Peer]:
        membership = self._membership
        self.watchers = {k: at for k, at in self.watchers.items() if now - at < 2 * membership.timeout_s}
        return [membership.peers[k] for k in self.watched.keys() | self.watchers.keys()]

    def look(self, is_starting: bool, now: float) -> tuple[NodeId | None, float]:
        """The successor, or None while a nearer member may yet answer; and when to look again."""
        candidates: list[NodeId | None] = []
        watched, gone, look_again_at = {}, 0, inf
        for peer in self._order:
            has_found_one = any(candidate is not None for candidate in candidates)
            if len(candidates) >= (WATCHED if has_found_one else WATCHED + gone):
                break
            since = watched[peer.id] = self.watched.get(peer.id, now)
            peer.owed_status |= peer.id not in self.watched
            if self._can_succeed(peer):
                candidates.append(peer.id)
            elif now < (answers_by := self._answers_by(peer, since, is_starting)):
                candidates.append(None)
                look_again_at = min(look_again_at, answers_by)
            else:
                gone += 1
        self.watched = watched
        return candidates[0] if candidates else self._membership.id, look_again_at

    def _can_succeed(self, peer: Peer) -> bool:
        have_both_finished = peer.phase is FINISHED and self._membership.position.phase is FINISHED
        return (peer.alive and peer.hears_us) or have_both_finished

    def _answers_by(self, peer: Peer, watched_since: float, is_starting: bool) -> float:
        """When a silent member counts as gone. While the ring is starting, one may still be on its way."""
        membership = self._membership
        deadline = -inf if peer.closed else max(watched_since, membership.woke_at) + membership.beat_s
        return max(deadline, membership.gives_up_at) if is_starting and (peer.alive or not peer.boot) else deadline


class TokenRing(Schedule):
    def __init__(self, plan: Plan, membership: Membership, runner: RoundRunner, source: Source, now: float) -> None:
        super().__init__(plan, membership, runner, source)
        self._search = SuccessorSearch(membership)
        self._successor: NodeId | None = None  # None while a nearer member may yet answer
        self._tokens: dict[int, Payload] = {}  # by the lap that this member is to do with each
        self._front = 0  # the highest round that any member is known to have reached
        self._chosen_at = self._idle_since = now

    def on_payload(self, peer: Peer, payload: Payload, now: float) -> bool:
        own = self._own
        if payload.speaks is not True or not fits(payload, Share(self._runner.learner.state), lambda side: False):
            self._membership.dropped["misshapen"] += 1
            return False
        self._chosen_at = now
        lap = min(payload.step // own.stride + (peer.id > self._id), own.training_rounds - 1)
        if lap >= own.round:
            self._tokens.setdefault(lap, payload)
            if len(self._tokens) > QUEUED_TOKENS:
                del self._tokens[min(self._tokens)]
        return True

    def on_status(self, peer: Peer, status: Heartbeat, now: float) -> None:
        if len(status.notes) != 3:
            return
        front, is_watching, has_chosen_us = status.notes
        if front > 1 and self._front <= 1:
            self._membership.review_soon()  # the ring is under way, so absent members get less patience
        if front <= min(self._own.rounds, limits.ROUNDS) + OVERRUN:
            self._front = max(self._front, min(front, self._own.rounds))
        if is_watching:
            self._search.watchers[peer.id] = now
        if has_chosen_us:
            self._chosen_at = now

    def extras(self, peer: Peer) -> tuple[Array | None, tuple[int, ...]]:
        return None, (max(self._front, self._own.round), peer.id in self._search.watched, peer.id == self._successor)

    def audience(self, now: float) -> Iterable[Peer]:
        return self._search.audience(now)

    def misses(self, peer: Peer) -> bool:
        return peer.id in self._search.watched or peer.closed

    def reconsider(self, now: float) -> float:
        is_starting = max(self._front, self._own.round if self._own.has_learnt else 0) <= 1
        successor, look_again_at = self._search.look(is_starting, now)
        if successor != self._successor:
            self._hand_over_to(successor)
        return look_again_at

    def _hand_over_to(self, successor: NodeId | None) -> None:
        own, output = self._own, self._membership.output
        if self._successor in self._peers:
            former = self._peers[self._successor]
            former.last_sent, former.owed_status = None, True
        self._successor = successor
        if successor is not None and own.phase is not FINISHED:
            output.events.append(SuccessorChosen(own.round, successor))
        if successor in self._peers:
            last_lap = min(own.round, own.training_rounds) - 1
            self._membership.send((successor,), self._token(last_lap))

    def work(self, now: float) -> float:
        own, membership = self._own, self._membership
        if own.phase is GREETING:
            own.join(own.round)
            membership.announce(self.audience(now))
        if own.round >= own.training_rounds:
            return self._after_training(now)
        if self._tokens:
            lap = min(self._tokens)
        elif self._successor == self._id:
            lap = own.round
        elif own.round < self._front - 1 or self._front >= own.training_rounds:
            # Cut links can leave a node outside the cycle. It learns alone, behind the ring, so that its
            # laps never displace the ring's.
            if now < (orphaned_at := max(self._chosen_at, membership.woke_at) + membership.timeout_s):
                return orphaned_at
            lap = own.round if own.has_learnt else min(self._front, own.training_rounds) - 1
        else:
            return inf
        if lap > own.round or not own.has_learnt:
            self._pacer.admit(lap, now)
        if now < (due := self._pacer.ready_at(lap)):
            return due
        self._pacer.begin(lap, now)
        since = max(self._idle_since, due, membership.ran_since) if own.has_learnt else now
        self._visit(lap, self._pacer.waited(lap, since, now), now)
        needs_no_token = self._successor == self._id or own.round >= own.training_rounds or own.round < self._front
        return now if self._tokens or needs_no_token else inf

    def _visit(self, lap: int, wait_s: float, now: float) -> None:
        own, runner = self._own, self._runner
        is_joining = lap > own.round or (lap > 0 and not own.has_learnt)
        own.seek(lap)
        own.next_exchange()
        self._idle_since, token = now, self._tokens.pop(lap, None)
        token_lap = token.step // own.stride if token else lap
        # With no successor yet, the token goes out when one has answered.
        if runner.visit(lap, self._source.take(lap), token, token_lap, is_joining, self._successor != self._id):
            self._membership.output.events.append(Joined(lap))
        if self._successor in self._peers:
            self._membership.send((self._successor,), self._token(lap))
        self._complete(runner.end(now, wait_s), {token.sender: now} if token else {}, keeps_step=True)

    def _token(self, lap: int) -> Payload:
        return self._runner.sender.token(self._own.boot, lap * self._own.stride)
