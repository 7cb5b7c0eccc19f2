"""A Share as the messages of a single node, and such messages as arrays again."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from lmsnet_node.arrays import Array, stack
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.exchange import Share

HEADER_BYTES = 20  # what a message typically adds to its numbers on the wire
Send = tuple[Sequence[NodeId], Array | None, Array | None, Any]  # to whom, and a Parcel's parts


class Parcel(Protocol):
    """The numbers of one message."""

    vector: Any  # a Share's `value`, then its `per_link` for this link
    side: Any
    overshoots: Any  # the guard's bit: False, or (...)


class Token(Struct, gc=False):
    """What a ring's member returned from one of its rounds."""

    sender: NodeId
    lap: int
    vector: Any
    overshoots: Any = False
    side: Any = None


def message_bytes(share: Share) -> int:
    """The size of one trial's message."""
    value, per_link, side = share.value, share.per_link, share.side
    size = HEADER_BYTES if value is None else HEADER_BYTES + value.shape[-1] * value.itemsize
    if per_link is not None:
        size += per_link.shape[-1] * per_link.itemsize
    return size if side is None else size + side.shape[-1] * side.itemsize


def width_of(part: Array | None) -> int:
    return 0 if part is None else part.shape[-1]


def vectors_by_link(share: Share) -> Array:
    if share.value is None:
        return share.per_link
    (links, *lanes, width), start = share.per_link.shape, share.value.shape[-1]
    vectors = np.empty((links, start + width, *lanes), share.value.dtype).swapaxes(1, -1)  # with the lanes fastest
    vectors[..., :start], vectors[..., start:] = share.value, share.per_link
    return vectors


def vector_shape(own: Share, state: Array) -> tuple[int, ...]:
    return (*state.shape[:-1], width_of(own.value) + width_of(own.per_link))


def fits(parcel: Parcel, own: Share, shape: tuple[int, ...], accepts_side: Callable[[Array], bool]) -> bool:
    """Whether it is shaped like what the node itself shares, whose vectors have this shape."""
    is_vector_right = not shape[-1] if parcel.vector is None else parcel.vector.shape == shape
    if parcel.side is None:
        return is_vector_right and own.side is None and shape[-1] > 0
    return is_vector_right and accepts_side(parcel.side)


def overshoots_of(parcels: Sequence[Parcel | None], shape: tuple[int, ...]) -> Any:
    """False, or (links, ...)."""
    bits = [parcel.overshoots if parcel else False for parcel in parcels]
    return any(bit is not False for bit in bits) and np.array([np.broadcast_to(bit, shape) for bit in bits])


def stacked(
    parcels: Sequence[Parcel | None], own: Share, state: Array, accepts_side: Callable[[Array], bool]
) -> tuple[Array | None, list[Array | None], list[bool]]:
    """Each link's vector and side, and whether they have come. What does not fit has not."""
    shape = vector_shape(own, state)
    fitting = [parcel if parcel and fits(parcel, own, shape, accepts_side) else None for parcel in parcels]
    sides, came = [parcel.side if parcel else None for parcel in fitting], list(map(bool, fitting))
    if not shape[-1]:
        return None, sides, came
    nothing = np.zeros(shape, state.dtype, order="F")
    return (
        stack([parcel.vector if parcel else nothing for parcel in fitting]) if fitting else nothing[None][:0],
        sides,
        came,
    )
