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
from lmsnet_node.member.messages import Heartbeat, Message
from lmsnet_node.member.pacing import DelayLine
from lmsnet_node.member.position import Position
from lmsnet_node.member.ring import TokenRing
from lmsnet_node.member.schedule import Schedule
from lmsnet_node.protocols.base import Protocol, Reach
from lmsnet_node.round.payload import Payload
from lmsnet_node.round.runner import RoundRunner
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Source

HELD_S = 0.02  # after which a member that is held is polled again


class Member:
    """A driver calls `receive` and `link_changed` as things happen, and `poll` after each and when a Poll says.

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
        """`losses` are for a member that runs free; otherwise the participant applies them."""
        self.id, self.position, self.learner = id_, Position(plan, boot), runner.learner
        self.protocol, self._output = runner.protocol, Output()
        self._membership = Membership(plan, id_, self.position, self._output, self.learner.state.shape, now)
        self._runner = runner
        # Mailboxes delay their own payloads, so that those can overtake each other, and differently in each trial.
        self._delay_line = DelayLine(delays, holds_payloads=not plan.method.is_async) if delays else None
        self._schedule: Schedule
        if plan.method.is_async:
            asynchronous = PerReading if plan.goes_by_readings else Asynchronous
            self._schedule = asynchronous(plan, self._membership, runner, source, losses, delays)
        else:
            in_step = TokenRing if plan.reach is Reach.RING else LockStep
            self._schedule = in_step(plan, self._membership, runner, source, now)

    def receive(self, message: Message, now: float) -> bool:
        """Returns whether a poll could now do more than before.

        Raises BadInput if a peer disagrees with a member that has not learnt anything yet, as `poll` may.
        """
        membership = self._membership
        if self._delay_line is not None and self._delay_line.holds(message, self.position.round, now):
            return True
        if isinstance(message, Payload):
            peer = membership.on_payload(message, now)
            return peer is None or self._schedule.on_payload(peer, message, now) or now >= membership.review_at
        if peer := membership.on_status(message, now):
            self._schedule.on_status(peer, message, now)
        return True

    def was_frozen(self, until: float) -> None:
        """For a moment too short for the member to notice. It will not blame its peers for that time."""
        self._membership.ran_since = until

    def wind_up(self) -> None:
        """The driver wants to stop between two rounds."""
        self._schedule.wind_up()

    def link_changed(self, peer: NodeId, is_open: bool) -> None:
        self._membership.on_link_changed(peer, is_open)

    def set_peers(self, plan: Plan, protocol: Protocol, now: float) -> None:
        """To those of a plan that `takes_newcomers`, and is otherwise the same. `protocol` is a new one for it."""

        def relink() -> None:
            self._membership.set_peers(plan)
            self._runner.relink(protocol, plan.neighbourhood([self.id], ()), self.position.round)

        assert isinstance(self._schedule, Asynchronous)
        self._schedule.set_peers(relink, now)
        self.protocol = protocol

    def set_cuts(self, by_hand: Mapping[NodeId, int | None]) -> None:
        """For each peer whose link has been cut by hand: the round in which it was healed, or None."""
        self._membership.set_cuts(by_hand)

    def agrees_with(self, stranger: Heartbeat) -> bool:
        """If not, the stranger is sent this member's own greeting, from which it can tell why."""
        return self._membership.agrees_with(stranger)

    def turn_away(self, stranger: Heartbeat, why: Refusal) -> None:
        self._membership.turn_away(stranger, why)

    def refusal(self, stranger: Heartbeat, why: Refusal) -> Heartbeat:
        """For a sender that the driver has to answer by itself, as it has a peer's id."""
        return self._membership.terms.refusal(stranger, why)

    def name_addresses(self, addresses: Mapping[NodeId, object]) -> None:
        """For its messages to the user. The driver may keep them up to date."""
        self._membership.terms.addresses = addresses

    def poll(self, now: float, is_held: bool = False) -> Poll:
        """Make what progress is possible, at most one round. A member that is held only keeps in touch.

        Raises Diverged.
        """
        membership, delay_line = self._membership, self._delay_line
        if delay_line is not None:
            for message in delay_line.released(now):
                self.receive(message, now)
        if now >= membership.review_at:
            membership.review(self._schedule, now)
            if now < membership.quiet_until:
                return self._output.take(membership.quiet_until, membership.review_at)
        due_at = now + HELD_S if is_held else self._schedule.work(now)
        if membership.review_at == -inf:
            membership.review(self._schedule, now)
            due_at = now
        return self._output.take(
            due_at if delay_line is None else min(due_at, delay_line.next_at), membership.review_at
        )

    def last_words(self) -> Poll:
        """What is left to record and to send after an exception."""
        return self._output.take(inf, inf)

    def snapshot(self) -> Snapshot | None:
        """None in the middle of a round. The poll that ends that round then brings it."""
        return self._schedule.snapshot()

    def resume(self, round_: int, memory: StateDict, weights: Array | None = None) -> None:
        """Starts from a saved model, or with `weights` in its place. Running peers will still override both."""
        self._schedule.resume(round_, memory, weights)

    def lists(self, peer: NodeId) -> bool:
        return peer in self._membership.peers

    def boot_of(self, peer: NodeId) -> int | None:
        """While it is alive."""
        known = self._membership.peers.get(peer)
        return known.boot if known and known.alive else None

    @property
    def barred(self) -> Mapping[NodeId, str]:
        return self.learner.gate.bars.reasons if self.learner.gate else {}

    @property
    def hears_anyone(self) -> bool:
        return any(peer.alive for peer in self._membership.peers.values())

    @property
    def dropped(self) -> Counter[str]:
        """Messages that were of no use, by the reason."""
        return self._membership.dropped + Counter(misshapen=self._runner.receiver.misshapen)
