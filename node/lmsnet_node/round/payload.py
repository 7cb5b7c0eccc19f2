"""The numbers of one message, and those of all a node's links side by side."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from lmsnet_node.arrays import Array, Shape, stack
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.exchange import Share

Accepts = Callable[[Array], bool]  # a neighbour's `side`


class Payload(Struct, gc=False):
    """One exchange's numbers."""

    sender: NodeId
    boot: int
    step: int  # round * steps_per_round + exchange
    value: Array | None  # these three as in a Share
    per_link: Array | None = None
    side: Array | None = None
    overshoots: Any = False  # the guard's verdict on the sender's own steps; in the simulator, maybe one for each trial
    speaks: Any = True  # likewise; a silent message has no numbers
    # If nodes run free, how many rounds this boot has done before. In lock-step, 1 + the exchanges of its last round.
    count: int = 0
    # If nodes run free, the highest `count` that it has had from the receiver. In lock-step, see member/lockstep.py.
    echo: Any = -1


class Arrivals(Struct, gc=False):
    """The payloads of all links, side by side. Masks broadcast to (links, ..., 1), and are None if wholly true."""

    values: Any  # (links, ..., any), or None if the share has no such part
    per_link: Any
    sides: Any
    overshoots: Any  # False, or (links, ...)
    speaks: Array | None = None
    came: Array | None = None


def fits(payload: Payload, own: Share, accepts_side: Accepts) -> bool:
    """Whether it has the form of what the node itself shares."""
    if payload.speaks is False:
        return True
    if not (_is_like(payload.value, own.value, 0) and _is_like(payload.per_link, own.per_link, 1)):
        return False
    if payload.side is None:
        return own.side is None and (own.value is not None or own.per_link is not None)
    return accepts_side(payload.side)


def _is_like(theirs: Array | None, own: Array | None, link_axes: int) -> bool:
    if theirs is None or own is None:
        return theirs is own
    return theirs.shape == own.shape[link_axes:] and theirs.dtype == own.dtype


def side_by_side(payloads: Sequence[Payload | None], own: Share, lanes: Shape) -> Arrivals:
    """Of payloads that fit. It leaves `came` to the caller."""

    def stacked(name: str, link_axes: int) -> Array | None:
        if (like := getattr(own, name)) is None:
            return None
        nothing = np.zeros(like.shape[link_axes:], like.dtype, order="F")
        parts = [nothing if (part := getattr(payload, name, None)) is None else part for payload in payloads]
        return stack(parts) if parts else nothing[None][:0]

    def flags(name: str, usual: bool) -> Any:
        found = [getattr(payload, name, usual) for payload in payloads]
        return usual if all(flag is usual for flag in found) else np.array([np.broadcast_to(f, lanes) for f in found])

    sides, speaks = [payload.side if payload else None for payload in payloads], flags("speaks", True)
    mask = None if speaks is True else speaks[..., None]
    return Arrivals(stacked("value", 0), stacked("per_link", 1), sides, flags("overshoots", False), mask)
