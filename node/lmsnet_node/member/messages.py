"""The two kinds of message that members send to each other. docs/wire.md gives their form on the wire.

A `Payload` carries the numbers of one exchange, and is defined in round/payload.py. A `Heartbeat` carries the rest.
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


Message = Payload | Heartbeat
