"""Who is there: greetings, heartbeats, and judging silence.

- Time out on silence, never on a round: deadlines for rounds drop live neighbours. A closed connection counts as
  silence at once. A member that was itself frozen restarts its timers on waking.
- The greeting carries the settings that must agree, and a mismatch is named.
- Clocks are never compared.
"""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Protocol

from lmsnet_node import limits
from lmsnet_node.arrays import Array, Shape
from lmsnet_node.errors import BadInput, require
from lmsnet_node.faults.kinds import Cut
from lmsnet_node.faults.links import Cuts
from lmsnet_node.graph import NodeId, label
from lmsnet_node.member.events import NeighboursChanged, Output, Warned
from lmsnet_node.member.handshake import NOT_LISTED, OVERRUN, WHY, Handshake, Refusal, refusal_in
from lmsnet_node.member.messages import Heartbeat
from lmsnet_node.member.position import FINISHED, GREETING, RUNNING, Phase, Position
from lmsnet_node.round.payload import Payload
from lmsnet_node.settings import Plan

NO_STEP = -(2**31)
GREETING_BEAT_S = 0.25
ESTABLISHED_AFTER_S = 5.0  # by which every peer that was already running has answered


@dataclass(slots=True, eq=False)
class Peer:
    id: NodeId
    boot: int = 0  # 0 until it has greeted
    earlier_boots: deque[int] = field(default_factory=lambda: deque(maxlen=16))
    refused_boot: int = 0
    refused_at: float = -inf
    phase: Phase = GREETING
    step: int = NO_STEP
    heard_at: float = -inf
    alive: bool = False
    closed: bool = False  # our connection to it has dropped
    hears_us: bool = False
    owed_status: bool = False
    offer: Array | None = None
    inbox: dict[int, Payload] = field(default_factory=dict)  # by step
    last_sent: Payload | None = None

    def reboot(self, boot: int) -> None:
        if self.boot:
            self.earlier_boots.append(self.boot)
        self.boot, self.step, self.phase = boot, NO_STEP, GREETING
        self.alive, self.closed, self.offer = False, False, None
        self.inbox.clear()

    @property
    def is_running(self) -> bool:
        return self.alive and self.phase is RUNNING


class Watcher(Protocol):
    """What a review asks of the schedule."""

    def reconsider(self, now: float) -> float:
        """React to who is alive. Returns when to look again."""

    def audience(self, now: float) -> Iterable[Peer]:
        """Who gets heartbeats."""

    def extras(self, peer: Peer) -> tuple[Array | None, tuple[int, ...]]:
        """The offer and the notes of a status."""

    def misses(self, peer: Peer) -> bool:
        """Whether this peer's silence is a loss."""


class Membership:
    def __init__(self, plan: Plan, id_: NodeId, position: Position, output: Output, shape: Shape, now: float) -> None:
        """`shape` is that of the shared state."""
        self.id, self.position, self.output = id_, position, output
        self.peers = {peer: Peer(peer) for peer in plan.peers(id_)}
        self.dropped: Counter[str] = Counter()
        self.timeout_s, self.beat_s = plan.run.silence_s, plan.run.silence_s / 4
        self.review_at = now  # -inf is at once, even if the present poll has had its review
        self.gives_up_at = now + plan.run.start_timeout_s  # on peers that have not answered
        self.woke_at = -inf  # from its last freeze
        self.ran_since = -inf  # the same for freezes however short
        self.quiet_until = -inf  # after a long one, it only reads its backlog
        self._ignores_closing_until = -inf
        self._established_at = now + ESTABLISHED_AFTER_S if plan.model.live else inf
        self._reviewed_at = self._beat_at = now
        self._step_at_beat = position.step
        self._known_alive: list[NodeId] = []
        self._strangers: deque[NodeId] = deque(maxlen=limits.STRANGERS)  # that it has warned of
        self._is_brief = plan.goes_by_readings  # its heartbeats leave out the settings, which are most of their size
        self.terms, self._shape = Handshake(plan, id_, position), shape
        cuts = [fault for fault in plan.faults if fault.is_a(Cut)]
        self._cuts = Cuts(id_, cuts) if cuts else None

    def review_soon(self) -> None:
        self.review_at = -inf

    def announce(self, audience: Iterable[Peer]) -> None:
        """Has these peers told of a change without waiting for the next heartbeat."""
        for peer in audience:
            peer.owed_status = True
        self.review_soon()

    def send(self, to: Sequence[NodeId], payload: Payload) -> None:
        """It is sent again whenever a peer may have missed it."""
        self.output.sends.append((to, payload))
        for peer in to:
            self.peers[peer].last_sent = payload

    def set_peers(self, plan: Plan) -> None:
        """In place, since the schedule holds them too."""
        known = dict(self.peers)
        self.peers.clear()
        self.peers.update((k, known.get(k) or Peer(k)) for k in plan.peers(self.id))
        self.terms.facts = self.terms.facts._replace(degree=len(self.peers))
        self.announce(self.peers.values())

    def set_cuts(self, by_hand: Mapping[NodeId, int | None]) -> None:
        self._cuts = self._cuts or Cuts(self.id, ())
        self._cuts.by_hand = by_hand

    def greet_anew(self, now: float) -> None:
        self.gives_up_at = now + self.timeout_s
        for peer in self.peers.values():
            peer.hears_us, peer.offer, peer.last_sent = False, None, None
        self.announce(self.peers.values())

    # What arrives. A message's peer is returned if the schedule is to see it too.

    def on_payload(self, payload: Payload, now: float) -> Peer | None:
        peer, own = self.peers.get(payload.sender), self.position
        if peer is None:
            self.dropped["foreign"] += 1
        elif self._cuts and self._cuts.blocks(peer.id, payload.boot, max(payload.step, 0) // own.stride):
            pass
        elif payload.boot != peer.boot:
            self.dropped["stale"] += 1
        elif payload.step > (own.rounds + OVERRUN) * own.stride and not self.terms.is_async:
            self.dropped["foreign"] += own.round < own.training_rounds
        else:
            peer.heard_at = now
            if not peer.alive:
                self._revive(peer)
            return peer
        return None

    def on_status(self, status: Heartbeat, now: float) -> Peer | None:
        peer, own = self.peers.get(status.sender), self.position
        own.is_established |= now >= self._established_at
        its_round = own.round if status.phase is GREETING else max(status.step, 0) // own.stride
        if peer is None:
            self.turn_away(status, Refusal.FIXED)
        elif self._cuts and self._cuts.blocks(peer.id, status.boot, its_round):
            pass
        elif complaint := self.terms.complaint(status):
            self._refuse(peer, status, complaint, now)
        elif not status.settings and status.boot != peer.boot:
            self.announce([peer])  # it takes this member for its last boot, and must greet anew
        elif status.offer is not None and status.offer.shape != self._shape:
            self.dropped["misshapen"] += 1
        elif status.boot != peer.boot and status.boot in peer.earlier_boots and peer.alive:
            self.dropped["stale"] += 1
        else:
            self._update(peer, status, now)
            return peer
        return None

    def on_link_changed(self, peer_id: NodeId, is_open: bool) -> None:
        if peer := self.peers.get(peer_id):
            peer.closed, peer.owed_status = not is_open, is_open
            self.review_soon()

    def _update(self, peer: Peer, status: Heartbeat, now: float) -> None:
        if status.boot != peer.boot:
            peer.reboot(status.boot)
        hears_us = status.heard == self.position.boot
        if not peer.alive:
            self._revive(peer)
        if not hears_us or hears_us != peer.hears_us or status.phase != peer.phase:
            peer.owed_status |= not hears_us
            self.review_soon()
        peer.heard_at, peer.hears_us, peer.phase = now, hears_us, status.phase
        peer.step = max(peer.step, status.step)
        if hears_us and self._established_at < inf:  # two agree, so a third that does not is the one in the wrong
            self.position.is_established = True
        if self.position.phase is not FINISHED and self.terms.runs_longer(status):
            self.position.extend(status.rounds)

    def _revive(self, peer: Peer) -> None:
        if not peer.closed:
            peer.alive = peer.owed_status = True
            self.review_soon()

    def _refuse(self, peer: Peer, status: Heartbeat, complaint: str, now: float) -> None:
        self.dropped["foreign"] += 1
        if now - peer.refused_at > self.beat_s:
            peer.refused_at = now
            self._send_status(peer, None, ())
        if self.position.is_newcomer and refusal_in(status) is not Refusal.ID_IN_USE:  # that may be its own last boot
            raise BadInput(complaint)
        if peer.refused_boot != status.boot:
            peer.refused_boot = status.boot
            self.output.events.append(Warned(self.position.round, complaint))

    def agrees_with(self, stranger: Heartbeat) -> bool:
        if stranger.settings and not self.terms.complaint(stranger):
            return True
        self.dropped["foreign"] += 1
        self.output.sends.append(((stranger.sender,), self.terms.status(stranger.sender, 0)))
        return False

    def turn_away(self, status: Heartbeat, why: Refusal) -> None:
        self.dropped["foreign"] += 1
        name = label(status.sender)
        if status.heard == NOT_LISTED:
            meant = "".join(map(self.terms.where, status.notes[1:2]))
            is_mistaken = self.position.is_newcomer and status.notes[1:2] != (status.sender,)
            require(not is_mistaken, f"{name} answered at an address given for another node; correct --peers{meant}")
            return
        self.output.sends.append(((status.sender,), self.terms.refusal(status, why)))
        if status.sender not in self._strangers:
            self._strangers.append(status.sender)
            text = f"{name} lists this node, which does not list {name}; ignoring it"
            if why is not Refusal.FIXED:
                text = f"{name} is turned away: {WHY[why].format(they='this node', we=name)}"
            self.output.events.append(Warned(self.position.round, text))

    def _send_status(self, peer: Peer, offer: Array | None, notes: tuple[int, ...]) -> None:
        status = self.terms.status(peer.id, peer.boot if peer.alive else 0)._replace(offer=offer, notes=notes)
        is_known = self._is_brief and peer.alive and peer.hears_us
        self.output.sends.append(((peer.id,), status._replace(settings={}) if is_known else status))

    # Judging silence, and speaking.

    def review(self, schedule: Watcher, now: float) -> None:
        if now - self._reviewed_at > 2 * self.beat_s:
            self._wake(now)
        self._reviewed_at = now
        if now < self.quiet_until:
            self.review_soon()
            return
        expires_at = self._expire(schedule, now)
        look_again_at = schedule.reconsider(now)
        own, is_beat = self.position, now >= self._beat_at
        is_stuck = is_beat and own.step == self._step_at_beat and not self.terms.is_async
        if is_beat:
            # A first refusal is lost while its sender dials, so a slow heart would leave a newcomer in the dark.
            beat_s = min(self.beat_s, GREETING_BEAT_S) if self._is_brief and own.phase is GREETING else self.beat_s
            self._beat_at, self._step_at_beat = now + beat_s, own.step
        for peer in schedule.audience(now):
            if (is_stuck or peer.owed_status) and peer.last_sent and peer.step < peer.last_sent.step + own.stride:
                self.output.sends.append(((peer.id,), peer.last_sent))
            if is_beat or peer.owed_status:
                peer.owed_status = False
                self._send_status(peer, *schedule.extras(peer))
        self.review_at = min(self._beat_at, expires_at, look_again_at)

    def _wake(self, now: float) -> None:
        """This process did not run for a while, so the others' silence proves nothing."""
        for peer in self.peers.values():
            if peer.alive:
                peer.heard_at = now
        self.gives_up_at += now - self._reviewed_at
        self.woke_at = self.ran_since = now
        if now - self._reviewed_at > self.timeout_s:
            # They have gone on without us. Read the backlog before speaking, or they would wait again.
            self.quiet_until = now + self.beat_s / 2
            self._ignores_closing_until = now + self.timeout_s

    def _expire(self, schedule: Watcher, now: float) -> float:
        """Returns when the next peer would expire."""
        trusts_closing = now >= self._ignores_closing_until
        alive, expires_at = [], inf
        for peer in self.peers.values():
            if not peer.alive:
                continue
            if now >= peer.heard_at + self.timeout_s or (peer.closed and trusts_closing):
                peer.alive = peer.hears_us = False
                peer.owed_status = True
            else:
                alive.append(peer.id)
                expires_at = min(expires_at, peer.heard_at + self.timeout_s)
        if alive != self._known_alive and self.position.phase is not FINISHED:
            gone = (self.peers[k] for k in self._known_alive if k not in alive and k in self.peers)
            lost = [peer.id for peer in gone if peer.phase is not FINISHED and schedule.misses(peer)]
            self.output.events.append(NeighboursChanged(self.position.round, alive, lost))
        self._known_alive = alive
        return expires_at
