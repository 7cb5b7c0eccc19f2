"""A Share as the messages of a single node, and such messages as arrays again."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from lmsnet_node.arrays import Array, Shape, stack
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.exchange import Share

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
