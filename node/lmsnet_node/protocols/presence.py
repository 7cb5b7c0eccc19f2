"""Who is there: greetings, heartbeats, and judging silence. Every protocol builds on it."""

from collections import Counter
from collections.abc import Collection, Iterable
from math import inf

from lmsnet_node import limits
from lmsnet_node.arrays import Array, Shape
from lmsnet_node.errors import BadInput, require
from lmsnet_node.graph import NodeId, label
from lmsnet_node.protocols.channel import Channel
from lmsnet_node.protocols.messages import FINISHED, GREETING, STEPS_PER_ROUND, Event, Facts, Message, Payload, Status
from lmsnet_node.protocols.peers import Peer
from lmsnet_node.settings import Plan

ENDLESS = 2**60
NOT_LISTED = -1
OVERRUN = 64  # rounds by which a peer with a longer run may be past the end of this one


class Presence:
    """Tells the peers where this member stands, and keeps track of where they do."""

    # CPython is slower on an object with over 30 attributes outside slots, and a whole member has 55.
    __slots__ = (
        *("id", "boot", "channel", "peers", "phase", "round", "step", "rounds", "training_rounds", "has_learnt"),
        *("outbox", "events", "dropped", "review_at", "timeout_s", "beat_s", "gives_up_at", "woke_at"),
        *("_quiet_until", "_ignores_closing_until", "_reviewed_at", "_beat_at", "_step_at_beat", "_known_alive"),
        *("_facts", "_settings", "_shape", "_follows_longest", "_strangers"),
    )

    def __init__(self, plan: Plan, id_: NodeId, boot: int, channel: Channel | None, shape: Shape, now: float) -> None:
        """`shape` is that of the shared state."""
        self.id, self.boot, self.channel = id_, boot, channel
        self.peers = {peer: Peer(peer) for peer in plan.peers(id_)}
        self.phase, self.round, self.step = GREETING, 0, -1
        self.rounds = plan.run.rounds or ENDLESS
        self.training_rounds = plan.run.training_rounds or ENDLESS
        self.has_learnt = False

        self.outbox: list[tuple[Collection[NodeId], Message]] = []
        self.events: list[Event] = []
        self.dropped: Counter[str] = Counter()

        self.timeout_s = plan.run.silence_s
        self.beat_s = self.timeout_s / 4
        self.gives_up_at = now + plan.run.start_timeout_s
        self.woke_at = self._quiet_until = self._ignores_closing_until = -inf
        self.review_at = self._reviewed_at = self._beat_at = now
        self._step_at_beat = self.step
        self._known_alive: list[NodeId] = []

        self._facts, self._settings = Facts(len(self.peers), plan.noise_var(id_)), plan.agreement()
        self._shape, self._follows_longest = shape, plan.follows_longest
        self._strangers: set[NodeId] = set()

    # What each kind of protocol supplies.

    def _take(self, peer: Peer, data: Payload, now: float) -> None:
        raise NotImplementedError

    def _hear(self, peer: Peer, status: Status, now: float) -> None:
        raise NotImplementedError

    def _reconsider(self, now: float) -> float:
        """React to who is alive. Returns when to look again."""
        raise NotImplementedError

    def _audience(self, now: float) -> Iterable[Peer]:
        return self.peers.values()

    def _extras(self, peer: Peer) -> tuple[Array | None, tuple[int, ...]]:
        """The offer and the notes of a status."""
        raise NotImplementedError

    # The driver's side.

    def receive(self, message: Message, now: float) -> None:
        peer = self.peers.get(message.sender)
        if peer is None:
            self._turn_away(message)
        elif self.channel and self.channel.is_cut(peer.id, message.boot, self._round_of(message)):
            return
        elif not isinstance(message, Payload):
            self._receive_status(peer, message, now)
        elif message.boot != peer.boot:
            self.dropped["stale"] += 1
        elif message.step > (self.rounds + OVERRUN) * STEPS_PER_ROUND:
            self.dropped["foreign"] += self.round < self.training_rounds
        else:
            peer.heard_at = now
            if not peer.alive:
                self._revive(peer)
            self._take(peer, message, now)

    def link_changed(self, peer_id: NodeId, is_open: bool) -> None:
        if peer := self.peers.get(peer_id):
            peer.closed, peer.owed_status = not is_open, is_open
            self.review_at = -inf

    # Greetings and heartbeats.

    def _round_of(self, message: Message) -> int:
        if isinstance(message, Status) and message.phase is GREETING:
            return self.round
        return max(message.step, 0) // STEPS_PER_ROUND

    def _receive_status(self, peer: Peer, status: Status, now: float) -> None:
        if complaint := self._complaint(status):
            self._refuse(peer, status, complaint, now)
            return
        if status.offer is not None and status.offer.shape != self._shape:
            self.dropped["misshapen"] += 1
            return
        if status.boot != peer.boot:
            if status.boot in peer.earlier_boots and peer.alive:
                self.dropped["stale"] += 1
                return
            peer.reboot(status.boot)
            peer.alive = False
        hears_us = status.heard == self.boot
        if not peer.alive:
            self._revive(peer)
        if not hears_us or hears_us != peer.hears_us or status.phase != peer.phase:
            peer.owed_status |= not hears_us
            self.review_at = -inf
        peer.heard_at, peer.hears_us, peer.phase = now, hears_us, status.phase
        peer.step = max(peer.step, status.step)
        is_longer = status.rounds > (0 if self.rounds == ENDLESS else self.rounds)
        if self._follows_longest and self.phase is not FINISHED and is_longer:
            self.rounds = self.training_rounds = status.rounds
        self._hear(peer, status, now)

    def _revive(self, peer: Peer) -> None:
        if not peer.closed:
            peer.alive = peer.owed_status = True
            self.review_at = -inf

    def _complaint(self, status: Status) -> str | None:
        name = label(status.sender)
        if status.to != self.id:
            return f"{name} takes this address for {label(status.to)}'s; correct its --peers"
        if status.heard == NOT_LISTED:
            return f"{name} does not list {label(self.id)}; peers must list each other in --peers"
        for key, ours in self._settings.items() if status.settings != self._settings else ():
            if (theirs := status.settings.get(key)) != ours:
                return f"{name} has {key} = {theirs}, this node has {ours}; start both with the same"
        reached, end = status.step // STEPS_PER_ROUND, max(self.rounds, self._follows_longest * status.rounds)
        if reached > end + OVERRUN and self.round < self.training_rounds:
            return f"{name} is in round {reached:,}, and this node ends at {end:,}; raise --rounds, or give 0"
        return None

    def _refuse(self, peer: Peer, status: Status, complaint: str, now: float) -> None:
        """A newcomer stops at a disagreement. One that is already learning must not be stopped by it."""
        self.dropped["foreign"] += 1
        if now - peer.refused_at > self.beat_s:
            peer.refused_at = now
            self._send_status(peer)
        if not self.has_learnt:
            raise BadInput(complaint)
        if peer.refused_boot != status.boot:
            peer.refused_boot = status.boot
            self.tell("warning", text=complaint)

    def _turn_away(self, message: Message) -> None:
        self.dropped["foreign"] += 1
        if isinstance(message, Payload):
            return
        name = label(message.sender)
        if message.heard == NOT_LISTED:
            require(self.has_learnt, f"{name} answered at an address given for another node; correct --peers")
            return
        self.outbox.append(((message.sender,), self._status(message.sender, NOT_LISTED)))
        if message.sender not in self._strangers and len(self._strangers) < limits.STRANGERS:
            self._strangers.add(message.sender)
            self.tell("warning", text=f"{name} lists this node, which does not list {name}; ignoring it")

    def _status(self, to: NodeId, heard: int) -> Status:
        rounds = 0 if self.rounds == ENDLESS else self.rounds
        return Status(self.id, self.boot, self.step, self.phase, to, heard, rounds, self._facts, self._settings)

    def _send_status(self, peer: Peer) -> None:
        offer, notes = self._extras(peer)
        status = self._status(peer.id, peer.boot if peer.alive else 0)._replace(offer=offer, notes=notes)
        self.outbox.append(((peer.id,), status))

    def announce(self, now: float) -> None:
        """Have everyone told of a change without waiting for the next heartbeat."""
        for peer in self._audience(now):
            peer.owed_status = True
        self.review_at = -inf

    # Judging silence.

    def _review(self, now: float) -> None:
        if now - self._reviewed_at > 2 * self.beat_s:
            self._wake(now)
        self._reviewed_at = now
        if now < self._quiet_until:
            self.review_at = -inf
            return
        expires_at = self._expire(now)
        look_again_at = self._reconsider(now)
        is_beat = now >= self._beat_at
        is_stuck = is_beat and self.step == self._step_at_beat
        if is_beat:
            self._beat_at, self._step_at_beat = now + self.beat_s, self.step
        for peer in self._audience(now):
            if (is_stuck or peer.owed_status) and peer.last_sent and peer.step <= peer.last_sent.step + 1:
                self.outbox.append(((peer.id,), peer.last_sent))
            if is_beat or peer.owed_status:
                peer.owed_status = False
                self._send_status(peer)
        self.review_at = min(self._beat_at, expires_at, look_again_at)

    def _wake(self, now: float) -> None:
        """This process did not run for a while, so the others' silence proves nothing."""
        for peer in self.peers.values():
            if peer.alive:
                peer.heard_at = now
        self.gives_up_at += now - self._reviewed_at
        self.woke_at = now
        if now - self._reviewed_at > self.timeout_s:
            # They have gone on without us. Read the backlog before speaking, or they would wait again.
            self._quiet_until = now + self.beat_s / 2
            self._ignores_closing_until = now + self.timeout_s

    def _expire(self, now: float) -> float:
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
        if alive != self._known_alive and self.phase is not FINISHED:
            lost = [k for k in self._known_alive if k not in alive and self._is_missed(self.peers[k])]
            self.tell("neighbours", alive=alive, lost=lost)
        self._known_alive = alive
        return expires_at

    def _is_missed(self, peer: Peer) -> bool:
        return peer.phase is not FINISHED

    def tell(self, kind: str, **details: object) -> None:
        self.events.append(Event(kind, self.round, details))
