"""When each round is due, and how long a scripted delay holds a message back."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count
from math import inf

from lmsnet_node.faults.links import Delays
from lmsnet_node.graph import NodeId
from lmsnet_node.member.messages import Heartbeat, Message
from lmsnet_node.settings import Fault

CAUGHT_UP_S, CAUGHT_UP_ROUNDS = 0.25, 64  # a node that runs free works off a delay within both, and skips a longer one


class Pacer:
    def __init__(self, rate_hz: float | None, startup_rounds: int, slowdowns: Sequence[Fault] = ()) -> None:
        self._period_s = 1 / rate_hz if rate_hz else 0.0
        self._startup_rounds, self._slowdowns = startup_rounds, slowdowns
        self.holds_back = bool(rate_hz or slowdowns)  # or else every round is due at once
        self._origin = inf
        self._busy_until = -inf  # with a round that a fault has slowed

    def due(self, round_: int) -> float:
        return self._origin + round_ * self._period_s

    def ready_at(self, round_: int) -> float:
        """When it is due and the node is free."""
        due = self._origin + round_ * self._period_s
        return due if due > self._busy_until else self._busy_until

    def begin(self, round_: int, now: float) -> None:
        if self._slowdowns:
            ms = max((fault.ms or 0 for fault in self._slowdowns if fault.is_active(round_)), default=0)
            self._busy_until = now + ms / 1000 if ms else -inf

    def present(self, overdue: int, now: float) -> int:
        """The round that a node which runs free does now."""
        late_s, most_s = now - self.due(overdue), min(CAUGHT_UP_S, CAUGHT_UP_ROUNDS * self._period_s)
        if self._period_s and (late_s > most_s or self._busy_until > self.due(overdue)):
            return overdue + int(late_s / self._period_s + 1e-6)
        return overdue

    def admit(self, round_: int, now: float) -> None:
        """The network has reached this round, so it is due at the latest now."""
        self._origin = min(self._origin, now - round_ * self._period_s)

    def waited(self, round_: int, since: float, now: float) -> float:
        """How long others held this round up.

        A late starter holds up nodes d hops away in their round d. That is no stall, and moving the
        timetable with it gives all nodes the same one without comparing clocks.
        """
        if round_ < self._startup_rounds:
            self._origin = max(self._origin, now - round_ * self._period_s)
            return 0.0
        return now - since


class DelayLine:
    def __init__(self, delays: Delays, holds_payloads: bool) -> None:
        self._delays, self._holds_payloads, self._order = delays, holds_payloads, count()
        self._leaving: Message | None = None
        self._held: list[tuple[float, int, Message]] = []
        self._last_release: dict[NodeId, float] = {}

    def holds(self, message: Message, round_: int, now: float) -> bool:
        """False for the one that has just been released."""
        if message is self._leaving or not (self._holds_payloads or isinstance(message, Heartbeat)):
            return False
        release_at = now + self._delays.draw(message.sender, round_)[1]
        if release_at == now and not (self._held and message.sender in self._last_release):
            return False
        release_at = self._last_release[message.sender] = max(release_at, self._last_release.get(message.sender, now))
        heapq.heappush(self._held, (release_at, next(self._order), message))
        return True

    def released(self, now: float) -> Iterator[Message]:
        while self._held and self._held[0][0] <= now:
            self._leaving = heapq.heappop(self._held)[2]
            yield self._leaving
        self._leaving = None

    @property
    def next_at(self) -> float:
        return self._held[0][0] if self._held else inf
