"""What members send to each other."""

from typing import Any, NamedTuple

from msgspec import Struct

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.member.position import Phase
from lmsnet_node.round.neighbourhood import NodeInfo


class Payload(Struct, gc=False):
    """One exchange's numbers."""

    sender: NodeId
    boot: int
    step: int  # round * steps_per_round + exchange
    value: Array | None  # these three as in a Share
    per_link: Array | None = None
    side: Array | None = None
    overshoots: Any = False  # the guard's verdict on the sender's own steps; in the simulator, maybe one for each trial
    speaks: Any = True  # likewise; a silent message has no numbers
    # If nodes run free, how many rounds this boot has done before. In lock-step, 1 + the exchanges of its last round.
    count: int = 0
    # If nodes run free, the highest `count` that it has had from the receiver. In lock-step, see link_states.py.
    echo: Any = -1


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
