"""Lock-step rounds, through silence, restarts and rejoining.

A protocol that keeps a state for each link resets it while the link is down. If one end saw the link return an exchange
before the other, their states would differ for good. So each message carries its sender's claim about the link. Both
ends draw the same conclusion from the same two claims: the link is up if both listen, and both remember it alike.

- When nothing fails, the numbers equal the textbook recursion, whatever the order of arrival.
- A node waits for a neighbour only while that one is alive and behind, so waiting cannot form a cycle.
- A restarted node joins at its lowest live neighbour's round. A node that all its neighbours have left behind
  rejoins likewise. Otherwise no node jumps ahead.
- A node with no sample still combines and relays.
- What replay needs and cannot derive is an event, which is written before the next message is sent.
"""

from collections.abc import Mapping, Sequence
from math import inf

from msgspec.structs import replace

from lmsnet_node.arrays import Array
from lmsnet_node.graph import COORDINATOR, NodeId, label
from lmsnet_node.member.events import Hearing, HearingMidRound, LeftBehind, Warned
from lmsnet_node.member.joining import Joining
from lmsnet_node.member.membership import Membership, Peer
from lmsnet_node.member.messages import Heartbeat
from lmsnet_node.member.position import ENDLESS, FINISHED, GREETING, RUNNING
from lmsnet_node.member.schedule import Schedule
from lmsnet_node.round.payload import Payload
from lmsnet_node.round.runner import RoundRunner
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Source

NO_CLAIM = -1  # in an exchange that goes one way only, and from a peer of an earlier release
NOT_LISTENING = 0  # the sender will not wait for the receiver's message
# It listens, and this is how the link stood in the last exchange.
WAS_DOWN = 1
WAS_UP = 2
LONGEST_LAG = 64  # rounds; a longer one is jumped, not worked off


class LinkStates:
    """One node's side of that agreement, for all its links."""

    def __init__(self, peers: Mapping[NodeId, Peer]) -> None:
        self._peers = peers
        self._up: set[NodeId] = set()
        self._claims: dict[NodeId, int] = {}  # this node's own, in the present exchange

    def claims(self, to: Sequence[NodeId], expected: Sequence[NodeId], step: int) -> dict[int, list[NodeId]]:
        """Sort a message's receivers by what it is to claim of their links. Mostly that is the same for all."""
        receivers: dict[int, list[NodeId]] = {}
        for k in to:
            peer = self._peers[k]
            if to is not expected and k not in expected:
                claim = NO_CLAIM
            elif step in peer.inbox or (peer.step < step and peer.hears_us and peer.is_running):
                claim = self._claims[k] = WAS_UP if k in self._up else WAS_DOWN
            else:
                claim = self._claims[k] = NOT_LISTENING
            receivers.setdefault(claim, []).append(k)
        return receivers

    def settle(self, payloads: Mapping[NodeId, Payload]) -> list[NodeId]:
        """End the exchange. Return the peers whose messages have come, but whose links are down all the same."""
        down = []
        for peer, claim in self._claims.items():
            payload = payloads.get(peer)
            if payload is None:
                self._up.discard(peer)
            elif payload.echo == NO_CLAIM or payload.echo == claim != NOT_LISTENING:
                self._up.add(peer)
            else:
                self._up.discard(peer)
                down.append(peer)
        self._claims.clear()
        return down


class LockStep(Schedule):
    def __init__(self, plan: Plan, membership: Membership, runner: RoundRunner, source: Source, now: float) -> None:
        super().__init__(plan, membership, runner, source)
        self._joining = Joining(membership, self._runner)
        self._window = LONGEST_LAG * plan.steps_per_round
        self._expected: Sequence[NodeId] | None = None  # in the present exchange, if one is under way
        self._awaited: set[NodeId] = set()  # those of them that may still send
        self._awaited_until: dict[NodeId, float] = {}  # when the wait for each last ended
        self._began_at = now
        self._last_count, self._has_told_of_exchanges = 0, False  # a Payload's `count`; 0 before the first round
        self._heard_boots: dict[NodeId, int] = {}
        self._link_states = LinkStates(self._peers)
        self._down: list[NodeId] = []  # peers that were heard in the last exchange, though their links were not up
        self._notes: tuple[int, ...] = ()  # the protocol's gossip, which has spread by the round `_settled_after`
        self._diameter, self._settled_after = plan.layout.diameter, -1
        self._joined_at = inf
        self._is_catching_up = self._was_outrun = False
        # A coordinator with no count of its own has nothing to do while no sensor runs.
        self._only_serves = plan.follows_longest and membership.id == COORDINATOR

    # What arrives.

    def on_payload(self, peer: Peer, payload: Payload, now: float) -> bool:
        step, lead = payload.step, payload.step - self._own.step
        if lead > self._own.stride and not self._runner.could_use(payload, step % self._own.stride):
            self._membership.dropped["misshapen"] += 1  # so it does not show that its sender is ahead
            return False
        if lead < 0 or (lead == 0 and self._expected is None):
            self._membership.dropped["stale"] += step < peer.step  # a resend of its newest message is no fault
        elif len(peer.inbox) < self._window or self._make_room(peer):
            peer.inbox[step] = payload
        if step > peer.step:
            peer.step = step
        if lead >= 0:
            self._awaited.discard(peer.id)
            self._awaited_until[peer.id] = now
            if lead > self._window and not self._is_catching_up:
                self._membership.review_soon()
        return not self._awaited

    def _make_room(self, peer: Peer) -> bool:
        """The oldest message goes, unless it is still to be used."""
        oldest = next(iter(peer.inbox))
        if self._own.phase is GREETING or oldest < self._own.step:
            del peer.inbox[oldest]
            return True
        self._membership.dropped["early"] += 1
        return False

    def on_status(self, peer: Peer, status: Heartbeat, now: float) -> None:
        self._joining.on_status(peer, status)
        if self._runner.protocol.hear_gossip(status.notes) or peer.step > self._own.step + self._window:
            self._membership.review_soon()
        if peer.step >= self._own.step:
            self._awaited.discard(peer.id)

    # A review.

    def extras(self, peer: Peer) -> tuple[Array | None, tuple[int, ...]]:
        return self._joining.offer_to(peer), self._notes

    def reconsider(self, now: float) -> float:
        own = self._own
        for k in [k for k in self._awaited if not self._peers[k].is_running]:
            self._awaited.remove(k)
            self._awaited_until[k] = now
        if own.phase is not RUNNING or own.round >= own.training_rounds:
            return inf
        if self._must_rejoin(now):
            self._output.events.append(LeftBehind(own.round))
            own.fall_behind()
            self._expected, self._awaited = None, set()
            self._membership.greet_anew(now)
            return inf
        silent = frozenset(k for k, p in self._peers.items() if not p.alive or (own.round and p.phase is GREETING))
        if (notes := self._runner.protocol.gossip(silent)) != self._notes:
            self._notes, self._settled_after = notes, own.round + self._diameter + 1
            self._membership.announce(self._peers.values())
        return inf

    def _must_rejoin(self, now: float) -> bool:
        """Notes how this node stands to the neighbours that it really hears.

        It must rejoin if they are all far ahead, as after a freeze. Or if it is outrun: one has a head start that the
        timetable would never let this node work off.
        """
        own, woke_at = self._own, self._membership.woke_at
        near = (self._peers[k] for k in self._runner.in_range(own.round))
        leads = [peer.step - own.step for peer in near if peer.is_running and peer.heard_at != woke_at]
        if not leads:
            return False
        # Neighbours move on while a node joins. That lag is worked off, or it would join for ever.
        self._is_catching_up &= min(leads) > own.stride and woke_at < self._joined_at
        not_due_for_long = self._pacer.due(own.round + max(leads) // own.stride - LONGEST_LAG) > now
        is_paced_by_others = self._only_serves and own.rounds == ENDLESS
        self._was_outrun = max(leads) > self._window and (not_due_for_long or is_paced_by_others)
        return (self._was_outrun or min(leads) > self._window) and not self._is_catching_up

    # Rounds.

    def work(self, now: float) -> float:
        if self._awaited:
            return inf
        own = self._own
        if self._expected is not None:
            payloads = self._collect(self._expected)
            self._runner.receive(payloads, self._down)
            self._go_on(now)
            if self._expected is not None:
                return inf if self._awaited else now
        if own.phase is GREETING:
            return self._greet(now)
        if own.round >= own.training_rounds:
            return self._after_training(now)
        if own.round == 0 and self._joining.holds_back_round_0():
            return inf
        if self._only_serves and not any(p.is_running or p.phase is FINISHED for p in self._peers.values()):
            return inf
        if self._pacer.holds_back:
            if now < (due := self._pacer.ready_at(own.round)):
                return due
            self._pacer.begin(own.round, now)
        self._began_at = now
        self._runner.begin(own.round, self._source.take(own.round))
        self._go_on(now)
        return inf if self._awaited else now

    def _go_on(self, now: float) -> None:
        """Opens the next exchange, or else ends the round."""
        own, runner = self._own, self._runner
        if runner.share is None:
            self._last_count = runner.exchange + 2
            self._expected, ran_since = None, self._membership.ran_since  # its own downtime is no wait for others
            since = self._began_at if self._began_at > ran_since else ran_since
            self._complete(runner.end(now, self._pacer.waited(own.round, since, now)), self._awaited_until)
            return
        peers = self._peers
        step = own.next_exchange()
        outgoing = runner.outgoing(own.boot, step, self._last_count)
        self._expected = runner.receiver.expected
        for to, payload in outgoing:
            for claim, receivers in self._link_states.claims(to, self._expected, step).items():
                self._membership.send(receivers, replace(payload, echo=claim))
        if own.round <= self._settled_after:  # while gossip spreads, a neighbour may await what is not coming
            self._membership.announce(peers.values())
        for k in self._expected:
            peer = peers[k]
            if peer.step < step and peer.alive and peer.phase is RUNNING:
                self._awaited.add(k)

    def _collect(self, expected: Sequence[NodeId]) -> dict[NodeId, Payload]:
        payloads, boots, step, peers = {}, {}, self._own.step, self._peers
        for k in expected:
            if (payload := peers[k].inbox.pop(step, None)) is not None:
                payloads[k], boots[k] = payload, payload.boot
                if payload.count != self._last_count and payload.count and self._last_count:
                    self._tell_of_other_exchanges(k, payload.count)
        is_logged = self._runner.protocol.is_replayable
        if is_logged and boots != self._heard_boots:
            for k in [k for k, boot in boots.items() if self._heard_boots.get(k, boot) != boot]:
                del payloads[k], boots[k]  # so that the protocol sees a gap between two boots
        down = self._link_states.settle(payloads)
        if is_logged and (boots != self._heard_boots or down != self._down):
            round_, exchange = divmod(step, self._own.stride)
            event = HearingMidRound(round_, boots, down, exchange) if exchange else Hearing(round_, boots, down)
            self._output.events.append(event)
        self._heard_boots = boots
        self._down = down
        return payloads

    def _tell_of_other_exchanges(self, peer: NodeId, count: int) -> None:
        text = (
            f"{self._runner.protocol.name} must make equally many exchanges on every node; in round "
            f"{self._own.round - 1}, {label(peer)} made {count - 1} and {label(self._id)} made {self._last_count - 1}"
        )
        if self._runner.receiver.is_strict:
            raise TypeError(text)
        if not self._has_told_of_exchanges:
            self._has_told_of_exchanges = True
            self._output.events.append(Warned(self._own.round, text))

    # Joining.

    def _greet(self, now: float) -> float:
        if now < (until := self._joining.listens_until(now)):
            return until
        under_way = self._joining.under_way()
        self._joining.join(self._round_to_join(under_way))
        self._pacer.admit(self._own.round, now)
        self._joined_at, self._heard_boots, self._is_catching_up = now, {}, bool(under_way)
        self._last_count = 0
        self._link_states = LinkStates(self._peers)
        self._down = []
        return now

    def _round_to_join(self, under_way: list[Peer]) -> int:
        own, steps = self._own, [peer.step + 1 for peer in under_way]
        if not steps:
            return own.round
        steps = [step for step in steps if step > max(steps) - self._window] if self._was_outrun else steps
        lowest = min(min(steps) // own.stride, own.rounds)
        return max(lowest, own.round) if own.has_learnt else lowest  # no round is done twice
