"""What two members must agree on before they work together."""

from collections.abc import Mapping
from enum import IntEnum

from lmsnet_node.graph import NodeId, label
from lmsnet_node.member.messages import Heartbeat
from lmsnet_node.member.position import ENDLESS, Position
from lmsnet_node.round.neighbourhood import NodeInfo
from lmsnet_node.settings import Plan

NOT_LISTED = -1
OVERRUN = 64  # rounds by which a peer with a longer run may be past the end of this one


class Refusal(IntEnum):
    """Why a member does not take a stranger in. Its answer's notes are this, and the id that the stranger meant."""

    FIXED = 0
    REMOVED = 1
    FULL = 2
    ID_IN_USE = 3


WHY = {
    Refusal.FIXED: "{they} does not list {we}; peers must list each other in --peers",
    Refusal.REMOVED: "{they} has removed {we}; let it back with `lmsnet node admit`, or take another id",
    Refusal.FULL: "{they} has no room for {we}: it has too many neighbours, or its lists by id are too short",
    Refusal.ID_IN_USE: "{they} already hears a {we} at another address; take another id, or wait until that has gone",
}


def refusal_in(status: Heartbeat) -> Refusal | None:
    if status.heard != NOT_LISTED:
        return None
    return Refusal(status.notes[0]) if status.notes[:1] and status.notes[0] in WHY else Refusal.FIXED


class Handshake:
    """States this member's side in a greeting, and judges a peer's."""

    def __init__(self, plan: Plan, id_: NodeId, position: Position) -> None:
        self._id, self._position, self._follows_longest = id_, position, plan.follows_longest
        self.is_async = plan.method.is_async  # and then its peers may count rounds at another rate
        self.facts, self._settings = NodeInfo(len(plan.peers(id_)), plan.noise_var(id_)), plan.agreement()
        self.addresses: Mapping[NodeId, object] = {}

    def status(self, to: NodeId, heard: int) -> Heartbeat:
        own = self._position
        rounds = 0 if own.rounds == ENDLESS else own.rounds
        return Heartbeat(self._id, own.boot, own.step, own.phase, to, heard, rounds, self.facts, self._settings)

    def refusal(self, stranger: Heartbeat, why: Refusal) -> Heartbeat:
        return self.status(stranger.sender, NOT_LISTED)._replace(notes=(why, stranger.to))

    def complaint(self, status: Heartbeat) -> str | None:
        """A status without settings stands by those that its boot has given before."""
        complaint = self._complaint(status)
        return complaint and complaint + self.where(status.sender)

    def where(self, peer: NodeId) -> str:
        return f" (tried {label(peer)} at {self.addresses[peer]})" if peer in self.addresses else ""

    def _complaint(self, status: Heartbeat) -> str | None:
        name, own = label(status.sender), self._position
        if status.to != self._id:
            return f"{name} takes this address for {label(status.to)}'s; correct its --peers"
        if (refusal := refusal_in(status)) is not None:
            return WHY[refusal].format(they=name, we=label(self._id))
        for key, ours in self._settings.items() if status.settings and status.settings != self._settings else ():
            if (theirs := status.settings.get(key)) != ours:
                return f"{name} has {key} = {theirs}, this node has {ours}; start both with the same"
        reached, end = status.step // own.stride, max(own.rounds, self._follows_longest * status.rounds)
        if reached > end + OVERRUN and own.round < own.training_rounds and not (self.is_async and own.has_learnt):
            return f"{name} is in round {reached:,}, and this node ends at {end:,}; raise --rounds, or give 0"
        return None

    def runs_longer(self, status: Heartbeat) -> bool:
        """Whether this member is to go on for as long as that peer does."""
        own = self._position.rounds
        return self._follows_longest and status.rounds > (0 if own == ENDLESS else own)
