"""The affine projection algorithm (Ozeki and Umeda)."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.errors import require, require_positive, require_range
from lmsnet_node.filters.algebra import add_scaled, as_vector, conj, gram, joined, matvec, pushed, solve, transposed
from lmsnet_node.filters.base import Filter

LARGEST_ORDER = 64


class APA(Filter):
    """w += mu U^H (U U^H + eps I)^-1 (D - U w), where U and D are the last `order` rows."""

    kept = ("U", "D")
    saved = kept

    def __init__(self, mu: float = 0.2, order: int = 2, eps: float = 0.01) -> None:
        require(0 < mu < 2, f"mu is {mu}; apa needs 0 < mu < 2, try 0.2")
        require_range("order", order, 1, LARGEST_ORDER)
        require_positive("eps", eps)
        self.mu, self.order, self.eps = mu, order, eps

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        self.U: Array = np.zeros((*shape, self.order, taps), dtype)  # a row of zeros counts for nothing
        self.D: Array = np.zeros((*shape, self.order), dtype)
        return super().start(shape, taps, dtype)

    def adapt(self, w: Array, u: Array, d: Any) -> tuple[Array, Any]:
        self.U, self.D = pushed(self.U, u), joined(as_vector(d), self.D[..., :-1])
        errors = self.D - matvec(self.U, w)
        gains = solve(gram(self.U, self.eps), errors)
        return add_scaled(w, self.mu, matvec(transposed(conj(self.U)), gains)), errors.T[0]

    def multiplications(self, taps: int) -> float:
        return round(taps * (self.order**2 + 2 * self.order + 1) + self.order**3 / 3 + self.order**2)
