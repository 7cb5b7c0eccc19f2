"""Who is there: greetings, heartbeats, and judging silence.

- Time out on silence, never on a round: deadlines for rounds drop live neighbours. A closed connection counts as
  silence at once. A member that was itself frozen restarts its timers on waking.
- The greeting carries the settings that must agree, and a mismatch is named.
- Clocks are never compared.

Messages only change what is known of a peer. Time-outs, heartbeats and resends happen in a *review*, which the member
holds at each heartbeat, at each time-out, and whenever something has changed that a peer should hear of.
"""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Protocol

from lmsnet_node import limits
from lmsnet_node.arrays import Array, Shape
from lmsnet_node.errors import BadInput
from lmsnet_node.faults.kinds import Cut
from lmsnet_node.faults.links import Cuts
from lmsnet_node.graph import NodeId, label
from lmsnet_node.member.events import NeighboursChanged, Output, Warned
from lmsnet_node.member.handshake import NOT_LISTED, OVERRUN, REFUSAL_TEXTS, Handshake, Refusal, refusal_in
from lmsnet_node.member.messages import Heartbeat, SharedReading
from lmsnet_node.member.position import FINISHED, GREETING, RUNNING, Phase, Position
from lmsnet_node.round.payload import Payload
from lmsnet_node.settings import Plan

NO_STEP = -(2**31)  # below any real step
BEATS_PER_TIMEOUT = 4
GREETING_BEAT_S = 0.25  # the longest time between two heartbeats of a live node that is still greeting
ESTABLISHED_AFTER_S = 5.0  # by which every peer that was already running has answered


@dataclass(slots=True, eq=False)
class Peer:
    """What a member knows of one of its peers."""

    id: NodeId
    boot: int = 0  # 0 until it has greeted
    earlier_boots: deque[int] = field(default_factory=lambda: deque(maxlen=16))
    refused_boot: int = 0  # its last boot that disagreed with us, of which the user has been warned
    refused_at: float = -inf  # when we last answered such a boot
    phase: Phase = GREETING
    step: int = NO_STEP  # the last exchange for which it is known to have sent everything
    heard_at: float = -inf
    alive: bool = False
    closed: bool = False  # our connection to it has dropped
    hears_us: bool = False
    is_owed_heartbeat: bool = False  # it gets one in the next review, even if no beat is due
    offer: Array | None = None  # its shared state, for us to join with
    inbox: dict[int, Payload] = field(default_factory=dict)  # by step; only lock-step uses it
    last_sent: Payload | None = None  # our latest payload to it, in case that has to be sent again

    def reboot(self, boot: int) -> None:
        """Forget what belonged to the peer's last boot, and take this as its new one."""
        if self.boot:
            self.earlier_boots.append(self.boot)
        self.boot = boot
        self.step = NO_STEP
        self.phase = GREETING
        self.alive = False
        self.closed = False
        self.offer = None
        self.inbox.clear()

    @property
    def is_running(self) -> bool:
        return self.alive and self.phase is RUNNING


class ReviewHooks(Protocol):
    """What a review asks of the schedule."""

    def reconsider(self, now: float) -> float:
        """React to who is alive, and return when to look again."""

    def audience(self, now: float) -> Iterable[Peer]:
        """Return the peers that get heartbeats."""

    def offer_and_notes(self, peer: Peer) -> tuple[Array | None, tuple[int, ...]]:
        """Return those two parts of the next heartbeat to this peer."""

    def misses(self, peer: Peer) -> bool:
        """Return whether this peer's silence is to be reported as a loss."""


class Membership:
    """Keeps track of a member's peers, drops the messages that are not theirs, and sends the heartbeats."""

    def __init__(self, plan: Plan, id_: NodeId, position: Position, output: Output, shape: Shape, now: float) -> None:
        """Start with no peer heard. `shape` is that of the shared state, which an offer must have too."""
        self.id = id_
        self.position = position
        self.output = output
        self.handshake = Handshake(plan, id_, position)
        self.peers = {peer: Peer(peer) for peer in plan.peers(id_)}
        self.dropped: Counter[str] = Counter()  # messages, by the reason
        self._shape = shape
        self._known_alive: list[NodeId] = []  # as of the last review
        self._strangers: deque[NodeId] = deque(maxlen=limits.STRANGERS)  # that it has warned of
        self._is_brief = plan.goes_by_readings  # its heartbeats leave out the settings, which are most of their size
        cuts = [fault for fault in plan.faults if fault.is_a(Cut)]
        self._cuts = Cuts(id_, cuts) if cuts else None

        self.timeout_s = plan.run.silence_s
        self.beat_s = self.timeout_s / BEATS_PER_TIMEOUT
        self.gives_up_at = now + plan.run.start_timeout_s  # on peers that have not answered
        self.review_at = now  # -inf is at once, even if the present poll has had its review
        self._reviewed_at = now
        self._beat_at = now
        self._step_at_beat = position.step
        self._established_at = now + ESTABLISHED_AFTER_S if plan.model.live else inf

        # The times that follow from a freeze of this member's own process.
        self.woke_at = -inf  # from the last one that a review noticed
        self.ran_since = -inf  # the end of the last one, however short
        self.quiet_until = -inf  # after a long one, it only reads its backlog
        self._ignores_closing_until = -inf

    # What the member and its schedule ask for.

    def review_soon(self) -> None:
        """Ask for a review in the present poll, or else in the next."""
        self.review_at = -inf

    def announce(self, audience: Iterable[Peer]) -> None:
        """Have these peers told of a change without waiting for the next beat."""
        for peer in audience:
            peer.is_owed_heartbeat = True
        self.review_soon()

    def send(self, to: Sequence[NodeId], payload: Payload) -> None:
        """Send a payload, and keep it, so that a review can send it again if a peer may have missed it."""
        self.output.sends.append((to, payload))
        for peer in to:
            self.peers[peer].last_sent = payload

    def set_peers(self, plan: Plan) -> None:
        """Change to the peers of this plan. `peers` is changed in place, since the schedule holds it too."""
        known = dict(self.peers)
        self.peers.clear()
        for peer_id in plan.peers(self.id):
            self.peers[peer_id] = known.get(peer_id) or Peer(peer_id)
        self.handshake.node_info = self.handshake.node_info._replace(degree=len(self.peers))
        self.announce(self.peers.values())

    def set_cuts(self, by_hand: Mapping[NodeId, int | None]) -> None:
        """Set which links have been cut by hand. Each peer maps to the round in which its link was healed, or None."""
        if self._cuts is None:
            self._cuts = Cuts(self.id, ())
        self._cuts.by_hand = by_hand

    def greet_anew(self, now: float) -> None:
        """Greet all peers again, as the new boot of a member that has fallen behind."""
        self.gives_up_at = now + self.timeout_s
        for peer in self.peers.values():
            peer.hears_us = False
            peer.offer = None
            peer.last_sent = None
        self.announce(self.peers.values())

    # What arrives.

    def on_payload(self, payload: Payload, now: float) -> Peer | None:
        """Note that a payload's sender is alive. Return that peer, or None if the payload is to be dropped."""
        position = self.position
        peer = self.peers.get(payload.sender)
        if peer is None:
            self.dropped["foreign"] += 1
            return None
        if self._cuts and self._cuts.blocks(peer.id, payload.boot, max(payload.step, 0) // position.stride):
            return None
        if payload.boot != peer.boot:
            self.dropped["stale"] += 1
            return None
        is_past_the_end = payload.step > (position.rounds + OVERRUN) * position.stride
        if is_past_the_end and not self.handshake.is_async:
            if position.round < position.training_rounds:
                self.dropped["foreign"] += 1
            return None
        peer.heard_at = now
        if not peer.alive:
            self._revive(peer)
        return peer

    def on_heartbeat(self, heartbeat: Heartbeat, now: float) -> Peer | None:
        """Note what a heartbeat says of its sender. Return that peer, or None if the heartbeat is to be dropped."""
        position = self.position
        if now >= self._established_at:
            position.is_established = True
        peer = self.peers.get(heartbeat.sender)
        if peer is None:
            self.turn_away(heartbeat, Refusal.FIXED)
            return None
        if self._is_cut_off(heartbeat):
            return None
        complaint = self.handshake.complaint(heartbeat)
        if complaint:
            self._refuse(peer, heartbeat, complaint, now)
            return None
        is_other_boot = heartbeat.boot != peer.boot
        if is_other_boot and not heartbeat.settings:
            self.announce([peer])  # it takes this member for its last boot, and must greet anew
            return None
        if heartbeat.offer is not None and heartbeat.offer.shape != self._shape:
            self.dropped["misshapen"] += 1
            return None
        if is_other_boot and heartbeat.boot in peer.earlier_boots and peer.alive:
            self.dropped["stale"] += 1
            return None
        self._update(peer, heartbeat, now)
        return peer

    def admits(self, reading: SharedReading) -> bool:
        """Return whether a reading comes from the present boot of a peer that is alive, and is not cut off."""
        peer = self.peers.get(reading.sender)
        if peer is None or not peer.alive or peer.boot != reading.boot:
            self.dropped["stale" if peer else "foreign"] += 1
            return False
        return not (self._cuts and self._cuts.blocks(peer.id, peer.boot, self.position.round))

    def on_link_changed(self, peer_id: NodeId, is_open: bool) -> None:
        """Note that the connection to a peer has opened or closed."""
        peer = self.peers.get(peer_id)
        if peer is not None:
            peer.closed = not is_open
            peer.is_owed_heartbeat = is_open
            self.review_soon()

    def _is_cut_off(self, heartbeat: Heartbeat) -> bool:
        """Return whether a cut blocks this heartbeat. A sender that is greeting is taken to be in our own round."""
        if not self._cuts:
            return False
        position = self.position
        its_round = position.round if heartbeat.phase is GREETING else max(heartbeat.step, 0) // position.stride
        return self._cuts.blocks(heartbeat.sender, heartbeat.boot, its_round)

    def _update(self, peer: Peer, heartbeat: Heartbeat, now: float) -> None:
        """Bring a peer up to date from a heartbeat that has passed all the checks."""
        if heartbeat.boot != peer.boot:
            peer.reboot(heartbeat.boot)
        if not peer.alive:
            self._revive(peer)
        hears_us = heartbeat.heard == self.position.boot
        if not hears_us:
            self.announce([peer])
        elif not peer.hears_us or heartbeat.phase != peer.phase:
            self.review_soon()
        peer.heard_at = now
        peer.hears_us = hears_us
        peer.phase = heartbeat.phase
        peer.step = max(peer.step, heartbeat.step)

        is_live_node = self._established_at < inf
        if hears_us and is_live_node:  # two agree, so a third that does not is the one in the wrong
            self.position.is_established = True
        if self.position.phase is not FINISHED and self.handshake.must_run_longer(heartbeat):
            self.position.extend(heartbeat.rounds)

    def _revive(self, peer: Peer) -> None:
        """Count a peer that has been heard as alive, unless our connection to it is closed."""
        if not peer.closed:
            peer.alive = True
            peer.is_owed_heartbeat = True
            self.review_soon()

    # Peers that disagree, and strangers.

    def _refuse(self, peer: Peer, heartbeat: Heartbeat, complaint: str, now: float) -> None:
        """Answer a peer that disagrees, so that it can tell why. A newcomer then stops, and any other member warns."""
        self.dropped["foreign"] += 1
        if now - peer.refused_at > self.beat_s:
            peer.refused_at = now
            self._send_heartbeat(peer, None, ())
        may_be_own_last_boot = refusal_in(heartbeat) is Refusal.ID_IN_USE
        if self.position.is_newcomer and not may_be_own_last_boot:
            raise BadInput(complaint)
        if peer.refused_boot != heartbeat.boot:
            peer.refused_boot = heartbeat.boot
            self.output.events.append(Warned(self.position.round, complaint))

    def agrees_with(self, stranger: Heartbeat) -> bool:
        """Return whether a stranger's settings agree. If not, send it a greeting, from which it can tell why."""
        if stranger.settings and not self.handshake.complaint(stranger):
            return True
        self.dropped["foreign"] += 1
        self.output.sends.append(((stranger.sender,), self.handshake.heartbeat(stranger.sender, heard=0)))
        return False

    def turn_away(self, stranger: Heartbeat, why: Refusal) -> None:
        """Send a stranger a refusal, and warn of it once. A heartbeat that is itself a refusal gets no answer."""
        self.dropped["foreign"] += 1
        if stranger.heard == NOT_LISTED:
            self._check_who_refused(stranger)
            return
        self.output.sends.append(((stranger.sender,), self.handshake.refusal(stranger, why)))
        if stranger.sender in self._strangers:
            return
        self._strangers.append(stranger.sender)
        name = label(stranger.sender)
        if why is Refusal.FIXED:
            text = f"{name} lists this node, which does not list {name}; ignoring it"
        else:
            text = f"{name} is turned away: {REFUSAL_TEXTS[why].format(they='this node', we=name)}"
        self.output.events.append(Warned(self.position.round, text))

    def _check_who_refused(self, refusal: Heartbeat) -> None:
        """Stop a newcomer whose greeting has reached another node than the one that it meant."""
        meant = refusal.notes[1] if len(refusal.notes) > 1 else None
        if self.position.is_newcomer and meant != refusal.sender:
            name = label(refusal.sender)
            hint = "" if meant is None else self.handshake.address_hint(meant)
            raise BadInput(f"{name} answered at an address given for another node; correct --peers{hint}")

    # The review.

    def review(self, schedule: ReviewHooks, now: float) -> None:
        """Time out silent peers, let the schedule react, send what is due, and set the time of the next review."""
        if now - self._reviewed_at > 2 * self.beat_s:
            self._wake(now)
        self._reviewed_at = now
        if now < self.quiet_until:
            self.review_soon()
            return
        expires_at = self._expire(schedule, now)
        look_again_at = schedule.reconsider(now)
        self._send_what_is_due(schedule, now)
        self.review_at = min(self._beat_at, expires_at, look_again_at)

    def _wake(self, now: float) -> None:
        """Restart the timers after this process has not run for a while, since the others' silence proves nothing."""
        frozen_s = now - self._reviewed_at
        for peer in self.peers.values():
            if peer.alive:
                peer.heard_at = now
        self.gives_up_at += frozen_s
        self.woke_at = now
        self.ran_since = now
        if frozen_s > self.timeout_s:
            # They have gone on without us. Read the backlog before speaking, or they would wait again.
            self.quiet_until = now + self.beat_s / 2
            self._ignores_closing_until = now + self.timeout_s

    def _expire(self, schedule: ReviewHooks, now: float) -> float:
        """Give up on the peers that are silent, report any change, and return when the next peer would time out."""
        trusts_closing = now >= self._ignores_closing_until
        alive = []
        expires_at = inf
        for peer in self.peers.values():
            if not peer.alive:
                continue
            deadline = peer.heard_at + self.timeout_s
            if now >= deadline or (peer.closed and trusts_closing):
                peer.alive = False
                peer.hears_us = False
                peer.is_owed_heartbeat = True
            else:
                alive.append(peer.id)
                expires_at = min(expires_at, deadline)
        if alive != self._known_alive and self.position.phase is not FINISHED:
            gone = [self.peers[k] for k in self._known_alive if k not in alive and k in self.peers]
            lost = [peer.id for peer in gone if peer.phase is not FINISHED and schedule.misses(peer)]
            self.output.events.append(NeighboursChanged(self.position.round, alive, lost))
        self._known_alive = alive
        return expires_at

    def _send_what_is_due(self, schedule: ReviewHooks, now: float) -> None:
        """Send the heartbeats that are due or owed, and send again the payloads that may have been missed."""
        position = self.position
        is_beat = now >= self._beat_at
        # A member that has made no step since the last beat may be waiting for a peer that lacks its last payload.
        is_stuck = is_beat and position.step == self._step_at_beat and not self.handshake.is_async
        if is_beat:
            self._beat_at = now + self._time_to_next_beat()
            self._step_at_beat = position.step
        for peer in schedule.audience(now):
            last_sent = peer.last_sent
            if last_sent and (is_stuck or peer.is_owed_heartbeat):
                may_still_need_it = peer.step < last_sent.step + position.stride
                if may_still_need_it:
                    self.output.sends.append(((peer.id,), last_sent))
            if is_beat or peer.is_owed_heartbeat:
                peer.is_owed_heartbeat = False
                offer, notes = schedule.offer_and_notes(peer)
                self._send_heartbeat(peer, offer, notes)

    def _time_to_next_beat(self) -> float:
        # A first refusal is lost while its sender dials, so a newcomer that greets rarely would not learn of it.
        if self._is_brief and self.position.phase is GREETING:
            return min(self.beat_s, GREETING_BEAT_S)
        return self.beat_s

    def _send_heartbeat(self, peer: Peer, offer: Array | None, notes: tuple[int, ...]) -> None:
        heard = peer.boot if peer.alive else 0
        heartbeat = self.handshake.heartbeat(peer.id, heard)._replace(offer=offer, notes=notes)
        if self._is_brief and peer.alive and peer.hears_us:
            heartbeat = heartbeat._replace(settings={})
        self.output.sends.append(((peer.id,), heartbeat))
