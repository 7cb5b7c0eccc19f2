"""A node or the coordinator, as a driver sees it."""

from collections import Counter
from collections.abc import Mapping
from math import inf

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import StateDict
from lmsnet_node.faults.links import Channel, Delays
from lmsnet_node.graph import NodeId
from lmsnet_node.member.asynchronous import Asynchronous, PerReading
from lmsnet_node.member.events import Output, Poll, Snapshot
from lmsnet_node.member.handshake import Refusal
from lmsnet_node.member.lockstep import LockStep
from lmsnet_node.member.membership import Membership
from lmsnet_node.member.messages import Heartbeat, Message, SharedReading
from lmsnet_node.member.pacing import DelayLine
from lmsnet_node.member.position import Position
from lmsnet_node.member.ring import TokenRing
from lmsnet_node.member.schedule import Schedule
from lmsnet_node.member.sharing import LiveSource, ReadingExchange
from lmsnet_node.protocols.base import Protocol, Reach
from lmsnet_node.round.payload import Payload
from lmsnet_node.round.runner import RoundRunner
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Source

HELD_S = 0.02  # how soon a member that is held asks to be polled again


class Member:
    """One node, or the coordinator, as a state machine that does no I/O.

    It is made of a `Membership`, which judges who is there, a `Schedule`, which decides when an exchange is over, and a
    `RoundRunner`, which plays the protocol.

    A driver calls `receive` and `link_changed` as things happen. It calls `poll` after each of those, unless `receive`
    returns False, and at the times that the last `Poll` named.
    It may read `position`, `learner` and `protocol`, and never writes to them.
    """

    def __init__(
        self,
        plan: Plan,
        id_: NodeId,
        boot: int,
        runner: RoundRunner,
        source: Source,
        now: float,
        delays: Delays,
        losses: Channel | None,
    ) -> None:
        """Make a member that begins by greeting its peers.

        `delays` and `losses` are the scripted faults on its links. Only an asynchronous member needs `losses`, since
        under the other schedules the runner applies them.
        """
        self.id = id_
        self.position = Position(plan, boot)
        self.learner = runner.learner
        self.protocol = runner.protocol
        self._runner = runner
        self._output = Output()
        self._membership = Membership(plan, id_, self.position, self._output, self.learner.state.shape, now)
        # Mailboxes delay their own payloads, so that those can overtake each other, and differently in each trial.
        self._delay_line = DelayLine(delays, holds_payloads=not plan.method.is_async) if delays else None
        self._sharing: ReadingExchange | None = None
        if isinstance(source, LiveSource):
            self._sharing = ReadingExchange(self._membership, source, self.learner)
        self._schedule: Schedule
        if plan.method.is_async and plan.goes_by_readings:
            self._schedule = PerReading(plan, self._membership, runner, source, losses, delays, self._sharing)
        elif plan.method.is_async:
            self._schedule = Asynchronous(plan, self._membership, runner, source, losses, delays, self._sharing)
        elif plan.reach is Reach.RING:
            self._schedule = TokenRing(plan, self._membership, runner, source, now)
        else:
            self._schedule = LockStep(plan, self._membership, runner, source, now)

    # What every driver calls.

    def receive(self, message: Message, now: float) -> bool:
        """Take a message in, and return whether a poll could now do more than before.

        Raises BadInput if a peer disagrees with a member that has not learnt anything yet, as `poll` may.
        """
        membership = self._membership
        if self._delay_line is not None and self._delay_line.holds(message, self.position.round, now):
            return True
        if isinstance(message, Payload):
            peer = membership.on_payload(message, now)
            if peer is None:
                return True
            can_work = self._schedule.on_payload(peer, message, now)
            return can_work or now >= membership.review_at
        if isinstance(message, SharedReading):
            if membership.admits(message):
                self._schedule.on_reading(message)
            return True
        peer = membership.on_heartbeat(message, now)
        if peer is not None:
            self._schedule.on_heartbeat(peer, message, now)
        return True

    def link_changed(self, peer: NodeId, is_open: bool) -> None:
        """Note that the connection to a peer has opened or closed."""
        self._membership.on_link_changed(peer, is_open)

    def poll(self, now: float, is_held: bool = False) -> Poll:
        """Make what progress is possible, at most one round, and return what there is to record and to send.

        A member that is held only keeps in touch with its peers. Raises Diverged.
        """
        membership = self._membership
        delay_line = self._delay_line
        if delay_line is not None:
            for message in delay_line.released(now):
                self.receive(message, now)

        if now >= membership.review_at:
            membership.review(self._schedule, now)
            if now < membership.quiet_until:
                return self._output.take(membership.quiet_until, membership.review_at)

        due_at = now + HELD_S if is_held else self._schedule.work(now)
        if self._sharing is not None and not is_held:
            due_at = min(due_at, self._sharing.work(now, is_ending=self.position.round >= self.position.rounds))

        if membership.review_at == -inf:  # the work has changed something that the peers must hear of at once
            membership.review(self._schedule, now)
            due_at = now
        if delay_line is not None:
            due_at = min(due_at, delay_line.next_at)
        return self._output.take(due_at, membership.review_at)

    def was_frozen(self, until: float) -> None:
        """Note a freeze that was too short for the member to notice, so that it does not blame its peers for it."""
        self._membership.ran_since = until

    def wind_up(self) -> None:
        """Note that the driver wants to stop between two rounds."""
        self._schedule.wind_up()
        if self._sharing is not None:
            self._sharing.flush()

    def final_poll(self) -> Poll:
        """Return what is left to record and to send, after a stop or an exception."""
        if self._sharing is not None:
            self._sharing.flush()
        return self._output.take(inf, inf)

    # Saving and resuming.

    def snapshot(self) -> Snapshot | None:
        """Return the state to save, or None in the middle of a round. The poll that ends that round then brings it."""
        return self._schedule.snapshot()

    def resume(self, round_: int, memory: StateDict, weights: Array | None = None) -> None:
        """Start from a saved model, or with `weights` in its place. Running peers will still override both."""
        self._schedule.resume(round_, memory, weights)

    # Peers that come and go, and links that are cut by hand.

    def set_peers(self, plan: Plan, protocol: Protocol, now: float) -> None:
        """Change to the peers of `plan`, which `takes_newcomers` and is otherwise the same as the member's own.

        `protocol` is a new instance, made for that plan.
        """

        def relink() -> None:
            self._membership.set_peers(plan)
            self._runner.relink(protocol, plan.neighbourhood([self.id], ()), self.position.round)

        assert isinstance(self._schedule, Asynchronous)
        self._schedule.set_peers(relink, now)
        self.protocol = protocol

    def set_cuts(self, by_hand: Mapping[NodeId, int | None]) -> None:
        """Set which links have been cut by hand. Each peer maps to the round in which its link was healed, or None."""
        self._membership.set_cuts(by_hand)

    def agrees_with(self, stranger: Heartbeat) -> bool:
        """Return whether a stranger's settings agree. If not, send it a greeting, from which it can tell why."""
        return self._membership.agrees_with(stranger)

    def turn_away(self, stranger: Heartbeat, why: Refusal) -> None:
        """Send a stranger a refusal, and warn of it once."""
        self._membership.turn_away(stranger, why)

    def refusal(self, stranger: Heartbeat, why: Refusal) -> Heartbeat:
        """Return a refusal for the driver to send by itself, as it must if the stranger has the id of a peer."""
        return self._membership.handshake.refusal(stranger, why)

    def name_addresses(self, addresses: Mapping[NodeId, object]) -> None:
        """Give the member its peers' addresses, for its messages to the user. The driver may keep them up to date."""
        self._membership.handshake.addresses = addresses

    # What a driver may ask.

    def lists(self, peer: NodeId) -> bool:
        """Return whether this is one of the member's peers, alive or not."""
        return peer in self._membership.peers

    def boot_of(self, peer: NodeId) -> int | None:
        """Return a peer's boot, or None unless that peer is alive."""
        known = self._membership.peers.get(peer)
        return known.boot if known and known.alive else None

    @property
    def barred(self) -> Mapping[NodeId, str]:
        """The neighbours that the guard bars now, each with the reason."""
        return self.learner.gate.bars.reasons if self.learner.gate else {}

    @property
    def hears_anyone(self) -> bool:
        return any(peer.alive for peer in self._membership.peers.values())

    @property
    def dropped(self) -> Counter[str]:
        """The number of messages that were of no use, by the reason."""
        return self._membership.dropped + Counter(misshapen=self._runner.receiver.misshapen)
