"""What two members must agree on before they work together, and the words for a disagreement."""

from collections.abc import Mapping
from enum import IntEnum

from lmsnet_node.graph import NodeId, label
from lmsnet_node.member.messages import Heartbeat
from lmsnet_node.member.position import ENDLESS, Position
from lmsnet_node.round.neighbourhood import NodeInfo
from lmsnet_node.settings import Plan

NOT_LISTED = -1  # as a heartbeat's `heard`, it makes that heartbeat a refusal
OVERRUN = 64  # rounds by which a peer with a longer run may be past the end of this one


class Refusal(IntEnum):
    """Why a member does not take a stranger in. Its answer's notes are this, and the id that the stranger meant."""

    FIXED = 0
    REMOVED = 1
    FULL = 2
    ID_IN_USE = 3


# In these, `they` refuse and `we` are refused.
REFUSAL_TEXTS = {
    Refusal.FIXED: "{they} does not list {we}; peers must list each other in --peers",
    Refusal.REMOVED: "{they} has removed {we}; let it back with `lmsnet node admit`, or take another id",
    Refusal.FULL: "{they} has no room for {we}: it has too many neighbours, or its lists by id are too short",
    Refusal.ID_IN_USE: "{they} already hears a {we} at another address; take another id, or wait until that has gone",
}


def refusal_in(heartbeat: Heartbeat) -> Refusal | None:
    """Return why a heartbeat refuses its receiver, or None if it does not. An unknown reason counts as FIXED."""
    if heartbeat.heard != NOT_LISTED:
        return None
    if heartbeat.notes and heartbeat.notes[0] in REFUSAL_TEXTS:
        return Refusal(heartbeat.notes[0])
    return Refusal.FIXED


class Handshake:
    """Writes this member's heartbeats, and checks those of its peers against them."""

    def __init__(self, plan: Plan, id_: NodeId, position: Position) -> None:
        self._id = id_
        self._position = position
        self._follows_longest = plan.follows_longest  # its run is as long as the longest of its peers'
        self._settings = plan.agreement()
        self.is_async = plan.method.is_async  # and then its peers may count rounds at another rate
        self.node_info = NodeInfo(len(plan.peers(id_)), plan.noise_var(id_))
        self.addresses: Mapping[NodeId, object] = {}  # of the peers, for messages to the user

    def heartbeat(self, to: NodeId, heard: int) -> Heartbeat:
        """Return a heartbeat that says where this member stands now, with no offer and no notes."""
        position = self._position
        return Heartbeat(
            sender=self._id,
            boot=position.boot,
            step=position.step,
            phase=position.phase,
            to=to,
            heard=heard,
            rounds=0 if position.rounds == ENDLESS else position.rounds,
            node_info=self.node_info,
            settings=self._settings,
        )

    def refusal(self, stranger: Heartbeat, why: Refusal) -> Heartbeat:
        """Return the heartbeat that tells a stranger why it is not taken in."""
        return self.heartbeat(stranger.sender, NOT_LISTED)._replace(notes=(why, stranger.to))

    def complaint(self, heartbeat: Heartbeat) -> str | None:
        """Return why this member cannot work with the sender, in words for the user, or None if it can."""
        problem = (
            self._problem_with_listing(heartbeat)
            or self._problem_with_settings(heartbeat)
            or self._problem_with_round(heartbeat)
        )
        if problem is None:
            return None
        return problem + self.address_hint(heartbeat.sender)

    def address_hint(self, peer: NodeId) -> str:
        """Return an ending for a message that says at which address a peer was tried, or "" if that is unknown."""
        if peer not in self.addresses:
            return ""
        return f" (tried {label(peer)} at {self.addresses[peer]})"

    def _problem_with_listing(self, heartbeat: Heartbeat) -> str | None:
        name = label(heartbeat.sender)
        if heartbeat.to != self._id:
            return f"{name} takes this address for {label(heartbeat.to)}'s; correct its --peers"
        refusal = refusal_in(heartbeat)
        if refusal is not None:
            return REFUSAL_TEXTS[refusal].format(they=name, we=label(self._id))
        return None

    def _problem_with_settings(self, heartbeat: Heartbeat) -> str | None:
        # A heartbeat without settings stands by those that its boot has given before.
        if not heartbeat.settings or heartbeat.settings == self._settings:
            return None
        for key, ours in self._settings.items():
            theirs = heartbeat.settings.get(key)
            if theirs != ours:
                return f"{label(heartbeat.sender)} has {key} = {theirs}, this node has {ours}; start both with the same"
        return None

    def _problem_with_round(self, heartbeat: Heartbeat) -> str | None:
        position = self._position
        if position.round >= position.training_rounds or (self.is_async and position.has_learnt):
            return None
        their_round = heartbeat.step // position.stride
        end = max(position.rounds, heartbeat.rounds) if self._follows_longest else position.rounds
        if their_round <= end + OVERRUN:
            return None
        name = label(heartbeat.sender)
        return f"{name} is in round {their_round:,}, and this node ends at {end:,}; raise --rounds, or give 0"

    def must_run_longer(self, heartbeat: Heartbeat) -> bool:
        """Return whether this member is to take the length of its run from the sender's."""
        own_rounds = 0 if self._position.rounds == ENDLESS else self._position.rounds
        return self._follows_longest and heartbeat.rounds > own_rounds
