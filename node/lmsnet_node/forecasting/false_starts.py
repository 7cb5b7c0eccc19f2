"""Finds the members that have begun with a wild reading.

The guard has little to judge a sensor's first readings by, and those are often a power-on value such as 0. One that
gets in would make the sensor seem far noisier than it is for thousands of steps, so its model had better start again.
"""

from collections.abc import Sequence

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed

FIRST_CHANGES = 16  # that are looked at
FEWEST_CHANGES = 6
DOMINANCE = 20.0  # of the two largest squared changes, which are to and from the wild reading, over all the others


class FalseStarts(Checkpointed):
    """Watches each member's first changes, and names it at most once. Every array is (lanes, members)."""

    saved = ("changes", "largest", "second", "others")

    def __init__(self, lanes: int, members: int) -> None:
        self.changes = np.zeros((lanes, members))
        # The squared changes: the two largest, and the sum of the rest.
        self.largest = np.zeros((lanes, members))
        self.second = np.zeros((lanes, members))
        self.others = np.zeros((lanes, members))

    def rearrange(self, places: Sequence[int], is_new: Array) -> None:
        """Keep the members at these places, in this order, and start afresh with those that are new."""
        for name in self.saved:
            setattr(self, name, np.where(is_new, 0.0, getattr(self, name)[:, places]))

    def find(self, squared_changes: Array) -> Array | None:
        """Take in a step's squared changes. Return which members have had a false start, or None if none has."""
        is_watched = (self.changes < FIRST_CHANGES) & (squared_changes > 0)
        if not is_watched.any():
            return None
        squares = np.where(is_watched, squared_changes, 0.0)
        smallest, self.second, self.largest = np.sort([squares, self.second, self.largest], axis=0)
        self.others += smallest
        self.changes += is_watched
        is_false = (
            is_watched & (self.changes >= FEWEST_CHANGES) & (self.largest + self.second > DOMINANCE * self.others)
        )
        self.changes[is_false] = FIRST_CHANGES
        return is_false if is_false.any() else None
