"""When each round is due. After a stall, rounds are overdue, so nodes catch up."""

from math import inf


class Timetable:
    def __init__(self, rate_hz: float | None, startup_rounds: int) -> None:
        self._period_s = 1 / rate_hz if rate_hz else 0.0
        self._startup_rounds = startup_rounds
        self._origin = inf

    def due(self, round_: int) -> float:
        return self._origin + round_ * self._period_s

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
