"""Helpers for arrays that have a place for each member of each lane."""

from collections.abc import Sequence

import numpy as np

from lmsnet_node.arrays import Array

FORGETTING = 0.998  # of all running sums in each step, which gives them a memory of 500 steps
TINY = 1e-30  # stands in for a variance of 0, so that nothing is divided by that
NEW = -1  # in a list of places, a member that has had none


def apply(matrices: Array, vectors: Array) -> Array:
    """Return each lane's matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def diagonals(matrices: Array) -> Array:
    """Return each lane's diagonal, as a view that can be written to."""
    return np.einsum("...ii->...i", matrices)


def rearranged(array: Array, places: Sequence[int], empty: float = 0.0) -> Array:
    """Return an array whose second axis holds these places of the given one, with `empty` for each that is NEW."""
    result = array[:, places]
    result[:, np.equal(places, NEW)] = empty
    return result


def rearranged_matrices(matrices: Array, places: Sequence[int]) -> Array:
    """Return each lane's matrix with both its rows and its columns rearranged."""
    return rearranged(rearranged(matrices, places).mT, places).mT.copy()


def places_in_blocks(places: Sequence[int], members: int, blocks: int, before: int = 0) -> list[int]:
    """Return the places in a vector that has `before` other numbers, and then several blocks of one per member."""
    starts = range(before, before + blocks * members, members)
    in_blocks = [NEW if place == NEW else start + place for start in starts for place in places]
    return [*range(before), *in_blocks]
