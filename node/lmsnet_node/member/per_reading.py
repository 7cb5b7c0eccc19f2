"""The asynchronous schedule of a live node, which is idle while there is nothing to do.

- It has a round for each reading, and no timetable. Its rounds are its own count, and stand for no time.
- It relays when a neighbour has sent twice since its last round. That is at most half the neighbour's pace, so
  nodes whose sensors are all silent come to rest.
- After a reading of its own it waits for four. Otherwise jitter sets off relays, which keep each other going.
"""

from collections import Counter
from math import inf

from lmsnet_node.faults.channel import Channel
from lmsnet_node.faults.delays import Delays
from lmsnet_node.graph import NodeId
from lmsnet_node.member.free_running import FreeRunning
from lmsnet_node.member.messages import Payload
from lmsnet_node.member.peers import Peer
from lmsnet_node.member.rounds import Rounds
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import LiveSource


class PerReading(FreeRunning):
    def __init__(self, plan: Plan, rounds: Rounds, losses: Channel | None, delays: Delays) -> None:
        super().__init__(plan, rounds, losses, delays)
        assert isinstance(rounds.source, LiveSource)
        self._source = rounds.source
        self._unused: Counter[NodeId] = Counter()  # messages since the last round, by sender
        self._relays_after = 2

    def on_payload(self, peer: Peer, payload: Payload, now: float) -> bool:
        is_taken = super().on_payload(peer, payload, now)
        self._unused[peer.id] += is_taken
        return is_taken

    def _next_round(self, has_news: bool, now: float) -> float:
        if not self._source.is_waiting and max(self._unused.values(), default=0) < self._relays_after:
            return inf
        if not self._reads_on(has_news):
            if self._own.is_mid_round:
                self._end_round(self._own.round + 1, now)
            self._unused.clear()
            self._relays_after = 4 if self._source.is_waiting else 2
            self._begin_round(now)
            self._own.is_veteran = True  # the round may stay open for an hour
        return now

    def _round_to_join(self) -> int:
        return self._own.round
