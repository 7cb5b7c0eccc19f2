"""What makes a member wait for a time, and not for a peer: the pace of its rounds, and scripted delays.

- The `Pacer` keeps the *timetable*: round r is due at origin + r / rate_hz. The origin is on the member's own clock,
  and is set from the rounds that the network has reached, so clocks are never compared.
- The `DelayLine` holds back the messages that a `delay` fault covers. It keeps the order of each link's messages.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count
from math import inf

from lmsnet_node.faults.links import Delays
from lmsnet_node.graph import NodeId
from lmsnet_node.member.messages import Message
from lmsnet_node.round.payload import Payload
from lmsnet_node.settings import Fault

# An asynchronous node that is late by less than both of these catches up. Otherwise it skips rounds.
CATCH_UP_S = 0.25
CATCH_UP_ROUNDS = 64


class Pacer:
    """Says when each round may begin, given the run's rate and any `slow` faults."""

    def __init__(self, rate_hz: float | None, startup_rounds: int, slowdowns: Sequence[Fault] = ()) -> None:
        """Make a timetable with no origin yet. In the first `startup_rounds`, a wait moves the origin."""
        self._period_s = 1 / rate_hz if rate_hz else 0.0
        self._startup_rounds = startup_rounds
        self._slowdowns = slowdowns
        self.holds_back = bool(rate_hz or slowdowns)  # or else every round is due at once
        self._origin = inf  # when round 0 was due
        self._busy_until = -inf  # the end of a round that a fault has slowed

    def due(self, round_: int) -> float:
        """Return a round's time in the timetable."""
        return self._origin + round_ * self._period_s

    def ready_at(self, round_: int) -> float:
        """Return the first time at which a round is due and the node is free."""
        due = self._origin + round_ * self._period_s
        return due if due > self._busy_until else self._busy_until

    def begin(self, round_: int, now: float) -> None:
        """Note that a round begins. A `slow` fault then keeps the node busy for a while."""
        if self._slowdowns:
            ms = max((fault.ms or 0 for fault in self._slowdowns if fault.is_active(round_)), default=0)
            self._busy_until = now + ms / 1000 if ms else -inf

    def round_to_do(self, overdue_round: int, now: float) -> int:
        """Return the round that an asynchronous node does now: the overdue one, unless it skips to the present."""
        due = self.due(overdue_round)
        late_s = now - due
        is_too_late = late_s > min(CATCH_UP_S, CATCH_UP_ROUNDS * self._period_s)
        was_slowed = self._busy_until > due
        if self._period_s and (is_too_late or was_slowed):
            return overdue_round + int(late_s / self._period_s + 1e-6)  # the small term makes up for rounding
        return overdue_round

    def note_reached(self, round_: int, now: float) -> None:
        """Note that the network has reached this round, so that it is due now at the latest."""
        self._origin = min(self._origin, now - round_ * self._period_s)

    def note_wait(self, round_: int, since: float, now: float) -> float:
        """Note that a round was held up from `since` until now, and return how much of that counts as a wait.

        A late starter holds up nodes d hops away in their round d. That is no stall, and moving the
        timetable with it gives all nodes the same one without comparing clocks.
        """
        if round_ < self._startup_rounds:
            self._origin = max(self._origin, now - round_ * self._period_s)
            return 0.0
        return now - since


class DelayLine:
    """Holds back incoming messages for as long as the scripted delays say."""

    def __init__(self, delays: Delays, holds_payloads: bool) -> None:
        """Make an empty line. It holds payloads only if `holds_payloads`, and other messages always."""
        self._delays = delays
        self._holds_payloads = holds_payloads
        self._held: list[tuple[float, int, Message]] = []  # a heap, by the time of release and then the order of coming
        self._order = count()
        self._last_release: dict[NodeId, float] = {}  # by sender
        self._leaving: Message | None = None

    def holds(self, message: Message, round_: int, now: float) -> bool:
        """Take a message in if it is to be delayed, and return whether it was. One that is being released passes."""
        if message is self._leaving:
            return False
        if isinstance(message, Payload) and not self._holds_payloads:
            return False
        sender = message.sender
        _, delay_s = self._delays.draw(sender, round_)
        release_at = now + delay_s
        might_overtake = self._held and sender in self._last_release
        if release_at == now and not might_overtake:
            return False
        release_at = max(release_at, self._last_release.get(sender, now))
        self._last_release[sender] = release_at
        heapq.heappush(self._held, (release_at, next(self._order), message))
        return True

    def released(self, now: float) -> Iterator[Message]:
        """Yield the messages whose time has come. Each must be received before the next is asked for."""
        while self._held and self._held[0][0] <= now:
            _, _, message = heapq.heappop(self._held)
            self._leaving = message
            yield message
        self._leaving = None

    @property
    def next_at(self) -> float:
        """The time of the next release."""
        return self._held[0][0] if self._held else inf
