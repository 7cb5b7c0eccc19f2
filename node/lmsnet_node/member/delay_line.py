"""Holds messages back for a scripted delay. Those of one link stay in order, as on TCP."""

import heapq
from collections.abc import Iterator
from itertools import count
from math import inf

from lmsnet_node.faults.delays import Delays
from lmsnet_node.graph import NodeId
from lmsnet_node.member.messages import Message, Status


class DelayLine:
    def __init__(self, delays: Delays, holds_payloads: bool) -> None:
        self._delays, self._holds_payloads, self._order = delays, holds_payloads, count()
        self._leaving: Message | None = None
        self._held: list[tuple[float, int, Message]] = []
        self._last_release: dict[NodeId, float] = {}

    def holds(self, message: Message, round_: int, now: float) -> bool:
        """False for the one that has just been released."""
        if message is self._leaving or not (self._holds_payloads or isinstance(message, Status)):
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
