"""Holds a user's filter to the interface, so that a slip is an error and not a wrong result."""

from copy import deepcopy
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.filters.base import Filter
from lmsnet_node.filters.wrapper import Wrapper

CHECKED_CALLS = (0, 10)  # the first starts from zeros, which hides some slips


class UsersFilter(Wrapper):
    _calls = 0

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        twin = deepcopy(self.inner) if u.ndim > 1 and self._calls in CHECKED_CALLS else None
        self._calls += 1
        result = self.inner.adapt(w.copy(), u.copy(), d)  # the originals may be in a message or a log
        shapes = [np.shape(part) for part in result] if isinstance(result, tuple) else np.shape(result)
        if shapes != [w.shape, np.shape(d)]:
            raise TypeError(
                f"{type(self.inner).__name__}.adapt must return (weights, error) with the shapes "
                f"{[w.shape, np.shape(d)]}, not {shapes}; leading axes are trials"
            )
        if twin is not None:
            self._require_separate_trials(twin, w, u, d, result[0])
        return np.array(result[0], w.dtype), result[1]

    def _require_separate_trials(self, twin: Filter, w: Array, u: Array, d: Array, found: Array) -> None:
        """The first trial's result must not change when the other trials' numbers do."""
        factor = np.append(1.0, np.full(len(d) - 1, -3.0))
        again, _ = twin.adapt(w * factor[:, None], u * factor[:, None], d * factor**2)
        if not np.allclose(again[0], found[0], rtol=1e-9, atol=0, equal_nan=True):
            raise TypeError(
                f"{type(self.inner).__name__}.adapt mixes the simulator's trials, which lie along the first axis; "
                "reduce over the last axis only, as np.sum(u * w, axis=-1) does"
            )
