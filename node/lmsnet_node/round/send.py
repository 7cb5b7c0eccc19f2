"""From what a protocol shares to the messages that go out, and their cost."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, Protocol

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from lmsnet_node.arrays import Array, Shape, stack
from lmsnet_node.faults.lies import Lies
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView
from lmsnet_node.round.learner import Learner

HEADER_BYTES = 20  # what a message typically adds to its numbers on the wire
Send = tuple[Sequence[NodeId], Array | None, Array | None, Array | None, Any, Any]  # to whom, and a Parcel's parts
Accepts = Callable[[Array], bool]  # a neighbour's `side`


class Parcel(Protocol):
    """The numbers of one message."""

    value: Any
    per_link: Any  # for this link
    side: Any
    overshoots: Any  # the guard's bit: False, or (...)
    speaks: Any  # True, False or (...). A silent message only shows that there is no need to wait.


class Token(Struct, gc=False):
    """What a ring's member returned from one of its rounds."""

    sender: NodeId
    lap: int
    value: Any
    overshoots: Any = False
    per_link: Any = None
    side: Any = None
    speaks: Any = True


class Arrivals(Struct, gc=False):
    """The parcels of all links, side by side. Masks broadcast to (links, ..., 1), and are None if wholly true."""

    values: Any  # (links, ..., any), or None if the share has no such part
    per_link: Any
    sides: Any
    overshoots: Any  # False, or (links, ...)
    speaks: Array | None = None
    came: Array | None = None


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


def fits(parcel: Parcel, own: Share, accepts_side: Accepts) -> bool:
    """Whether it has the form of what the node itself shares."""
    if parcel.speaks is False:
        return True
    if not (_is_like(parcel.value, own.value, 0) and _is_like(parcel.per_link, own.per_link, 1)):
        return False
    if parcel.side is None:
        return own.side is None and (own.value is not None or own.per_link is not None)
    return accepts_side(parcel.side)


def _is_like(theirs: Array | None, own: Array | None, link_axes: int) -> bool:
    if theirs is None or own is None:
        return theirs is own
    return theirs.shape == own.shape[link_axes:] and theirs.dtype == own.dtype


def side_by_side(parcels: Sequence[Parcel | None], own: Share, lanes: Shape) -> Arrivals:
    """Of parcels that fit. It leaves `came` to the caller."""

    def stacked(name: str, link_axes: int) -> Array | None:
        if (like := getattr(own, name)) is None:
            return None
        nothing = np.zeros(like.shape[link_axes:], like.dtype, order="F")
        parts = [nothing if (part := getattr(parcel, name, None)) is None else part for parcel in parcels]
        return stack(parts) if parts else nothing[None][:0]

    def flags(name: str, usual: bool) -> Any:
        found = [getattr(parcel, name, usual) for parcel in parcels]
        return usual if all(flag is usual for flag in found) else np.array([np.broadcast_to(f, lanes) for f in found])

    sides, speaks = [parcel.side if parcel else None for parcel in parcels], flags("speaks", True)
    mask = None if speaks is True else speaks[..., None]
    return Arrivals(stacked("value", 0), stacked("per_link", 1), sides, flags("overshoots", False), mask)


class Sender:
    """A silent message is not counted: like a heartbeat, it carries no numbers."""

    __slots__ = ("_is_packed", "_learner", "_lies", "_node", "_peers", "bits", "bytes", "messages")

    def __init__(
        self, node: NodeView, learner: Learner, peers: tuple[NodeId, ...], lies: Lies | None, is_packed: bool
    ) -> None:
        self._node = node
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

    def sends(self, share: Share) -> Sequence[Send]:
        """A single node's messages. It also counts them."""
        share = share if self._lies is None else self.told(share)
        to, overshoots = self.among(share.to), self.overshoots
        if share.when is True and share.bits is None:
            self.count_copies(share, len(to))
        else:
            self.count(share)
        if share.when is True and share.per_link is None:
            return ((to, share.value, None, share.side, overshoots, True),)
        sends: list[Send] = []
        for link, (peer, speaks) in enumerate(zip(self._peers, self._speaks(share), strict=True)):
            if to is self._peers or peer in to:
                per_link = None if share.per_link is None else share.per_link[link]
                value, per_link, side = (None, None, None) if speaks is False else (share.value, per_link, share.side)
                sends.append(((peer,), value, per_link, side, overshoots, speaks))
        return sends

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
