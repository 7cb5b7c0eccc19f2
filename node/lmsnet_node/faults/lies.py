"""What a lying node sends in place of its estimate. What it believes stays as it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed, StateDict
from lmsnet_node.faults.kinds import Fault


class Lies(Checkpointed):
    """A lie starts from its `value` in every entry, or else from the state in which it found the node.

    It then moves by `drift` a round, equally in all entries.
    """

    def __init__(self, faults: Sequence[Fault], ids: Array) -> None:
        """`ids` broadcasts to (..., 1)."""
        self._faults = [(f"origin_{number}", fault, ids == fault.target) for number, fault in enumerate(faults)]
        self._origins: dict[str, Array] = {}  # the state in which each lie that has begun found the node

    def save(self) -> StateDict:
        return dict(self._origins)

    def load(self, memory: StateDict) -> None:
        self._origins = dict(memory)

    def told(self, estimate: Array, state: Array, round_: int) -> Array:
        for origin, fault, is_liar in self._faults:
            if fault.is_active(round_):
                first_state = self._origins.setdefault(origin, state)
                start = first_state if estimate.shape[-1] == state.shape[-1] else estimate
                moved = (fault.drift or 0.0) * (round_ - fault.round) / estimate.shape[-1] ** 0.5
                lie = _as_far_as_it_holds((start if fault.value is None else fault.value) + moved, estimate.dtype)
                estimate = np.where(is_liar, lie, estimate)
        return estimate


def _as_far_as_it_holds(lie: Any, dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iuf":
        span: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        lie = np.clip(np.real(lie), float(span.min), float(span.max))
    return np.asarray(lie).astype(dtype)
