"""Helpers for arrays that have a place for each member of each lane."""

from collections.abc import Sequence

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.filters.algebra import solve

FORGETTING = 0.998  # of all running sums in each step, which gives them a memory of 500 steps
TINY = 1e-30  # stands in for a variance of 0, so that nothing is divided by that


def apply(matrices: Array, vectors: Array) -> Array:
    """Return each lane's matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def diagonals(matrices: Array) -> Array:
    """Return each lane's diagonal, as a view that can be written to."""
    return np.einsum("...ii->...i", matrices)


def inverses(matrices: Array) -> Array:
    """Return each lane's inverse, which is NaN if it has none."""
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        return solve(matrices, np.broadcast_to(np.eye(matrices.shape[-1]), matrices.shape))


def rearranged(matrices: Array, places: Sequence[int]) -> Array:
    """Return each lane's matrix with only these rows and columns, in this order."""
    return matrices[:, places][:, :, places]


def places_in_blocks(places: Sequence[int], members: int, blocks: int, before: int = 0) -> list[int]:
    """Return the places in a vector that has `before` other numbers, and then several blocks of one per member."""
    starts = range(before, before + blocks * members, members)
    return [*range(before), *(start + place for start in starts for place in places)]


def clear(matrices: Array, members: Array, before: int = 0) -> None:
    """Zero the rows and columns of the members that a mask marks. The matrices are in blocks, as above."""
    blocks = (matrices.shape[-1] - before) // members.shape[1]
    is_cleared = np.pad(np.tile(members, blocks), [(0, 0), (before, 0)])
    matrices[is_cleared[:, None] | is_cleared[..., None]] = 0
