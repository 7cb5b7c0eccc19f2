"""Small operations on arrays of shape (..., taps), where a leading axis holds independent trials.

In memory the trials run fastest, so that numpy's inner loops are long. Only speed depends on that.
"""

from cmath import isfinite
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
# What can be shared. A type's place is its code on the wire.
DTYPES = tuple(map(np.dtype, ("?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16")))


def dot(a: Array, b: Array) -> Any:
    """sum_i a[i] b[i], with no conjugate."""
    if b.ndim == 1 and a.ndim <= 2:
        return a.dot(b)
    return np.einsum("...i,...i->...", a, b)


def inner(a: Array, b: Array) -> Any:
    """Re(a^H b)."""
    return (a.conj().dot(b) if a.ndim == 1 == b.ndim else dot(a.conj(), b)).real


def size(x: Array) -> Array:
    """(..., 1): |x|^2, to be used beside x itself."""
    return inner(x, x)[..., None]


def power(x: Any) -> Any:
    """|x|^2, element by element."""
    return x * x if type(x) is np.ndarray and x.dtype.kind == "f" else (x * x.conjugate()).real


def larger(a: Any, b: Any) -> Any:
    """np.maximum, which is slow on single numbers."""
    return np.maximum(a, b) if type(a) is np.ndarray or type(b) is np.ndarray else a if a > b else b


def smaller(a: Any, b: Any) -> Any:
    return np.minimum(a, b) if type(a) is np.ndarray or type(b) is np.ndarray else a if a < b else b


def any_of(mask: Any) -> Any:
    """np.any, for a mask that may be a single truth value."""
    return np.count_nonzero(mask) if type(mask) is np.ndarray else mask


def scale(vector: Array, factor: Any) -> Array:
    """Multiply each trial's vector by that trial's factor."""
    return vector * (factor if vector.ndim == 1 else np.asarray(factor)[..., None])


def stack(vectors: Sequence[Array]) -> Array:
    """Along a new first axis, keeping the layout in memory."""
    return np.array(vectors) if vectors[0].ndim == 1 else np.array([vector.T for vector in vectors]).mT


def zeros_by_link(links: int, like: Array) -> Array:
    """(links, ..., width), laid out as `like` is."""
    return np.zeros((links, *like.T.shape), like.dtype).swapaxes(1, -1)


def weighted_sum(weights: Array, vectors: Sequence[Array]) -> Array:
    if vectors[0].ndim == 1:
        return weights.dot(np.array(vectors))
    first, *others = weights.tolist()
    total = first * vectors[0]
    for weight, vector in zip(others, vectors[1:], strict=True):
        total += weight * vector
    return total


def all_finite(x: Array) -> bool:
    """False too for entries whose squares overflow. Several times faster than np.isfinite."""
    flat = x if x.ndim == 1 else x.ravel("K")
    return isfinite(flat.dot(flat))


def delay_line(history: Array, taps: int) -> Array:
    """u[t, ..., i] = x[t - i], as a view. `history` starts taps - 1 samples early."""
    return np.lib.stride_tricks.sliding_window_view(history, taps, axis=0)[..., ::-1]


def decibels(value: float | None) -> float | None:
    """None for what has no finite level."""
    return float(10 * np.log10(value)) if value is not None and 0 < value < np.inf else None
