"""The schedule of a ring, in which a token visits the members in the order of their ids.

The *token* is the payload that carries the travelling estimate, and a *lap* is one round. A member's *successor* is the
next one on the ring that answers.

- Every member offers its last output to its successor until it is taken, and drops a token for a lap that it has
  done. This file sends each token once, and `Membership` sends it again for as long as it may have been missed.
- So a token that died with its holder is simply offered again by the member before: there is no election.
- Split rings run apart. When they merge, the higher lap wins.

A heartbeat's notes are the highest round that its sender knows any member to have reached, whether the sender watches
the receiver, and whether it has chosen the receiver as its successor.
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
QUEUED_TOKENS = 256  # the most that a member keeps


class SuccessorSearch:
    """Finds a member's successor. To *watch* a member is to exchange heartbeats with it.

    It watches the next 3 members. While none of them answers, it widens that to 6, then 12, and so on.
    """

    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        in_ring_order = sorted(membership.peers, key=lambda peer_id: (peer_id < membership.id, peer_id))
        self._ring_order = [membership.peers[peer_id] for peer_id in in_ring_order]
        self.watched: dict[NodeId, float] = {}  # since when this member has watched each
        self.watchers: dict[NodeId, float] = {}  # when each was last heard to be watching this member

    def audience(self, now: float) -> Iterable[Peer]:
        """Return the members that this one watches, and those that have lately said that they watch it."""
        membership = self._membership
        self.watchers = {k: at for k, at in self.watchers.items() if now - at < 2 * membership.timeout_s}
        return [membership.peers[k] for k in self.watched.keys() | self.watchers.keys()]

    def look(self, is_starting: bool, now: float) -> tuple[NodeId | None, float]:
        """Choose whom to watch. Return the successor, and when to look again.

        The successor is None while a nearer member may yet answer, and the member itself if all the others are gone.
        """
        candidates: list[NodeId | None] = []  # nearest first, with None for one that may yet answer
        has_found_one = False
        gone = 0
        watched = {}
        look_again_at = inf
        for peer in self._ring_order:
            wanted = WATCHED if has_found_one else WATCHED + gone
            if len(candidates) >= wanted:
                break
            if peer.id not in self.watched:
                peer.is_owed_heartbeat = True
            watched[peer.id] = self.watched.get(peer.id, now)
            if self._can_succeed(peer):
                candidates.append(peer.id)
                has_found_one = True
                continue
            answers_by = self._answers_by(peer, watched[peer.id], is_starting)
            if now < answers_by:
                candidates.append(None)
                look_again_at = min(look_again_at, answers_by)
            else:
                gone += 1
        self.watched = watched
        successor = candidates[0] if candidates else self._membership.id
        return successor, look_again_at

    def _can_succeed(self, peer: Peer) -> bool:
        have_both_finished = peer.phase is FINISHED and self._membership.position.phase is FINISHED
        return (peer.alive and peer.hears_us) or have_both_finished

    def _answers_by(self, peer: Peer, watched_since: float, is_starting: bool) -> float:
        """Return when a silent member counts as gone. While the ring is starting, one may still be on its way."""
        membership = self._membership
        deadline = -inf if peer.closed else max(watched_since, membership.woke_at) + membership.beat_s
        has_died = peer.boot and not peer.alive
        if is_starting and not has_died:
            return max(deadline, membership.gives_up_at)
        return deadline


def _accepts_no_side(side: Array) -> bool:
    return False


class TokenRing(Schedule):
    """Plays a round whenever a token has come, and passes the result on to the successor."""

    def __init__(self, plan: Plan, membership: Membership, runner: RoundRunner, source: Source, now: float) -> None:
        super().__init__(plan, membership, runner, source)
        self._search = SuccessorSearch(membership)
        self._successor: NodeId | None = None  # None while a nearer member may yet answer
        self._tokens: dict[int, Payload] = {}  # by the lap that this member is to do with each
        self._front = 0  # the highest round that any member is known to have reached
        self._chosen_at = now  # when it was last known to be some member's successor
        self._idle_since = now

    # What arrives.

    def on_payload(self, peer: Peer, payload: Payload, now: float) -> bool:
        """Queue a token, unless this member has already done its lap."""
        position = self._position
        if payload.speaks is not True or not fits(payload, Share(self._runner.learner.state), _accepts_no_side):
            self._membership.dropped["misshapen"] += 1
            return False
        self._chosen_at = now
        lap = payload.step // position.stride
        if peer.id > self._id:  # the token has come round to the lowest id, which begins the next lap
            lap += 1
        lap = min(lap, position.training_rounds - 1)
        if lap >= position.round:
            self._tokens.setdefault(lap, payload)
            if len(self._tokens) > QUEUED_TOKENS:
                del self._tokens[min(self._tokens)]
        return True

    def on_heartbeat(self, peer: Peer, heartbeat: Heartbeat, now: float) -> None:
        if len(heartbeat.notes) != 3:
            return
        front, is_watching, has_chosen_us = heartbeat.notes
        rounds = self._position.rounds
        if front > 1 and self._front <= 1:
            self._membership.review_soon()  # the ring is under way, so absent members get less patience
        is_within_the_run = front <= min(rounds, limits.ROUNDS) + OVERRUN
        if is_within_the_run:
            self._front = max(self._front, min(front, rounds))
        if is_watching:
            self._search.watchers[peer.id] = now
        if has_chosen_us:
            self._chosen_at = now

    # Laps.

    def work(self, now: float) -> float:
        position = self._position
        membership = self._membership
        if position.phase is GREETING:  # it need not listen first, since the token brings the estimate
            position.join(position.round)
            membership.announce(self.audience(now))
        if position.round >= position.training_rounds:
            return self._after_training(now)

        if self._tokens:
            lap = min(self._tokens)
        elif self._successor == self._id:  # it is alone
            lap = position.round
        elif position.round < self._front - 1 or self._front >= position.training_rounds:
            # Cut links can leave a node outside the cycle. It learns alone, behind the ring, so that its
            # laps never displace the ring's.
            orphaned_at = max(self._chosen_at, membership.woke_at) + membership.timeout_s
            if now < orphaned_at:
                return orphaned_at
            lap = position.round if position.has_learnt else min(self._front, position.training_rounds) - 1
        else:
            return inf

        if lap > position.round or not position.has_learnt:
            self._pacer.note_reached(lap, now)
        ready_at = self._pacer.ready_at(lap)
        if now < ready_at:
            return ready_at
        self._pacer.begin(lap, now)
        waiting_since = max(self._idle_since, ready_at, membership.ran_since) if position.has_learnt else now
        wait_s = self._pacer.note_wait(lap, waiting_since, now)
        self._do_lap(lap, wait_s, now)

        needs_no_token = (
            self._successor == self._id or position.round >= position.training_rounds or position.round < self._front
        )
        return now if self._tokens or needs_no_token else inf

    def _do_lap(self, lap: int, wait_s: float, now: float) -> None:
        """Play this member's round of a lap, with that lap's token if it has one, and pass the result on."""
        position = self._position
        runner = self._runner
        is_joining = lap > position.round or (lap > 0 and not position.has_learnt)
        position.seek(lap)
        position.next_exchange()
        self._idle_since = now

        token = self._tokens.pop(lap, None)
        token_lap = token.step // position.stride if token else lap
        passes_on = self._successor != self._id  # with no successor yet, the token goes out when one has answered
        has_joined = runner.visit(lap, self._source.take(lap), token, token_lap, is_joining, passes_on)
        if has_joined:
            self._output.events.append(Joined(lap))
        if self._successor in self._peers:
            self._membership.send((self._successor,), self._token(lap))
        awaited_until = {token.sender: now} if token else {}
        self._complete(runner.end(now, wait_s), awaited_until, keeps_step=True)

    def _token(self, lap: int) -> Payload:
        """Return this member's present estimate, as the token of a lap."""
        return self._runner.sender.token(self._position.boot, lap * self._position.stride)

    # A review.

    def offer_and_notes(self, peer: Peer) -> tuple[Array | None, tuple[int, ...]]:
        front = max(self._front, self._position.round)
        is_watched = peer.id in self._search.watched
        is_chosen = peer.id == self._successor
        return None, (front, is_watched, is_chosen)

    def audience(self, now: float) -> Iterable[Peer]:
        return self._search.audience(now)

    def misses(self, peer: Peer) -> bool:
        return peer.id in self._search.watched or peer.closed

    def reconsider(self, now: float) -> float:
        """Look for the nearest member that answers, and change to it if it is not the successor already."""
        own_round = self._position.round if self._position.has_learnt else 0
        is_starting = max(self._front, own_round) <= 1
        successor, look_again_at = self._search.look(is_starting, now)
        if successor != self._successor:
            self._hand_over_to(successor)
        return look_again_at

    def _hand_over_to(self, successor: NodeId | None) -> None:
        """Stop offering the last token to the former successor, and offer it to this one."""
        position = self._position
        if self._successor in self._peers:
            former = self._peers[self._successor]
            former.last_sent = None
            former.is_owed_heartbeat = True
        self._successor = successor
        if successor is not None and position.phase is not FINISHED:
            self._output.events.append(SuccessorChosen(position.round, successor))
        if successor in self._peers:
            # At the start this is lap -1, with which the highest id sets the ring going.
            last_lap = min(position.round, position.training_rounds) - 1
            self._membership.send((successor,), self._token(last_lap))
