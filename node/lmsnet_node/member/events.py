"""All that comes out of a member: a `Poll`, which holds its events, messages, completed rounds and snapshot.

- Nothing leaves a member in any other way. Its parts add to one `Output`, and `Member.poll` empties that.
- The recorder, the terminal and the simulator all read the same events. A driver adds a few of its own.
- An event's `name` and fields are stored in the logs, so they are part of the run folder's format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import ClassVar, NamedTuple

from msgspec import Struct

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import StateDict
from lmsnet_node.graph import NodeId
from lmsnet_node.live.step import Answer
from lmsnet_node.member.messages import Message
from lmsnet_node.round.runner import RoundDone


@dataclass
class Event:
    """Something that has happened to a member in a round. It is logged as its `name` and its fields."""

    name: ClassVar[str]
    log: ClassVar[str] = "events"  # those that come often have logs of their own
    round: int


@dataclass
class Started(Event):
    """The member's process has started, and listens at this address."""

    name = "started"
    pid: int
    listen: str


@dataclass
class NeighboursChanged(Event):
    """The set of live peers has changed. `lost` are those that have gone silent and are missed."""

    name = "neighbours"
    alive: list[NodeId]
    lost: list[NodeId]


@dataclass
class GaveUpOn(Event):
    """The member starts without these peers, which have not answered."""

    name = "absent"
    peers: list[NodeId]


@dataclass
class PeerChanged(Event):
    """The list of peers, or a peer's address, has changed while the member runs."""

    name = "peer"
    peer: NodeId
    change: str  # "added", "removed" or "moved"
    address: str


@dataclass
class Joined(Event):
    """The member takes part from this round on."""

    name = "joined"


@dataclass
class JoinedOnGraph(Joined):
    """A member on a graph has joined. The event holds all that replay needs to go on from here."""

    boot: int
    memory: StateDict | None  # None in round 0, and for a live node that keeps its own model


@dataclass
class LeftBehind(Event):
    """The member's neighbours have gone on without it, so it will greet them and join again."""

    name = "left behind"


@dataclass
class Hearing(Event):
    """From this round on, a lock-step node gets payloads from these boots, though scripted loss may take them."""

    name = "hearing"
    boots: dict[NodeId, int]
    down: list[NodeId]  # those of them whose links are not up


@dataclass
class HearingMidRound(Hearing):
    """A change in who is heard that begins after a round's first exchange."""

    exchange: int


# By sender: its boot, by how many rounds its message was behind, and the message's lag.
UsedMessages = dict[NodeId, tuple[int, int, int]]


@dataclass
class Combined(Event):
    """From here on, each round of an asynchronous node uses such messages, and is followed by `skips` idle ones."""

    name = "combined"
    log = "mail"
    messages: UsedMessages
    skips: int
    gone: list[NodeId] = field(default_factory=list)  # the neighbours that are not up


@dataclass
class Waited(Event):
    """The member was held up by these peers, from `first_round` to this one."""

    name = "waited"
    log = "waits"
    seconds: dict[NodeId, float]  # by peer
    span_s: float  # the time that those rounds took
    first_round: int


@dataclass
class Barred(Event):
    """The guard has barred a neighbour, which now counts as silent."""

    name = "barred"
    peer: NodeId
    why: str


@dataclass
class LetBack(Event):
    """The guard has let a barred neighbour back."""

    name = "let back"
    peer: NodeId


@dataclass
class SuccessorChosen(Event):
    """A ring's member now passes its token to this node, which is itself if it is alone."""

    name = "successor"
    node: NodeId


@dataclass
class Warned(Event):
    """The member has a warning for the user."""

    name = "warning"
    text: str


@dataclass
class FaultInjected(Event):
    """A scripted fault is about to strike the member's process."""

    name = "fault"
    index: int
    kind: str


class Snapshot(NamedTuple):
    """The state of a member between two rounds, from which it can be resumed."""

    round: int  # the next one
    weights: Array | None  # None if nothing has been learnt or heard
    memory: StateDict
    is_degraded: bool = False  # the model has degraded, and so is not to be saved


Envelope = tuple[Sequence[NodeId], Message]  # a message, and those who are to get it


class Poll(Struct, gc=False):
    """What a member has done since it was last polled, and when to poll it again.

    A driver records `events` before `sends` go out, so that replay can account for those.
    """

    events: Sequence[Event] = ()
    sends: Sequence[Envelope] = ()
    rounds: Sequence[RoundDone] = ()
    snapshot: Snapshot | None = None  # one that was asked for in the middle of a round
    due_at: float = inf  # when to poll again for the next round, if nothing arrives before
    review_at: float = inf  # the same for heartbeats and time-outs, which may be a little late
    is_done: bool = False  # it has finished, and no peer needs it any longer
    answers: Sequence[Answer] = ()  # to a live sensor's readings


@dataclass(slots=True)
class Output:
    """Gathers what a member's parts have to say, until the next poll takes it."""

    events: list[Event] = field(default_factory=list)
    sends: list[Envelope] = field(default_factory=list)
    rounds: list[RoundDone] = field(default_factory=list)
    snapshot: Snapshot | None = None
    is_done: bool = False
    answers: list[Answer] = field(default_factory=list)

    def take(self, due_at: float, review_at: float) -> Poll:
        """Return all that has been gathered, and start anew. Most polls are empty, and make no new lists."""
        if not (self.sends or self.rounds or self.events or self.answers):
            return Poll((), (), (), None, due_at, review_at, self.is_done)
        poll = Poll(self.events, self.sends, self.rounds, self.snapshot, due_at, review_at, self.is_done)
        self.events = []
        self.sends = []
        self.rounds = []
        self.snapshot = None
        if self.answers:
            poll.answers = self.answers
            self.answers = []
        return poll
