"""Has both ends of a link agree, in each lock-step exchange, on whether the link is up.

A protocol that keeps a state for each link resets it while the link is down. If one end saw the link return an exchange
before the other, their states would differ for good. So each message carries its sender's claim about the link. Both
ends draw the same conclusion from the same two claims: the link is up if both listen, and both remember it alike.
"""

from collections.abc import Mapping, Sequence

from lmsnet_node.graph import NodeId
from lmsnet_node.member.messages import Payload
from lmsnet_node.member.peers import Peer

NO_CLAIM = -1  # in an exchange that goes one way only, and from a peer of an earlier release
NOT_LISTENING = 0  # the sender will not wait for the receiver's message
# It listens, and this is how the link stood in the last exchange.
WAS_DOWN = 1
WAS_UP = 2


class LinkStates:
    """One node's side of that agreement, for all its links."""

    def __init__(self, peers: Mapping[NodeId, Peer]) -> None:
        self._peers = peers
        self._up: set[NodeId] = set()
        self._claims: dict[NodeId, int] = {}  # this node's own, in the present exchange

    def claims(self, to: Sequence[NodeId], expected: Sequence[NodeId], step: int) -> dict[int, list[NodeId]]:
        """Sort a message's receivers by what it is to claim of their links. Mostly that is the same for all."""
        receivers: dict[int, list[NodeId]] = {}
        for k in to:
            peer = self._peers[k]
            if to is not expected and k not in expected:
                claim = NO_CLAIM
            elif step in peer.inbox or (peer.step < step and peer.hears_us and peer.is_running):
                claim = self._claims[k] = WAS_UP if k in self._up else WAS_DOWN
            else:
                claim = self._claims[k] = NOT_LISTENING
            receivers.setdefault(claim, []).append(k)
        return receivers

    def settle(self, payloads: Mapping[NodeId, Payload]) -> list[NodeId]:
        """End the exchange. Return the peers whose messages have come, but whose links are down all the same."""
        down = []
        for peer, claim in self._claims.items():
            payload = payloads.get(peer)
            if payload is None:
                self._up.discard(peer)
            elif payload.echo == NO_CLAIM or payload.echo == claim != NOT_LISTENING:
                self._up.add(peer)
            else:
                self._up.discard(peer)
                down.append(peer)
        self._claims.clear()
        return down
