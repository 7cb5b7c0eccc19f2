"""What befalls a member. The recorder, the terminal and the simulator all read these."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import ClassVar, NamedTuple

from msgspec import Struct

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import StateDict
from lmsnet_node.graph import NodeId
from lmsnet_node.live.forecast import Answer
from lmsnet_node.member.messages import Message
from lmsnet_node.round.runner import RoundDone


@dataclass
class Event:
    """In its log it is its `name` and its fields."""

    name: ClassVar[str]
    log: ClassVar[str] = "events"  # those that come often have logs of their own
    round: int


@dataclass
class Started(Event):
    name = "started"
    pid: int
    listen: str


@dataclass
class NeighboursChanged(Event):
    name = "neighbours"
    alive: list[NodeId]
    lost: list[NodeId]


@dataclass
class GaveUpOn(Event):
    """It starts without these peers."""

    name = "absent"
    peers: list[NodeId]


@dataclass
class PeerChanged(Event):
    name = "peer"
    peer: NodeId
    change: str  # "added", "removed" or "moved"
    address: str


@dataclass
class Joined(Event):
    name = "joined"


@dataclass
class JoinedOnGraph(Joined):
    """With all that replay needs to go on from here."""

    boot: int
    memory: StateDict | None


@dataclass
class LeftBehind(Event):
    name = "left behind"


@dataclass
class Hearing(Event):
    """From here on, these boots' messages have come, though scripted loss may still take them."""

    name = "hearing"
    boots: dict[NodeId, int]
    down: list[NodeId]  # those of them whose links are not up


@dataclass
class HearingMidRound(Hearing):
    exchange: int


@dataclass
class Combined(Event):
    """From here on, each round of a node that runs free uses such messages, and is followed by `skips` idle ones."""

    name, log = "combined", "mail"
    messages: dict[NodeId, tuple[int, int, int]]  # the sender's boot, by how many rounds it was behind, and the lag
    skips: int
    gone: list[NodeId] = field(default_factory=list)  # the neighbours that are not up


@dataclass
class Waited(Event):
    name, log = "waited", "waits"
    seconds: dict[NodeId, float]  # by peer
    span_s: float  # in which that was
    first_round: int


@dataclass
class Barred(Event):
    name = "barred"
    peer: NodeId
    why: str


@dataclass
class LetBack(Event):
    name = "let back"
    peer: NodeId


@dataclass
class SuccessorChosen(Event):
    name = "successor"
    node: NodeId


@dataclass
class Warned(Event):
    name = "warning"
    text: str


@dataclass
class FaultInjected(Event):
    name = "fault"
    index: int
    kind: str


class Snapshot(NamedTuple):
    """A member between two rounds."""

    round: int  # the next one
    weights: Array | None  # None if nothing has been learnt or heard
    memory: StateDict
    is_spoilt: bool = False  # and so not to be saved


Envelope = tuple[Sequence[NodeId], Message]


class Poll(Struct, gc=False):
    """What a member has done. Record `events` before `sends` go out, so that replay can account for those."""

    events: Sequence[Event] = ()
    sends: Sequence[Envelope] = ()
    rounds: Sequence[RoundDone] = ()
    snapshot: Snapshot | None = None
    due_at: float = inf  # when to poll again for the next round, if nothing arrives before
    review_at: float = inf  # the same for heartbeats and time-outs, which may be a little late
    is_done: bool = False
    answers: Sequence[Answer] = ()  # to a live sensor's readings


@dataclass(slots=True)
class Output:
    """Where a member's parts gather the next Poll."""

    events: list[Event] = field(default_factory=list)
    sends: list[Envelope] = field(default_factory=list)
    rounds: list[RoundDone] = field(default_factory=list)
    snapshot: Snapshot | None = None
    is_done: bool = False
    answers: list[Answer] = field(default_factory=list)

    def take(self, due_at: float, review_at: float) -> Poll:
        if not (self.sends or self.rounds or self.events or self.answers):
            return Poll((), (), (), None, due_at, review_at, self.is_done)
        poll = Poll(self.events, self.sends, self.rounds, self.snapshot, due_at, review_at, self.is_done)
        self.events, self.sends, self.rounds, self.snapshot = [], [], [], None
        if self.answers:
            poll.answers = self.answers
            self.answers = []
        return poll
