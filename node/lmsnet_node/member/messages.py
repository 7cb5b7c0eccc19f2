"""The kinds of message that members send to each other. docs/wire.md gives their form on the wire.

A `Payload` carries the numbers of one exchange, and is defined in round/payload.py. A `SharedReading` carries a live
sensor's reading, and a `Heartbeat` the rest.
"""

from typing import NamedTuple

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.member.position import Phase
from lmsnet_node.round.neighbourhood import NodeInfo
from lmsnet_node.round.payload import Payload


class Heartbeat(NamedTuple):
    """Tells a peer that the sender is alive, and where it stands. A boot's first one is its *greeting*."""

    sender: NodeId
    boot: int
    step: int  # the last exchange for which the sender has sent everything
    phase: Phase
    to: NodeId
    heard: int  # the receiver's boot if the sender hears it, else 0; -1 if the sender does not list it
    rounds: int  # the length of the sender's run, or 0 if that is endless
    node_info: NodeInfo  # what the combination rules need to know about the sender
    settings: dict[str, str]  # those that must agree; if empty, this boot's earlier ones still hold
    offer: Array | None = None  # the sender's shared state, for a receiver that is about to join
    notes: tuple[int, ...] = ()  # the schedule's or the protocol's own gossip
    address: str = ""  # where to send a refusal, if the receiver does not list the sender


class SharedReading(NamedTuple):
    """Tells a neighbour what a live sensor has read in one time step."""

    sender: NodeId
    boot: int
    time: float  # in Unix seconds, or the sensor's own count
    step: float  # the time between its readings, or 0 while that is not known
    value: float | None  # None if the reading is missing or refused
    is_suspect: bool
    name: str  # of the sensor
    stand_ins: tuple[NodeId, ...]  # who is to publish its steps if it dies: the first of these that is alive


Message = Payload | Heartbeat | SharedReading
