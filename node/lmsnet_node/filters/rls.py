"""Recursive least squares, guarded against wind-up."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, inner
from lmsnet_node.errors import require_positive
from lmsnet_node.filters.algebra import add_scaled, matvec, rank_one, trace, zero_matrices
from lmsnet_node.filters.base import TapFilter, require_forgetting
from lmsnet_node.filters.matrix import MatrixFilter
from lmsnet_node.filters.partial import Selector

BLOCK = 48
WORST_CONDITION = 1e8  # beyond it, a block would lose digits that single steps keep


class RLS(TapFilter, MatrixFilter):
    """z = Q x;  s = f + x^H z;  w += z e / s;  Q = (Q - z z^H / s) / f, from Q = I / delta.

    f is the forgetting factor, or 1 while tr Q is over twice its start: input that leaves some
    direction unexcited (silence, a tone) would otherwise grow Q without bound.
    """

    kept = ("Q",)
    saved = (*TapFilter.saved, *kept)

    def __init__(self, forgetting: float = 0.99, delta: float = 0.01, partial: Selector | None = None) -> None:
        super().__init__(partial)
        require_forgetting(forgetting)
        require_positive("delta", delta)
        self.forgetting, self.delta = forgetting, delta

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        self.Q: Array = zero_matrices(shape, taps, dtype)
        self.Q += np.eye(taps) / self.delta
        self.largest_trace = 2 * taps / self.delta
        return super().start(shape, taps, dtype)

    def update(self, w: Array, u: Array, x: Array, e: Any) -> Array:
        f = self.forgetting + (1 - self.forgetting) * (trace(self.Q) > self.largest_trace)
        z = matvec(self.Q, x)
        s = f + inner(x, z)
        self.Q = rank_one(self.Q, 1 / f, -1 / (s * f), z)
        return add_scaled(w, e / s, z)

    def adapt_many(self, w: Array, u: Array, d: Array) -> tuple[Array, Array]:
        if type(self) is not RLS or not self.takes_blocks(u):  # a subclass has a step of its own
            return super().adapt_many(w, u, d)
        errors, t = np.empty(len(d), w.dtype), 0
        while t < len(d):
            block = np.ascontiguousarray(u[t : t + BLOCK])
            if (size := self._safe_size(block)) > 1:
                w, errors[t : t + size] = self._adapt_block(w, block[:size], d[t : t + size])
            else:
                w, errors[t] = self.adapt(w, u[t], d[t])
            t += max(size, 1)
        return w, errors

    def _safe_size(self, block: Array) -> int:
        """How many samples surely pass before the wind-up guard could act: tr Q grows by at most 1 / f."""
        size = trace(self.Q)
        if not 0 < size * inner(block, block).max() < WORST_CONDITION:
            return 1
        headroom = min(self.largest_trace / size, 4.0)
        return int(np.count_nonzero(self.forgetting ** -np.arange(len(block)) < headroom))

    def _adapt_block(self, w: Array, u: Array, d: Array) -> tuple[Array, Array]:
        """With L L^H = diag(f, f^2, ...) + U Q U^H, the a-priori errors are diag(L) L^-1 (d - U w)."""
        size = len(d)
        uq = u.dot(self.Q)
        system = uq.dot(u.conj().T)
        system.flat[:: size + 1] += self.forgetting ** np.arange(1, size + 1)
        lower = np.linalg.cholesky(system)
        solved = np.linalg.solve(lower, np.column_stack([uq, d - u.dot(w)]))
        z, whitened = solved[:, :-1], solved[:, -1]
        Q = self.Q - z.conj().T.dot(z)
        self.Q = (Q + Q.conj().T) * (0.5 / self.forgetting**size)  # rounding must not break the symmetry
        return w + z.conj().T.dot(whitened), lower.diagonal() * whitened

    def cost(self, taps: int, updated: int) -> float:
        return 2 * taps**2 + 2 * taps * updated + 3 * taps + updated + 1
