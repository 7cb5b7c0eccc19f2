"""What a lying node sends in place of its estimate. What it believes stays as it is."""

from collections.abc import Sequence

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed, StateDict
from lmsnet_node.faults.kinds import Fault


class Lies(Checkpointed):
    """This applies the `lie` faults of a node, or of a group of nodes, to the estimates that they send.

    A lie starts from its `value` in every entry, or else from the state in which it found the node. It then moves by a
    distance of `drift` in each round, equally in all entries.
    """

    def __init__(self, faults: Sequence[Fault], ids: Array) -> None:
        """`ids` holds each lane's node, and broadcasts to (..., 1)."""
        # Each fault has the name under which its origin is saved, and the mask of the lanes that tell it.
        self._faults = [(f"origin_{number}", fault, ids == fault.target) for number, fault in enumerate(faults)]
        self._origins: dict[str, Array] = {}  # the state in which each lie that has begun found the node

    def save(self) -> StateDict:
        return dict(self._origins)

    def load(self, memory: StateDict) -> None:
        self._origins = dict(memory)

    def told(self, estimate: Array, state: Array, round_: int) -> Array:
        """Return the estimate as the neighbours are told it in this round. `state` is what the node believes."""
        width = estimate.shape[-1]
        for name, fault, is_liar in self._faults:
            if not fault.is_active(round_):
                continue
            origin = self._origins.setdefault(name, state)
            start: float | Array
            if fault.value is not None:
                start = fault.value
            elif width == state.shape[-1]:
                start = origin
            else:  # the protocol shares something that has not the form of its state
                start = estimate
            moved = (fault.drift or 0.0) * (round_ - fault.round) / width**0.5
            estimate = np.where(is_liar, _in_dtype_of(estimate, start + moved), estimate)
        return estimate


def _in_dtype_of(estimate: Array, lie: float | Array) -> Array:
    """Return the lie in the estimate's dtype, clipped to the range which that can hold."""
    dtype = estimate.dtype
    if dtype.kind in "iuf":
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        lie = np.clip(np.asarray(lie).real, float(limits.min), float(limits.max))
    return np.asarray(lie).astype(dtype)
