"""What members send to each other."""

from typing import NamedTuple

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.member.position import Phase
from lmsnet_node.round.neighbourhood import NodeInfo
from lmsnet_node.round.payload import Payload


class Heartbeat(NamedTuple):
    """The greeting, and also the heartbeat."""

    sender: NodeId
    boot: int
    step: int  # the last exchange for which the sender has sent everything
    phase: Phase
    to: NodeId
    heard: int  # the receiver's boot id if the sender hears it, else 0; -1 if the sender does not list it
    rounds: int  # 0 if endless
    facts: NodeInfo
    settings: dict[str, str]
    offer: Array | None = None  # the shared state, for a member that is about to join
    notes: tuple[int, ...] = ()  # the schedule's or the protocol's own gossip
    address: str = ""  # where to send a refusal, if the receiver does not list the sender


Message = Payload | Heartbeat
