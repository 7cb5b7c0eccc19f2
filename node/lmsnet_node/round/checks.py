"""Names the slips that a new protocol can make in a Share, which a neighbour could only drop without a word."""

from typing import Any

import numpy as np

from lmsnet_node import limits
from lmsnet_node.arrays import DTYPES, Shape
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView

LAST_AXIS = "reduce over the last axis only, with axis=-1 and keepdims=True"


def check_share(name: str, share: Share, node: NodeView) -> None:
    """Raises TypeError. `name` is the protocol's."""
    lanes, size = node.w.shape[:-1], 0
    for key, axes in (("value", lanes), ("per_link", (node.degree, *lanes))):
        if (part := getattr(share, key)) is None:
            continue
        if part.ndim == 0 or part.shape[:-1] != axes:
            wanted = ", ".join(map(str, (*axes, "any")))
            raise TypeError(
                f"{name} shares a {key} of the shape {part.shape}; beside a node.w of {node.w.shape} and "
                f"{node.degree} links it must be ({wanted}), so {LAST_AXIS}"
            )
        if part.dtype not in DTYPES:
            raise TypeError(f"{name} shares a {key} of {part.dtype}; it must hold numbers or truth values")
        size += part.shape[-1] * part.itemsize
    if size > limits.MESSAGE_BYTES - 1024:
        raise TypeError(f"{name} shares {size:,} bytes, and a message must stay under {limits.MESSAGE_BYTES:,}")
    for key in ("when", "bits"):
        if not _is_by_link(getattr(share, key), node.degree, lanes):
            raise TypeError(
                f"{name} shares with a `{key}` of the shape {np.shape(getattr(share, key))}; it must be a single one, "
                f"{(*lanes, 1)} or {(node.degree, *lanes, 1)}, so {LAST_AXIS}"
            )


def _is_by_link(entries: Any, links: int, lanes: Shape) -> bool:
    shape, whole = np.shape(entries), (links, *lanes, 1)
    return len(shape) <= len(whole) and all(a in (1, b) for a, b in zip(shape[::-1], whole[::-1], strict=False))
