"""The helpers that the built-in filters are written in, beside `dot`, `inner` and `scale`.

Each has a twin in compiled/twins.py, and the filters have none. A twin may overwrite its first argument, so always use
what is returned. Here nothing is overwritten.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from lmsnet_node.arrays import Array, Shape, scale

Method = TypeVar("Method", bound=Callable[[Any, Array], Array])
TINY = 1e-300


def zero_matrices(shape: Shape, side: int, dtype: type) -> Array:
    """In memory the lanes run fastest, as those of vectors do."""
    return np.zeros((*shape, side, side), dtype, order="F" if shape else "C")


def conj(x: Array) -> Array:
    return x.conj()


def add_scaled(y: Array, b: Any, x: Array) -> Array:
    """y + b x, with a factor b for each lane."""
    moved = x * (b if x.ndim == 1 else np.asarray(b)[..., None])
    if moved.dtype is not y.dtype:
        return moved + y
    moved += y
    return moved


def combined(y: Array, a: Any, b: Any, x: Array) -> Array:
    """a y + b x."""
    return add_scaled(scale(y, a), b, x)


def matvec(matrix: Array, x: Array) -> Array:
    return matrix.dot(x) if x.ndim == 1 else np.einsum("...ij,...j->...i", matrix, x)


def rank_one(matrix: Array, a: Any, b: Any, z: Array) -> Array:
    """a matrix + b z z^H, for real a and b. It stays Hermitian to the bit, or forgetting would grow the difference."""
    if z.ndim > 1:
        a, b = np.asarray(a)[..., None, None], np.asarray(b)[..., None, None]
    result = z[..., :, None] * z.conj()[..., None, :]
    if result.dtype.kind == "c":
        result = (result + result.conj().mT) / 2
    result *= b
    result += a * matrix
    return result


def gram(rows: Array, loading: float) -> Array:
    """rows rows^H + loading I."""
    return rows @ rows.conj().mT + loading * np.eye(rows.shape[-2])


def trace(matrix: Array) -> Any:
    return sum(matrix.diagonal().real.tolist()) if matrix.ndim == 2 else np.einsum("...ii->...", matrix).real


def total(x: Array) -> Any:
    return np.add.reduce(x, -1)


def transposed(matrix: Array) -> Array:
    return matrix.mT


def mirrored(symmetric: Array) -> Array:
    """The Hermitian matrix with the same upper triangle."""
    if symmetric.dtype.kind != "c":
        return symmetric
    sides = np.arange(symmetric.shape[-1])
    return symmetric.real + 1j * np.sign(sides - sides[:, None]) * symmetric.imag


def solve(matrix: Array, right: Array) -> Array:
    """`right` has vectors, or matrices. A lie can make one lane's matrix singular, which must spoil no other."""
    if right.ndim < matrix.ndim > 2:
        return solve(matrix, right[..., None])[..., 0]
    try:
        return np.linalg.solve(matrix, right)
    except np.linalg.LinAlgError:
        if matrix.ndim == 2:
            return np.nan * right
        is_singular = np.linalg.slogdet(matrix)[0][..., None, None] == 0
        solvable = np.where(is_singular, np.eye(matrix.shape[-1]), matrix)
        return np.where(is_singular, np.nan, np.linalg.solve(solvable, right))


def pushed(rows: Array, newest: Array) -> Array:
    """With this vector as the first row, and without the last."""
    return np.concatenate((newest[..., None, :], rows[..., :-1, :]), -2)


def picked(x: Array, places: Array) -> Array:
    return x.take(places, -1)


def joined(first: Array, second: Array) -> Array:
    """Along the last axis."""
    return np.concatenate((first, second), -1)


def as_vector(number: Any) -> Array:
    """(..., 1)."""
    return np.asarray(number)[..., None]


def products(a: Array, b: Array) -> Array:
    """a[i] b[j], of vectors whose lanes come last."""
    return a[:, None] * b


def remembering(method: Method) -> Method:
    """Keeps the result for the last state, since states are never changed in place."""

    @wraps(method)
    def remembered(self: Any, state: Array) -> Array:
        if self._solved is None or self._solved[0] is not state:
            self._solved = state, method(self, state)
        return self._solved[1]

    return remembered  # type: ignore[return-value]
