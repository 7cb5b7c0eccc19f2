"""A ring member's search for the next member that it hears and that hears it."""

from collections.abc import Iterable
from math import inf

from lmsnet_node.graph import NodeId
from lmsnet_node.member.membership import Membership
from lmsnet_node.member.peers import Peer
from lmsnet_node.member.position import FINISHED

WATCHED = 3  # the successor and two spares, so that a healthy ring needs O(N) connections


class SuccessorSearch:
    """Watches the next few members, and one more for each that is gone, so the search doubles."""

    def __init__(self, membership: Membership) -> None:
        self._membership, peers = membership, membership.peers
        self._order = [peers[k] for k in sorted(peers, key=lambda k: (k < membership.id, k))]
        self.watched: dict[NodeId, float] = {}  # since when
        self.watchers: dict[NodeId, float] = {}  # when each was last heard to be watching this member

    def audience(self, now: float) -> Iterable[Peer]:
        membership = self._membership
        self.watchers = {k: at for k, at in self.watchers.items() if now - at < 2 * membership.timeout_s}
        return [membership.peers[k] for k in self.watched.keys() | self.watchers.keys()]

    def look(self, is_starting: bool, now: float) -> tuple[NodeId | None, float]:
        """The successor, or None while a nearer member may yet answer; and when to look again."""
        candidates: list[NodeId | None] = []
        watched, gone, look_again_at = {}, 0, inf
        for peer in self._order:
            has_found_one = any(candidate is not None for candidate in candidates)
            if len(candidates) >= (WATCHED if has_found_one else WATCHED + gone):
                break
            since = watched[peer.id] = self.watched.get(peer.id, now)
            peer.owed_status |= peer.id not in self.watched
            if self._can_succeed(peer):
                candidates.append(peer.id)
            elif now < (answers_by := self._answers_by(peer, since, is_starting)):
                candidates.append(None)
                look_again_at = min(look_again_at, answers_by)
            else:
                gone += 1
        self.watched = watched
        return candidates[0] if candidates else self._membership.id, look_again_at

    def _can_succeed(self, peer: Peer) -> bool:
        have_both_finished = peer.phase is FINISHED and self._membership.position.phase is FINISHED
        return (peer.alive and peer.hears_us) or have_both_finished

    def _answers_by(self, peer: Peer, watched_since: float, is_starting: bool) -> float:
        """When a silent member counts as gone. While the ring is starting, one may still be on its way."""
        membership = self._membership
        deadline = -inf if peer.closed else max(watched_since, membership.woke_at) + membership.beat_s
        return max(deadline, membership.gives_up_at) if is_starting and (peer.alive or not peer.boot) else deadline
