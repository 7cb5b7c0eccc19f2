"""A round's admitted rows, as a yardstick for estimates."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, dot, inner, larger
from lmsnet_node.filters import Filter
from lmsnet_node.sources.samples import Samples

SMALL_STEP = 0.1  # a length, in the space of the weights


class Rows:
    """In the filter's own units. `count` is a number, or one for each lane; a lane's absent rows are zeros."""

    __slots__ = ("_is_one", "_steps_by_error", "count", "d", "u")

    u: Array
    d: Any

    def __init__(self, admitted: Samples, filter_: Filter) -> None:
        """There must be at least one."""
        u, d = filter_.in_own_units(admitted.u, admitted.d)
        self.count: Any = len(d)
        if (absent := admitted.absent) is not None:
            u, d, self.count = u * ~absent[..., None], d * ~absent, len(d) - absent.sum(axis=0)
        self._steps_by_error = filter_.steps_by_error
        self._is_one = len(d) == 1  # the usual round, which needs no axis of rows
        self.u, self.d = (u[0], d[0]) if self._is_one else (u, d)

    def mean(self, by_row: Any) -> Any:
        return by_row if self._is_one else (by_row.sum(axis=0).T / np.maximum(self.count, 1)).T

    def miss(self, w: Array) -> Any:
        """(...): the mean size of the errors of these weights."""
        miss = self.mean(abs(self.d - dot(w, self.u) if self._is_one else self.d - dot(self.u, w)))
        return miss if miss.ndim else float(miss)  # which compares several times faster

    def excusing(self, miss: Any) -> Any:
        """The error that a step is held to, if it found this one. One of a fixed length overshoots any small one."""
        return miss if self._steps_by_error else larger(miss, SMALL_STEP * self.mean(inner(self.u, self.u) ** 0.5))

    def misses(self, by_link: Array) -> Array:
        """(links, ...): the same for each link's weights."""
        return self.miss(by_link) if self._is_one else np.array([self.miss(w) for w in by_link])
