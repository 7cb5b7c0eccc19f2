"""One common scaling for all nodes, for filters that expect inputs of power near 1."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, dot
from lmsnet_node.filters.base import Filter, Wrapper


class Scaled(Wrapper):
    """Runs a filter on z-scores, and gives errors and weights in raw units.

    `offsets` and `spreads` list the inputs, then the target. Offsets need an intercept as input 0.
    """

    def __init__(self, inner: Filter, offsets: Sequence[float], spreads: Sequence[float]) -> None:
        super().__init__(inner)
        self._inputs = np.array(offsets[:-1]), np.array(spreads[:-1])
        self._target = offsets[-1], spreads[-1]

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        return self._on_z_scores(self.inner.adapt, w, u, d)

    def adapt_many(self, w: Array, u: Array, d: Array) -> tuple[Array, Array]:
        return self._on_z_scores(self.inner.adapt_many, w, u, d)

    def _on_z_scores(self, adapt: Callable[..., tuple[Array, Any]], w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        w, errors = adapt(w, *self.in_own_units(u, d))
        return w, errors * self._target[1]

    def in_own_units(self, u: Array, d: Any) -> tuple[Array, Any]:
        (u_offset, u_spread), (d_offset, d_spread) = self._inputs, self._target
        return (u - u_offset) / u_spread, (d - d_offset) / d_spread

    def weights(self, state: Array) -> Array:
        (u_offset, u_spread), (d_offset, d_spread) = self._inputs, self._target
        w = self.inner.weights(state) * d_spread / u_spread
        w[..., 0] += d_offset - dot(w, u_offset)
        return w

    def state_for(self, weights: Array) -> Array:
        (u_offset, u_spread), (d_offset, d_spread) = self._inputs, self._target
        w = weights.copy()
        w[..., 0] -= d_offset - dot(weights, u_offset)
        return w * u_spread / d_spread
