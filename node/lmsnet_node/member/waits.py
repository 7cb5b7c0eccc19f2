"""For whom a member waits, when that holds it up."""

from collections.abc import Mapping

from lmsnet_node.graph import NodeId
from lmsnet_node.member.events import Output, Waited

NOTICED_S = 0.002  # a shorter wait is the ordinary cost of an exchange
WINDOW_S, NOTICED_SHARE = 1.0, 0.2


class Waits:
    """A peer whose timetable is a little later is waited for in every round, at no cost. So short waits count only
    while the member falls short of its rate.
    """

    def __init__(self, output: Output, rate_hz: float | None) -> None:
        self._output, self._period_s = output, 1 / rate_hz if rate_hz else 0.0
        self._seconds: dict[NodeId, float] = {}
        self._long_waits_s, self._began_at, self._first_round = 0.0, 0.0, 0

    def add(self, awaited_until: Mapping[NodeId, float], wait_s: float, round_: int, now: float) -> None:
        """The peers share the wait by how late each was."""
        late_s = {peer: at - (now - wait_s) for peer, at in awaited_until.items() if at > now - wait_s}
        if not self._seconds:
            self._long_waits_s, self._began_at, self._first_round = 0.0, now - wait_s, round_
        all_late_s = sum(late_s.values())
        for peer, each in late_s.items():
            self._seconds[peer] = self._seconds.get(peer, 0.0) + wait_s * each / all_late_s
        self._long_waits_s += wait_s * (wait_s > 2 * self._period_s)
        if (span_s := now - self._began_at) < WINDOW_S:
            return
        keeps_pace = (round_ + 1 - self._first_round) * self._period_s > 0.9 * span_s
        if (self._long_waits_s if keeps_pace else sum(self._seconds.values())) >= NOTICED_SHARE * span_s:
            seconds = {k: round(each, 3) for k, each in self._seconds.items()}
            self._output.events.append(Waited(round_, seconds, round(span_s, 3), self._first_round))
        self._seconds = {}
