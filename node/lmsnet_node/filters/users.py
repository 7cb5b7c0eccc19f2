"""Holds a user's filter to the interface, so that a slip is an error and not a wrong result."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.filters.base import Filter
from lmsnet_node.filters.wrapper import Wrapper
from lmsnet_node.memory import Memory, load_all_arrays, require_names, save_all_arrays


class UsersFilter(Wrapper):
    def __init__(self, inner: Filter) -> None:
        super().__init__(inner)
        self.steps_by_error = False

    def save(self) -> Memory:
        return {"inner": save_all_arrays(self.inner)}

    def load(self, memory: Memory) -> None:
        require_names(memory, self.saved, self.optional, owner=self)
        load_all_arrays(self.inner, memory["inner"])

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        result = self.inner.adapt(w.copy(), u.copy(), d)  # the originals may be in a message or a log
        shapes = [np.shape(part) for part in result] if isinstance(result, tuple) else np.shape(result)
        if shapes != [w.shape, np.shape(d)]:
            raise TypeError(
                f"{type(self.inner).__name__}.adapt must return (weights, error) with the shapes "
                f"{[w.shape, np.shape(d)]}, not {shapes}; leading axes are trials"
            )
        return np.array(result[0], w.dtype), result[1]
