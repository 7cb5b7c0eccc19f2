"""Readings that are angles: how to compare them, and how to notice them so that the user can declare them."""

from math import isnan, nan

import numpy as np

from lmsnet_node.arrays import Array

FULL_TURN = 360.0
NEAR_NORTH = 30.0
WRAPS_TO_TELL = 3
READINGS_BETWEEN = 3  # that an angle has well away from north, and a load that switches has not
ADVICE = "wraps round between 360 and 0, as an angle does; if it is one, add --set period=360"


def nearest_turn(angles: Array, near: Array | float, period: float) -> Array:
    """Return each angle plus the whole turns that bring it nearest to `near`. So 1 follows 359 as 361."""
    return angles - period * np.floor((angles - near) / period + 0.5)


class AngleWatch:
    """Counts the jumps between about 360 and about 0, for as long as every reading lies in that range."""

    def __init__(self) -> None:
        self._last = nan
        self._wraps = 0
        self._readings_between = 0
        self._has_decided = False

    def add(self, reading: float) -> bool:
        """Take in a reading, and return True the first time that the readings look like an angle's."""
        if self._has_decided or isnan(reading):
            return False
        if not 0 <= reading <= FULL_TURN:
            self._has_decided = True
            return False
        self._wraps += abs(reading - self._last) > FULL_TURN - NEAR_NORTH
        self._readings_between += NEAR_NORTH < reading < FULL_TURN - NEAR_NORTH
        self._last = reading
        self._has_decided = self._wraps >= WRAPS_TO_TELL and self._readings_between >= READINGS_BETWEEN
        return self._has_decided
