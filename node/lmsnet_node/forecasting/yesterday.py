"""Remembers the last days' values, since those are the best guess for a load on a timer, or for a daily counter."""

from collections.abc import Sequence

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed, StateDict, require_names

NEWEST_SHARE = 0.5  # of the last day in the mean


class Yesterday(Checkpointed):
    """Holds each shown member's value at each time of day, as a mean of the last few days."""

    def __init__(self, lanes: int, members: int, steps_a_day: int = 0) -> None:
        """Start with no values. If `steps_a_day` is 0, none are ever kept."""
        self.steps_a_day = steps_a_day
        self._values = np.full((lanes, members, max(steps_a_day, 1)), np.nan)
        self._now = 0  # the place of the present step

    def rearrange(self, places: Sequence[int]) -> None:
        """Keep the members at these places, in this order."""
        self._values = self._values[:, places]

    def forget(self, members: Array | slice = slice(None)) -> None:
        """Forget the values of the members that a mask marks, or of all."""
        self._values[members] = np.nan

    def guesses(self, ahead: Array) -> Array:
        """Return the latest values at the times of day of the steps that lie so far ahead of the present one."""
        return self._values[..., (self._now + ahead) % self._values.shape[-1]]

    def add(self, values: Array) -> None:
        """Move on by one step, which has these values."""
        if self.steps_a_day:
            earlier = self._values[..., self._now]
            earlier[:] = np.where(np.isnan(earlier), values, earlier + NEWEST_SHARE * (values - earlier))
            self._now = (self._now + 1) % self.steps_a_day

    def save(self) -> StateDict:
        """Return each lane's own values from the present step on. The neighbours' are not worth the disk."""
        return {"own": np.roll(self._values[:, 0, : self.steps_a_day], -self._now, axis=1)}

    def load(self, memory: StateDict) -> None:
        require_names(memory, ["own"], optional=(), owner=self)
        self.steps_a_day = memory["own"].shape[1]
        self._values = np.full((*self._values.shape[:2], max(self.steps_a_day, 1)), np.nan)
        self._values[:, 0, : self.steps_a_day] = memory["own"]
        self._now = 0
