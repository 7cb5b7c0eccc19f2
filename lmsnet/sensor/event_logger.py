"""Puts into words what happens to a member that no launcher has started."""

from collections.abc import Callable

from lmsnet_node.graph import COORDINATOR, NodeId, label
from lmsnet_node.member.events import (
    Barred,
    Event,
    GaveUpOn,
    Joined,
    LetBack,
    NeighboursChanged,
    PeerChanged,
    Started,
    Warned,
)
from lmsnet_node.runtime.addresses import Wiring
from lmsnet_node.runtime.observer import Observer
from lmsnet_node.runtime.process import Ending
from lmsnet_node.settings import Plan

CHANGES = {"added": "is taken in, at", "removed": "is removed; it was at", "moved": "has moved to"}


class EventLogger(Observer):
    """Tells the user of a member's events. `say` gets the news, and `warn` what may need mending."""

    def __init__(
        self, plan: Plan, member: NodeId, wiring: Wiring, say: Callable[[str], None], warn: Callable[[str], None]
    ) -> None:
        self._plan = plan
        self._member = member
        self._wiring = wiring
        self._say = say
        self._warn = warn
        self._alive: list[NodeId] = []
        self._lost: set[NodeId] = set()
        self._barred: set[NodeId] = set()

    def saw_event(self, event: Event) -> None:
        say = self._say
        when = f"round {event.round:,}"
        match event:
            case Started():
                self._say_started()
            case NeighboursChanged():
                self._say_who_left_or_returned(event, when)
            case GaveUpOn():
                self._say_gave_up(event.peers)
            case PeerChanged():
                say(f"{when}: {label(event.peer)} {CHANGES[event.change]} {event.address}")
            case Joined() if event.round:
                say(f"joined at round {event.round:,}")
            case Barred():
                self._barred.add(event.peer)
                say(f"{when}: barred {label(event.peer)}: {event.why}")
            case LetBack():
                self._barred.discard(event.peer)
                say(f"{when}: let {label(event.peer)} back")
            case Warned():
                self._warn(event.text)

    def _say_started(self) -> None:
        method = self._plan.method
        job = f"{method.protocol} with {method.filter}"
        if method.is_async:
            job += ", asynchronously,"
        text = f"{label(self._member)} runs {job} on {self._wiring.listen}"
        if self._wiring.peers:
            text += f"; waiting for {names_of(list(self._wiring.peers))}"
        elif method.co_operates:
            text += "; it has no neighbours yet"
        self._say(text)

    def _say_who_left_or_returned(self, event: NeighboursChanged, when: str) -> None:
        self._alive = event.alive
        for peer in event.lost:
            consequence = "; learning alone until it returns" if peer == COORDINATOR else ""
            self._say(f"{when}: {label(peer)} is silent{consequence}")
        for peer in self._lost.intersection(self._alive):
            self._say(f"{when}: {label(peer)} is back")
        self._lost = self._lost.union(event.lost).difference(self._alive)

    def _say_gave_up(self, peers: list[NodeId]) -> None:
        self._lost.update(peers)
        addresses = self._wiring.peers
        tried = ", ".join(str(addresses[peer]) for peer in peers[:8] if peer in addresses)
        place = f" (at {tried})" if tried else ""
        self._say(f"no answer from {names_of(peers)}{place}; going on without, until that changes")

    def describe_failure(self, ending: Ending) -> str:
        """Return the message for a member that has crashed or diverged. For the latter, it names a fix."""
        method = self._plan.method
        start = f"{label(self._member)} {ending.kind} in round {ending.round}"
        if ending.kind != "diverged":
            return f"{start}:\n{ending.reason}"
        fix = f"lower --mu (now {method.mu})" if method.mu else "raise forgetting"
        if method.co_operates and not method.guard:
            fix = f"with the guard off, a neighbour may be to blame; if none is, {fix}"
        return f"{start}: {ending.reason}; {fix}"


def names_of(members: list[NodeId]) -> str:
    """Return the members as a list for the user, such as "the coordinator, 2, 5"."""
    return ", ".join("the coordinator" if member == COORDINATOR else str(member) for member in members)
