"""What members send to each other, and what they tell their driver."""

from enum import IntEnum
from typing import Any, NamedTuple

from msgspec import Struct

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.sources.samples import Samples

STEPS_PER_ROUND = 2  # no protocol needs more than two exchanges
HEADER_BYTES = 20  # what a Payload message typically adds to its numbers on the wire


class Phase(IntEnum):
    GREETING = 0
    RUNNING = 1
    FINISHED = 2


GREETING, RUNNING, FINISHED = Phase  # looking a member up on its class is slow


class Facts(NamedTuple):
    """What combination rules need to know about a node."""

    degree: int
    noise_var: float


# What is made in every round is a Struct, which costs a fraction of a named tuple. None can be part of a cycle.
class Payload(Struct, gc=False):
    """One exchange's numbers."""

    sender: NodeId
    boot: int
    step: int  # round * STEPS_PER_ROUND + exchange
    vector: Array | None  # estimates, which link noise disturbs
    side: Array | None = None  # anything else


class Status(NamedTuple):
    """The greeting, and also the heartbeat."""

    sender: NodeId
    boot: int
    step: int  # the last exchange for which the sender has sent everything
    phase: Phase
    to: NodeId
    heard: int  # the receiver's boot id if the sender hears it, else 0; -1 if the sender does not list it
    rounds: int  # 0 if endless
    facts: Facts
    settings: dict[str, str]
    offer: Array | None = None  # the shared state, for a member that is about to join
    notes: tuple[int, ...] = ()  # the protocol's own gossip
    address: str = ""  # where to send a refusal, if the receiver does not list the sender


Message = Payload | Status


def message_bytes(vector: Array | None, side: Array | None) -> int:
    """The size of one trial's Payload message."""
    size = HEADER_BYTES if vector is None else HEADER_BYTES + vector.shape[-1] * vector.itemsize
    return size if side is None else size + side.shape[-1] * side.itemsize


class Outcome(Struct, gc=False):
    """One completed round."""

    round: int
    time_s: float
    wait_s: float
    missed: int
    messages: int
    bytes: int
    samples: Samples
    errors: Array
    state: Array


class Snapshot(NamedTuple):
    """A member between two rounds."""

    round: int  # the next one
    weights: Array | None  # None if nothing has been learnt or heard
    memory: dict[str, Any]


class Event(NamedTuple):
    kind: str
    round: int
    details: dict[str, Any]
