"""The incremental ring: one estimate visits the nodes in the order of their ids, one lap a round."""

from collections.abc import Callable, Iterable
from math import inf

import numpy as np

from lmsnet_node import limits
from lmsnet_node.arrays import Array, inner, scale
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.member import Member, Parts
from lmsnet_node.protocols.messages import FINISHED, GREETING, RUNNING, STEPS_PER_ROUND, Payload, Status
from lmsnet_node.protocols.peers import Peer
from lmsnet_node.protocols.presence import OVERRUN

WATCHED = 3  # the successor and two spares, so that a healthy ring needs O(N) connections
QUEUED_TOKENS = 256

Mixer = Callable[[Array, Array], Array]  # (own estimate, token) -> where the local step starts


def take_token(own: Array, token: Array) -> Array:
    return token


def convex_mixer(mix: float | None, gain: float) -> Mixer:
    """h own + (1 - h) token. Unless fixed, h = 1 / (1 + exp(-gain |token - own|^2)) shuts out a wild token."""

    def mixer(own: Array, token: Array) -> Array:
        gap = token - own
        h = 1 / (1 + np.exp(-gain * inner(gap, gap))) if mix is None else mix
        return own + scale(gap, 1 - h)

    return mixer


class Ring(Member):
    """Every node offers its last output to the next member that it hears and that hears it.

    A lap that a node has done is dropped, and a higher lap wins. So a token that died with its holder is
    simply offered again by the node before, and two tokens become one: there is no election.
    """

    def __init__(self, parts: Parts, mixer: Mixer, now: float) -> None:
        super().__init__(parts, parts.learner, 2, now)
        self._mixer = mixer
        self._order = [self.peers[k] for k in sorted(self.peers, key=lambda k: (k < self.id, k))]
        self._watched: dict[NodeId, float] = {}  # since when
        self._watchers: dict[NodeId, float] = {}  # last heard to be watching us
        self._successor: NodeId | None = None  # None while a nearer member may yet answer
        self._tokens: dict[int, Payload] = {}  # by lap
        self._front = 0  # the highest round that any member is known to have reached
        self._chosen_at = self._idle_since = now

    def _take(self, peer: Peer, data: Payload, now: float) -> None:
        if data.side is not None or data.vector is None or data.vector.shape != self.learner.state.shape:
            self.dropped["misshapen"] += 1
            return
        self._chosen_at = now
        lap = min(data.step // STEPS_PER_ROUND + (peer.id > self.id), self.training_rounds - 1)
        if lap >= self.round:
            self._tokens.setdefault(lap, data)
            if len(self._tokens) > QUEUED_TOKENS:
                del self._tokens[min(self._tokens)]

    def _hear(self, peer: Peer, status: Status, now: float) -> None:
        if len(status.notes) == 3:
            front, is_watching, has_chosen_us = status.notes
            if front > 1 and self._front <= 1:
                self.review_at = -inf  # the ring is under way, so absent members get less patience
            if front <= min(self.rounds, limits.ROUNDS) + OVERRUN:
                self._front = max(self._front, min(front, self.rounds))
            if is_watching:
                self._watchers[peer.id] = now
            if has_chosen_us:
                self._chosen_at = now

    def _extras(self, peer: Peer) -> tuple[Array | None, tuple[int, ...]]:
        is_watched, is_chosen = peer.id in self._watched, peer.id == self._successor
        return None, (max(self._front, self.round), is_watched, is_chosen)

    def _audience(self, now: float) -> Iterable[Peer]:
        self._watchers = {k: at for k, at in self._watchers.items() if now - at < 2 * self.timeout_s}
        return [self.peers[k] for k in self._watched.keys() | self._watchers.keys()]

    def _is_missed(self, peer: Peer) -> bool:
        is_near = peer.id in self._watched or peer.closed
        return is_near and super()._is_missed(peer)

    def _reconsider(self, now: float) -> float:
        """Watch the next few members, and one more for each that is gone, so the search doubles."""
        candidates: list[NodeId | None] = []  # None for one that may yet answer
        watched, gone, look_again_at = {}, 0, inf
        for peer in self._order:
            has_found_one = any(candidate is not None for candidate in candidates)
            if len(candidates) >= (WATCHED if has_found_one else WATCHED + gone):
                break
            since = watched[peer.id] = self._watched.get(peer.id, now)
            peer.owed_status |= peer.id not in self._watched
            if self._can_succeed(peer):
                candidates.append(peer.id)
            elif now < (answers_by := self._answers_by(peer, since)):
                candidates.append(None)
                look_again_at = min(look_again_at, answers_by)
            else:
                gone += 1
        self._watched = watched
        successor = candidates[0] if candidates else self.id
        if successor != self._successor:
            self._hand_over_to(successor)
        return look_again_at

    def _can_succeed(self, peer: Peer) -> bool:
        have_both_finished = peer.phase is FINISHED and self.phase is FINISHED
        return (peer.alive and peer.hears_us) or have_both_finished

    def _answers_by(self, peer: Peer, watched_since: float) -> float:
        """When a silent member counts as gone. While the ring is starting, one may still be on its way."""
        deadline = -inf if peer.closed else max(watched_since, self.woke_at) + self.beat_s
        is_starting = max(self._front, self.round if self.has_learnt else 0) <= 1
        return max(deadline, self.gives_up_at) if is_starting and (peer.alive or not peer.boot) else deadline

    def _hand_over_to(self, successor: NodeId | None) -> None:
        if self._successor in self.peers:
            former = self.peers[self._successor]
            former.last_sent, former.owed_status = None, True
        self._successor = successor
        if successor is not None and self.phase is not FINISHED:
            self.tell("successor", node=successor)
        if successor in self.peers:
            last_lap = min(self.round, self.training_rounds) - 1
            offer = Payload(self.id, self.boot, last_lap * STEPS_PER_ROUND, self.learner.state)
            self.peers[successor].last_sent = offer
            self.outbox.append(((successor,), offer))

    def _work(self, now: float) -> float:
        if self.phase is GREETING:
            self.phase = RUNNING
            self.announce(now)
        if self.round >= self.training_rounds:
            return self.after_training(now)
        if self._tokens:
            lap = min(self._tokens)
        elif self._successor == self.id:
            lap = self.round
        elif self.round < self._front - 1 or self._front >= self.training_rounds:
            # Cut links can leave a node outside the cycle. It learns alone, behind the ring, so that its
            # laps never displace the ring's.
            if now < (orphaned_at := max(self._chosen_at, self.woke_at) + self.timeout_s):
                return orphaned_at
            lap = self.round if self.has_learnt else min(self._front, self.training_rounds) - 1
        else:
            return inf
        if lap > self.round or not self.has_learnt:
            self.timetable.admit(lap, now)
        if now < (due := self.timetable.due(lap)):
            return due
        since = max(self._idle_since, due, self.woke_at) if self.has_learnt else now
        self._visit(lap, self._tokens.pop(lap, None), self.timetable.waited(lap, since, now), now)
        return now if self._tokens or self._needs_no_token() else inf

    def _needs_no_token(self) -> bool:
        return self._successor == self.id or self.round >= self.training_rounds or self.round < self._front

    def _visit(self, lap: int, token: Payload | None, wait_s: float, now: float) -> None:
        if token and self.channel:
            token = self.channel.carry(token)
        is_joining = lap > self.round or (lap > 0 and not self.has_learnt)
        self.round, self.step, self._idle_since = lap, lap * STEPS_PER_ROUND, now
        if token and token.vector is not None:
            if is_joining:
                self.learner.join([token.vector])
                self.tell("joined")
            else:
                self.learner.state = self._mixer(self.learner.state, token.vector)
        samples = self.source.take(lap)
        errors = self.learner.learn(samples)
        if self._successor in self.peers:
            self.send((self._successor,), self.learner.state)
        elif self._successor is None:
            self.count_sent(1, self.learner.state)  # it goes out when one has answered
        self.complete_round(samples, errors, now, wait_s, missed=int(token is None and bool(self.peers)))
