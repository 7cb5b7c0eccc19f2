"""For whom a member waits, when that takes a real share of its time."""

from lmsnet_node.graph import NodeId
from lmsnet_node.member.events import Output, Waited

NOTICED_S = 0.002  # a shorter wait is the ordinary cost of an exchange
WINDOW_S, NOTICED_SHARE = 1.0, 0.2


class Waits:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._seconds: dict[NodeId, float] = {}
        self._since = 0.0

    def add(self, peer: NodeId, wait_s: float, round_: int, now: float) -> None:
        if not self._seconds:
            self._since = max(self._since, now - wait_s - WINDOW_S / 2)
        self._seconds[peer] = self._seconds.get(peer, 0.0) + wait_s
        if (span_s := now - self._since) >= WINDOW_S:
            if sum(self._seconds.values()) >= NOTICED_SHARE * span_s:
                seconds = {k: round(each, 3) for k, each in self._seconds.items()}
                self._output.events.append(Waited(round_, seconds, round(span_s, 3)))
            self._seconds, self._since = {}, now
