"""Holds a user's protocol to the interface, so that a slip is an error and not a wrong result."""

from collections.abc import Callable, Generator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.base import TRAITS, Protocol, Round
from lmsnet_node.protocols.checks import LAST_AXIS, check_share
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView

CHECKED_PACKINGS = 32


class UsersProtocol(Protocol):
    """It works on copies, since the originals may be in a message or a log. So arrays may be changed in place."""

    def __init__(self, make: Callable[[], Protocol]) -> None:
        self._make, self._inner, self._packed = make, make(), 0
        vars(self).update({trait: getattr(self._inner, trait) for trait in TRAITS})

    def start(self, node: NodeView) -> None:
        """With a new instance, so that replay needs nothing of the old one."""
        self._inner, w = self._make(), node.w
        node.w = w.copy()
        self._inner.start(node)
        if not np.array_equal(node.w, w):
            raise TypeError(f"{self.name}.start changes node.w; only what `round` returns can, also in round 0")
        node.w = w

    def round(self, node: NodeView) -> Round:
        w = node.w
        node.w = w.copy(order="K")
        try:
            state: Any = self._inner.round(node)
            rounds, heard = state, None
            while isinstance(rounds, Generator):  # one that never shares needs no yield
                heard = yield self._copied(rounds.send(heard), node)
        except StopIteration as end:
            state = end.value
        except (AttributeError, ValueError) as error:
            if isinstance(getattr(error, "obj", None), Share):
                error.add_note("Write: heard = yield lmsnet.Share(...)")
            elif "broadcast" in str(error):
                error.add_note(f"To keep shapes alike, {LAST_AXIS}. The sum over links is axis=0.")
            raise
        node.w = w
        if not isinstance(state, np.ndarray):
            return state
        if not np.can_cast(state.dtype, w.dtype, "same_kind"):
            raise TypeError(f"{self.name}.round returns {state.dtype}, and node.w is {w.dtype}")
        return state.astype(w.dtype)

    def _copied(self, share: Any, node: NodeView) -> Share:
        if not isinstance(share, Share):
            raise TypeError(f"{self.name}.round yields {type(share).__name__}; yield lmsnet.Share(...)")
        if share.value is None and share.per_link is None:
            raise TypeError(f"{self.name} shares nothing; give Share a value or per_link, and stay silent by `when`")
        if isinstance(share.value, tuple | dict) or isinstance(share.per_link, tuple | dict):
            raise TypeError(f"{self.name} shares several arrays; join them with np.concatenate(arrays, axis=-1)")
        parts = {key: np.array(part) for key in ("value", "per_link") if (part := getattr(share, key)) is not None}
        share = replace(share, **parts, when=True if share.when is True else np.array(share.when, bool))
        check_share(self.name, share, node)
        return share

    def pack(self, numbers: Array) -> bytes:
        data = bytes(self._inner.pack(numbers))
        if self._packed < CHECKED_PACKINGS:
            self._packed += 1
            if not np.array_equal(again := np.asarray(self.unpack(data)), numbers) or again.dtype != numbers.dtype:
                raise TypeError(f"{self.name}.unpack must give back exactly what was packed, dtype and all")
        return data

    def unpack(self, data: bytes) -> Array:
        return self._inner.unpack(data)

    @property
    def packs(self) -> bool:
        return self._inner.packs

    @property
    def name(self) -> str:
        return type(self._inner).__name__

    def joins_with(self, node: NodeId, own: Array, offers: Mapping[NodeId, Array]) -> list[Array]:
        return self._inner.joins_with(node, own, offers)
