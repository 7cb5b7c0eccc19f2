"""What the safety net knows of each member's readings so far. None of it depends on the model."""

from collections.abc import Sequence

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed
from lmsnet_node.forecasting.members import FORGETTING

METER_RISES = 20  # that a sensor needs before it counts as a meter that only rises
METER_FALLS = 0.01  # for each rise, which leaves room for a meter's resets


class History(Checkpointed):
    """Keeps each member's last reading, its range, its mean, and how it rises if it is a meter.

    Every array is (lanes, members).
    """

    saved = (
        "last",
        "low",
        "high",
        "age",
        "count",
        "mean",
        "rises",
        "falls",
        "last_rise",
        "mean_rise",
    )

    def __init__(self, lanes: int, members: int) -> None:
        shape = (lanes, members)
        self.last = np.full(shape, np.nan)
        self.low = np.full(shape, np.nan)
        self.high = np.full(shape, np.nan)
        self.age = np.ones(shape)  # the steps from the last reading to the coming step
        self.count = np.zeros(shape)  # of the readings in the running mean
        self.mean = np.zeros(shape)
        self.rises = np.zeros(shape)
        self.falls = np.zeros(shape)
        self.last_rise = np.zeros(shape)  # per step
        self.mean_rise = np.zeros(shape)

    def rearrange(self, places: Sequence[int]) -> None:
        """Keep the members at these places, in this order."""
        for name in self.saved:
            setattr(self, name, getattr(self, name)[:, places])

    def forget(self, members: Array) -> None:
        """Forget all about the members that a mask marks."""
        fresh = History(*members.shape)
        for name in self.saved:
            np.copyto(getattr(self, name), getattr(fresh, name), where=members)

    def begin_with(self, readings: Array, members: Array) -> None:
        """Take these as the first readings of the members that a mask marks, which have just been forgotten."""
        for array in (self.last, self.low, self.high):
            np.copyto(array, readings, where=members)

    @property
    def is_meter(self) -> Array:
        """A mask of the members whose readings only rise."""
        return (self.rises >= METER_RISES) & (self.falls <= METER_FALLS * self.rises)

    def squared_changes(self, readings: Array) -> Array:
        """Return each member's squared change per step, as that of a random walk, or NaN if it is not known."""
        change = readings - self.last
        return change * change / self.age

    def add(self, readings: Array) -> Array:
        """Move on by one step, which has these readings. Return which members it has first shown to be meters."""
        has_read = np.isfinite(readings)
        change = (readings - self.last) / self.age
        has_risen = change > 0
        self.rises += has_risen
        self.falls += change < 0
        np.copyto(self.count, FORGETTING * self.count + 1, where=has_read)
        gain = 1 / np.maximum(self.count, 1)
        np.copyto(self.mean, self.mean + gain * (readings - self.mean), where=has_read)
        has_not_fallen = change >= 0
        np.copyto(self.last_rise, change, where=has_not_fallen)
        np.copyto(self.mean_rise, self.mean_rise + gain * (change - self.mean_rise), where=has_not_fallen)
        self.low = np.fmin(self.low, readings)
        self.high = np.fmax(self.high, readings)
        self.last = np.where(has_read, readings, self.last)
        self.age = np.where(has_read, 1.0, self.age + 1)
        return has_risen & (self.rises == METER_RISES) & (self.falls == 0)
