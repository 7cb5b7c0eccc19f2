"""Puts into words what befalls a member that no launcher has started."""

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
    """`say` gets the news, and `warn` what may need mending."""

    def __init__(
        self, plan: Plan, member: NodeId, wiring: Wiring, say: Callable[[str], None], warn: Callable[[str], None]
    ) -> None:
        self._plan, self._member, self._wiring, self._say, self._warn = plan, member, wiring, say, warn
        self._alive: list[NodeId] = []
        self._lost: set[NodeId] = set()
        self._barred: set[NodeId] = set()

    def saw_event(self, event: Event) -> None:
        say, when = self._say, f"round {event.round:,}"
        match event:
            case Started():
                method, peers = self._plan.method, names_of(list(self._wiring.peers))
                waiting = f"; waiting for {peers}" if peers else "; it has no neighbours yet" * method.co_operates
                job = f"{method.protocol} with {method.filter}" + ", asynchronously," * method.is_async
                say(f"{label(self._member)} runs {job} on {self._wiring.listen}{waiting}")
            case NeighboursChanged():
                self._alive = event.alive
                for peer in event.lost:
                    say(
                        f"{when}: {label(peer)} is silent" + "; learning alone until it returns" * (peer == COORDINATOR)
                    )
                for peer in self._lost.intersection(self._alive):
                    say(f"{when}: {label(peer)} is back")
                self._lost = self._lost.union(event.lost).difference(self._alive)
            case GaveUpOn():
                self._lost.update(event.peers)
                tried = ", ".join(str(self._wiring.peers[k]) for k in event.peers[:8] if k in self._wiring.peers)
                place = f" (at {tried})" if tried else ""
                say(f"no answer from {names_of(event.peers)}{place}; going on without, until that changes")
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

    def describe_failure(self, ending: Ending) -> str:
        """Of one that has diverged or crashed."""
        method, start = self._plan.method, f"{label(self._member)} {ending.kind} in round {ending.round}"
        if ending.kind != "diverged":
            return f"{start}:\n{ending.reason}"
        fix = f"lower --mu (now {method.mu})" if method.mu else "raise forgetting"
        if method.co_operates and not method.guard:
            fix = f"with the guard off, a neighbour may be to blame; if none is, {fix}"
        return f"{start}: {ending.reason}; {fix}"


def names_of(members: list[NodeId]) -> str:
    return ", ".join("the coordinator" if member == COORDINATOR else str(member) for member in members)
