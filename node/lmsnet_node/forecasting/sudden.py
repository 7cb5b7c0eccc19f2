"""Decides whether forecasts should start from a reading that the guard finds wild.

Such a reading is never learnt. But it may be the start of a real event, such as a fire, and a forecast that ignores
that is far more wrong than one that follows a small glitch for one step.
"""

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed
from lmsnet_node.forecasting.history import History
from lmsnet_node.guard.levels import ALIKE_FACTOR

FURTHEST_FIRST = 4.0  # times the span of the readings so far, by which an event's first reading may lie outside them


class SuddenReadings(Checkpointed):
    """Follows a wild reading if the one before it was alike, or if it is near and the sensor is not known to glitch.

    All arrays have one number for each lane, which is about its own sensor.
    """

    saved = ("height", "glitches")

    def __init__(self, lanes: int) -> None:
        self.height = np.full(lanes, np.nan)  # of the last reading above the last sound one, if it was wild
        self.glitches = np.zeros(lanes, bool)  # the last wild reading has stood alone

    def followed(self, wild: Array, history: History, values: Array, half_widths: Array) -> tuple[Array, Array]:
        """Return a step's outputs and their half widths, with each wild reading that is believed as its own forecast.

        From an event's second reading on, it is also the value to fill in.
        """
        low = history.low[:, 0]
        high = history.high[:, 0]
        height = wild - history.last[:, 0]
        is_near = np.maximum(low - wild, wild - high) <= FURTHEST_FIRST * (high - low)
        goes_on = self._is_alike(height)
        is_followed = np.zeros(values.shape, bool)
        is_followed[:, 0, 0] = goes_on
        is_followed[:, 0, 1:] = (goes_on | (is_near & ~self.glitches))[:, None]
        jump = abs(np.where(goes_on, height - self.height, height))[:, None, None]
        return np.where(is_followed, wild[:, None, None], values), np.where(
            is_followed, half_widths + jump, half_widths
        )

    def learn(self, wild: Array, sound: Array, history: History) -> None:
        """Note a step's reading, which is either wild or sound, before `history` holds it."""
        has_wild = np.isfinite(wild)
        was_wild = np.isfinite(self.height)
        if not (has_wild.any() or was_wild.any()):
            return
        height = np.where(has_wild, wild, sound) - history.last[:, 0]
        self.glitches = np.where(was_wild & np.isfinite(height), ~self._is_alike(height), self.glitches)
        self.height = np.where(has_wild, height, np.nan)

    def _is_alike(self, height: Array) -> Array:
        ratio = height / self.height
        return (ratio >= 1 / ALIKE_FACTOR) & (ratio <= ALIKE_FACTOR)
