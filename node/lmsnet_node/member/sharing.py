"""The exchange of readings between live nodes, beside that of their estimates.

A node sends its readings only to a peer that has asked for them in the notes of a heartbeat. So a peer that knows
nothing of this message never gets one.
"""

from collections.abc import Callable
from math import inf
from typing import Protocol, runtime_checkable

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.live.neighbours import Neighbours
from lmsnet_node.live.step import Published
from lmsnet_node.member.events import Warned
from lmsnet_node.member.membership import Membership, Peer
from lmsnet_node.member.messages import Heartbeat, SharedReading
from lmsnet_node.round.learner import Learner
from lmsnet_node.sources.samples import Source

# The first of a heartbeat's notes.
WANTS_READINGS = 1
STANDS_IN = 2  # it wants them too, and publishes the receiver's steps until the first of them comes


@runtime_checkable
class LiveSource(Source, Protocol):
    """A source whose readings come as they are made, and are each answered. `live/source.py` explains its parts."""

    name: str
    shares_readings: bool
    neighbours: Neighbours

    @property
    def is_waiting(self) -> bool: ...

    def note_errors(self, errors: Array, weights: Callable[[], Array | None]) -> None: ...

    def publish(self, now: float, is_ending: bool) -> tuple[Published, list[str]]: ...


class ReadingExchange:
    """Carries readings between a member's live source and its peers, and puts out what that source has to say."""

    def __init__(self, membership: Membership, live: LiveSource, learner: Learner) -> None:
        self._membership = membership
        self._live = live
        self._neighbours = live.neighbours
        self._learner = learner
        self._askers: dict[NodeId, int] = {}  # the peers that have asked for readings, each with its boot

    def notes_for(self, peer: Peer) -> tuple[int, ...]:
        """Return the notes of the next heartbeat to a peer."""
        if self._neighbours.stands_in_for(peer.id, peer.boot):
            return (STANDS_IN,)
        return (WANTS_READINGS,) if self._neighbours.has_room_for(peer.id) else ()

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        if heartbeat.notes[:1] in ((WANTS_READINGS,), (STANDS_IN,)):
            self._askers[heartbeat.sender] = heartbeat.boot
        else:
            self._askers.pop(heartbeat.sender, None)
        if heartbeat.notes[:1] == (STANDS_IN,):
            self._neighbours.stands_in_for_us = True

    def on_reading(self, reading: SharedReading) -> None:
        self._neighbours.hear(reading)

    def work(self, now: float, is_ending: bool) -> float:
        """Put out the live source's steps and readings, and return when there will be more."""
        membership = self._membership
        boots = {peer.id: peer.boot if peer.alive else 0 for peer in membership.peers.values()}
        gate = self._learner.gate
        self._neighbours.set_peers(boots, barred=gate.bars.reasons if gate else ())
        published, warnings = self._live.publish(now, is_ending)
        membership.output.events += [Warned(membership.position.round, text) for text in warnings]
        membership.output.answers += published.answers
        if published.readings and self._live.shares_readings:
            askers = sorted(peer for peer, boot in self._askers.items() if boots.get(peer) == boot)
            for own in published.readings:
                reading = SharedReading(
                    sender=membership.id,
                    boot=membership.position.boot,
                    time=own.time,
                    step=own.step,
                    value=own.value,
                    is_suspect=own.is_suspect,
                    name=self._live.name,
                    stand_ins=self._neighbours.as_stand_ins(askers, own.step),
                )
                membership.output.sends.append((askers, reading))
        return published.due_at

    def flush(self) -> None:
        """Put out every step that is still held back, since the member is about to stop."""
        self.work(inf, is_ending=True)
