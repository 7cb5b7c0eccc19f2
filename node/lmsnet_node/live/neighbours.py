"""What a live node knows of its neighbours' readings, and which of their steps it must publish if they die.

Readings come with their times, and are put on this node's own grid only when one of its steps asks for them.

Each reading names the *stand-ins* of its sender: the neighbours that use its readings, in order. When the sender dies,
the first of them that is alive writes its lines, until the sender's next reading comes. So no election is needed.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from math import inf, nan
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.forecasting.forecaster import NEW
from lmsnet_node.graph import NodeId
from lmsnet_node.live.step import Step
from lmsnet_node.member.messages import SharedReading
from lmsnet_node.parsing.steps import is_same_step

MOST_READINGS = 4096  # of one neighbour, that wait for this node's steps
MOST_HELD_STEPS = 1024
MOST_STAND_INS = 16
# A dead neighbour's line is held back this long. If it is only starting again, it may yet have that reading itself.
HOLD_S = 2.0
# A neighbour that was late is not waited for in so many steps, and in ever more if it is late again.
FIRST_STEPS_EXCUSED = 4
MOST_STEPS_EXCUSED = 256
time_of = attrgetter("time")


class Window(NamedTuple):
    """A span of time, such as that which belongs to one of this node's steps."""

    start: float
    end: float

    @classmethod
    def around(cls, time: float, step: float) -> "Window":
        return cls(time - step / 2, time + step / 2)


class HeldStep(NamedTuple):
    """A step that this node has made for a neighbour that had not reported, in case that neighbour is dead."""

    window: Window
    made_at: float
    step: Step


class Neighbour:
    """One neighbour's readings that may still be needed, and how far its lines have been published."""

    def __init__(self, latest: SharedReading) -> None:
        self.latest = latest
        self.readings: deque[SharedReading] = deque(maxlen=MOST_READINGS)  # in the order of their times
        self.earlier_stand_ins: dict[NodeId, int] | None = None  # each with its boot; None if this node is not one
        self.held: deque[HeldStep] = deque(maxlen=MOST_HELD_STEPS)
        self.is_gone = False
        self._outage = Window(-inf, -inf)  # from its last reading before it was gone to its first one after that
        self._stood_in_until = -inf
        self.steps_excused = 0
        self._next_excuse = FIRST_STEPS_EXCUSED

    def add(self, reading: SharedReading) -> None:
        while self.readings and self.readings[-1].time >= reading.time:  # its clock has been set back
            self.readings.pop()
        self.readings.append(reading)
        if self.is_gone or reading.boot != self.latest.boot:
            self._outage = Window(self.latest.time, reading.time)
        self.is_gone = False
        self.latest = reading

    def reading_in(self, window: Window) -> SharedReading | None:
        """Return the reading that lies nearest to the middle of a window, if any lies within it."""
        first = bisect_left(self.readings, window.start, key=time_of)
        after = bisect_left(self.readings, window.end, first, key=time_of)
        if after - first == 1:
            return self.readings[first]
        middle = (window.start + window.end) / 2
        within = (self.readings[at] for at in range(first, after))
        return min(within, key=lambda reading: (reading.value is None, abs(reading.time - middle)), default=None)

    def is_about_to_report(self, window: Window) -> bool:
        """Return whether its latest reading is that of the step before this window."""
        step = window.end - window.start
        return not self.is_gone and window.start - step <= self.latest.time < window.start

    def may_have_left_out(self, window: Window) -> bool:
        """Return whether it has not reported this step, or did not run then."""
        return self.latest.time < window.start or self._was_gone_in(window)

    def _was_gone_in(self, window: Window) -> bool:
        return self._outage.start < window.start and window.end <= self._outage.end

    def note_punctuality(self, is_late: bool) -> None:
        if self.steps_excused:
            self.steps_excused -= 1
        elif is_late:
            self.steps_excused = self._next_excuse
            self._next_excuse = min(self._next_excuse * FIRST_STEPS_EXCUSED, MOST_STEPS_EXCUSED)
        else:
            self._next_excuse = FIRST_STEPS_EXCUSED

    def steps_to_publish(self, until: float) -> Iterator[Step]:
        """Take out the held steps that the neighbour has not published. Those made after `until` may have to wait."""
        while self.held:
            window, made_at, step = self.held[0]
            was_gone = self._was_gone_in(window)
            published_until = max(self._outage.start if was_gone else self.latest.time, self._stood_in_until)
            # A neighbour that reads less often than this node gets a line only as often as it would have read.
            is_unpublished = published_until < window.start and published_until + self.latest.step < window.end
            if is_unpublished:
                if not was_gone and not (self.is_gone and made_at <= until):
                    return
                self._stood_in_until = (window.start + window.end) / 2
                yield step
            self.held.popleft()


class Neighbours:
    """The neighbours whose readings a node uses. `ids` gives their order among the members of its model."""

    def __init__(self, node: NodeId) -> None:
        self._node = node
        self.ids: list[NodeId] = []
        self.stands_in_for_us = False  # a neighbour publishes the steps that this node has missed while it was down
        self._heard: dict[NodeId, Neighbour] = {}
        self._boots: Mapping[NodeId, int] = {}  # of all peers; 0 for one that is not alive
        self._barred: Collection[NodeId] = ()

    # What the member tells it, and asks.

    def set_peers(self, boots: Mapping[NodeId, int], barred: Collection[NodeId]) -> None:
        """Note the boot of each peer, which is 0 if it is not alive, and the peers that the guard bars."""
        self._barred = barred
        if boots != self._boots:
            self._boots = boots
            self._heard = {peer: neighbour for peer, neighbour in self._heard.items() if peer in boots}
            for peer, neighbour in self._heard.items():
                neighbour.is_gone |= boots[peer] != neighbour.latest.boot

    def has_room_for(self, peer: NodeId) -> bool:
        """Return whether this node uses a peer's readings, or would."""
        return peer in self._heard or len(self._heard) < limits.MODELLED_NEIGHBOURS

    def stands_in_for(self, peer: NodeId, boot: int) -> bool:
        """Return whether this node publishes a peer's steps until the first reading of this boot."""
        neighbour = self._heard.get(peer)
        return neighbour is not None and neighbour.latest.boot != boot and self._is_stand_in(neighbour)

    def as_stand_ins(self, peers: Collection[NodeId], step: float) -> tuple[NodeId, ...]:
        """Return peers in the order in which they should stand in for this node. A slower one would leave steps out."""

        def rank(peer: NodeId) -> tuple[bool, bool, NodeId]:
            theirs = self._heard[peer].latest.step if peer in self._heard else step
            has_other_step = not is_same_step(theirs, step)
            return has_other_step, has_other_step and theirs > step, peer

        return tuple(sorted(peers, key=rank)[:MOST_STAND_INS])

    def hear(self, reading: SharedReading) -> None:
        if not self.has_room_for(reading.sender):
            return
        if reading.sender not in self._heard:
            self._heard[reading.sender] = Neighbour(reading)
        neighbour = self._heard[reading.sender]
        is_back = neighbour.is_gone or reading.boot != neighbour.latest.boot
        neighbour.add(reading)
        if not is_back:  # the steps that it has missed are for those who were its stand-ins before
            neighbour.earlier_stand_ins = self._stand_ins_before_us(reading.stand_ins)

    def _stand_ins_before_us(self, stand_ins: tuple[NodeId, ...]) -> dict[NodeId, int] | None:
        if self._node not in stand_ins:
            return None
        return {peer: self._boots.get(peer, 0) for peer in stand_ins[: stand_ins.index(self._node)]}

    def _is_stand_in(self, neighbour: Neighbour) -> bool:
        """Return whether all the earlier stand-ins are known to have died. One that has started anew has forgotten."""
        earlier = neighbour.earlier_stand_ins
        return earlier is not None and all(boot and self._boots.get(peer) != boot for peer, boot in earlier.items())

    # What the node's steps ask.

    def new_places(self) -> list[int] | None:
        """Bring `ids` up to date. If they change, return where each member of the model has been so far."""
        ids = [peer for peer in self.ids if peer in self._boots]
        ids += [peer for peer in self._heard if peer not in ids]
        if len(ids) > limits.MODELLED_NEIGHBOURS:  # those of a saved model give way to those that report
            ids = [peer for peer in ids if peer in self._heard]
        if ids == self.ids:
            return None
        places = [0, *(1 + self.ids.index(peer) if peer in self.ids else NEW for peer in ids)]
        self.ids = ids
        return places

    def readings_in(self, window: Window, own: float) -> tuple[Array, Array]:
        """Return one lane of a step's readings, with the own one first, and which neighbours are suspect."""
        readings = [own]
        is_accused = [False]
        for peer in self.ids:
            neighbour = self._heard.get(peer)
            reading = neighbour.reading_in(window) if neighbour else None
            is_suspect = reading is not None and reading.is_suspect
            is_accused.append(is_suspect)
            if reading is None or reading.value is None or is_suspect or peer in self._barred:
                readings.append(nan)
            else:
                readings.append(reading.value)
        return np.array([readings]), np.array([is_accused])

    def forget_before(self, time: float) -> None:
        for neighbour in self._heard.values():
            while neighbour.readings and neighbour.readings[0].time < time:
                neighbour.readings.popleft()

    @property
    def latest_time(self) -> float:
        """The time of the latest reading of any neighbour."""
        return max((neighbour.latest.time for neighbour in self._heard.values()), default=-inf)

    def are_worth_waiting_for(self, window: Window, awaits_all: bool) -> bool:
        """Return whether a neighbour's reading for this step is likely to come at any moment."""
        return any(
            neighbour.is_about_to_report(window) and (awaits_all or not neighbour.steps_excused)
            for neighbour in self._heard.values()
        )

    def note_who_is_late(self, window: Window) -> None:
        for neighbour in self._heard.values():
            neighbour.note_punctuality(is_late=neighbour.is_about_to_report(window))

    # Standing in.

    def absent_from(self, window: Window) -> Iterator[tuple[int, Neighbour]]:
        """Yield the neighbours whose line for this step this node may have to write, each with its member's place."""
        for place, peer in enumerate(self.ids, start=1):
            neighbour = self._heard.get(peer)
            if neighbour and neighbour.earlier_stand_ins is not None and neighbour.may_have_left_out(window):
                yield place, neighbour

    def steps_to_publish(self, now: float) -> tuple[list[Step], float]:
        """Return the steps that this node has to publish for dead neighbours now, and when there may be more."""
        steps = []
        due_at = inf
        for neighbour in self._heard.values():
            if neighbour.held:
                unpublished = list(neighbour.steps_to_publish(until=now - HOLD_S))
                if unpublished and self._is_stand_in(neighbour):
                    steps += unpublished
                if neighbour.held and neighbour.is_gone:
                    due_at = min(due_at, neighbour.held[0].made_at + HOLD_S)
        return steps, due_at
