"""From what a protocol shares to the messages that go out, and their cost."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from msgspec.structs import replace

from lmsnet_node.arrays import Array
from lmsnet_node.faults.lies import Lies
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView
from lmsnet_node.round.learner import Learner
from lmsnet_node.round.payload import Payload

HEADER_BYTES = 20  # what a message typically adds to its numbers on the wire
Addressed = tuple[Sequence[NodeId], Payload]  # a payload, and those who are to get it


def message_size(share: Share, is_packed: bool) -> tuple[Any, Any]:
    """Return the bytes of one trial's message, and the bits to count for it. Both may be arrays if `share.bits` is.

    Declared bits say what travels only if the protocol packs its own messages.
    """
    size = bits = 0
    for part in (share.value, share.per_link, share.side):
        if part is not None:
            of_part = part.shape[-1] * (1 if part.dtype.char == "?" else 8 * part.itemsize)
            size += -(-of_part // 8)
            bits += of_part
    if share.bits is None:
        return HEADER_BYTES + size, bits
    return HEADER_BYTES + (-(-share.bits // 8) if is_packed else size), share.bits


def payload_bits(messages: Any, size: Any) -> Any:
    """Return the bits of a run of release 0.1.0, which stored only its messages and their bytes."""
    return 8 * (size - HEADER_BYTES * messages)


class Sender:
    """A silent message is not counted: like a heartbeat, it carries no numbers."""

    __slots__ = ("_id", "_is_packed", "_learner", "_lies", "_node", "_peers", "bits", "bytes", "messages")

    def __init__(
        self, node: NodeView, learner: Learner, peers: tuple[NodeId, ...], lies: Lies | None, is_packed: bool
    ) -> None:
        self._node = node
        self._id = int(node.id.flat[0])
        self._learner = learner
        self._peers = peers
        self._lies = lies
        self._is_packed = is_packed
        self.messages: Any = 0  # in this round; for a group, by node
        self.bytes: Any = 0
        self.bits: Any = 0

    @property
    def overshoots(self) -> Any:
        """The guard's bit, which goes with every message: False, or (...)."""
        return (gate := self._learner.gate) is not None and gate.overshoots

    def told(self, share: Share) -> Share:
        """The same, unless the node lies."""
        if self._lies is None or share.estimate is None:
            return share
        told = self._node.claim(share.estimate)
        return replace(share, per_link=told) if share.value is None else replace(share, value=told)

    def told_state(self) -> Array:
        """A ring's token, or the offer to a neighbour that joins."""
        return self._node.claim(self._learner.state)

    def payloads(self, share: Share, boot: int, step: int, count: int) -> Sequence[Addressed]:
        """Return a single node's messages, and count them."""
        if self._lies is not None:
            share = self.told(share)
        receivers = self.among(share.to)
        overshoots = self.overshoots
        if share.when is True and share.bits is None:
            self.count_copies(share, len(receivers))
        else:
            self.count(share)
        if share.when is True and share.per_link is None:
            return ((receivers, Payload(self._id, boot, step, share.value, None, share.side, overshoots, True, count)),)
        addressed: list[Addressed] = []
        for link, (peer, speaks) in enumerate(zip(self._peers, self._speaks(share), strict=True)):
            if receivers is not self._peers and peer not in receivers:
                continue
            payload = Payload(self._id, boot, step, None, None, None, overshoots, speaks, count)
            if speaks is not False:
                payload.value = share.value
                payload.per_link = None if share.per_link is None else share.per_link[link]
                payload.side = share.side
            addressed.append(((peer,), payload))
        return addressed

    def token(self, boot: int, step: int) -> Payload:
        """Return the message with which a ring's member passes its estimate on."""
        return Payload(self._id, boot, step, self.told_state(), overshoots=self.overshoots)

    def _speaks(self, share: Share) -> Sequence[Any]:
        """For each link: True, False or (...)."""
        if share.when is True:
            return [True] * len(self._peers)
        by_link = self.by_link(share.when)[..., 0]
        return by_link.tolist() if by_link.ndim == 1 else list(by_link)

    def by_link(self, mask: Any) -> Array:
        """(links, ..., 1)."""
        return np.broadcast_to(mask, (len(self._peers), *self._node.w.shape[:-1], 1))

    def count(self, share: Share) -> None:
        links = self._node.links
        size, bits = message_size(share, self._is_packed)
        if share.to is True and share.when is True and links.in_range is None:
            sent, copies = links.every, len(self._peers)
        else:
            copies = links.per_node(sent := share.to & share.when & links.usable)
        self.messages += copies
        self.bytes += links.per_node(sent * size) if type(size) is np.ndarray else copies * size
        self.bits += links.per_node(sent * bits) if type(bits) is np.ndarray else copies * bits

    def count_copies(self, share: Share, copies: int) -> None:
        """Count a message that is of one size on all links."""
        size, bits = message_size(share, self._is_packed)
        self.messages += copies
        self.bytes += copies * size
        self.bits += copies * bits

    def among(self, mask: Any) -> Sequence[NodeId]:
        """The peers in range that a mask of links marks."""
        links = self._node.links
        if mask is True and links.in_range is None:
            return self._peers
        return [] if mask is False else list(compress(self._peers, (mask & links.usable).flat))
