"""When each round is due. After a stall, rounds are overdue, so nodes catch up."""

from collections.abc import Sequence
from math import inf

from lmsnet_node.settings import Fault

CAUGHT_UP_S, CAUGHT_UP_ROUNDS = 0.25, 64  # a node that runs free works off a delay within both, and skips a longer one


class Timetable:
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
