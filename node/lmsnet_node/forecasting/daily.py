"""The terms that let a model learn a daily cycle: a constant, and the sine and cosine of the day and the half day."""

from math import cos, sin, tau
from typing import NamedTuple

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.parsing.steps import DAY, HOUR, MINUTE

TERMS = 5
# With shorter steps the model's memory holds too little of a day, and with longer ones a day has too few steps.
SHORTEST_STEP_S = 4 * MINUTE
LONGEST_STEP_S = 4 * HOUR


class TimeOfDay(NamedTuple):
    """The time of a step, and the length of a step. The default stands for times that are not dates."""

    seconds: float = 0.0  # since any midnight
    step_s: float = 0.0

    @property
    def steps_a_day(self) -> int:
        """The number of steps in a day, to the nearest, or 0 if no daily cycle can be learnt."""
        return round(DAY / self.step_s) if SHORTEST_STEP_S <= self.step_s <= LONGEST_STEP_S else 0

    def terms(self, steps_later: int = 0) -> Array:
        """Return the terms of this step, or of a later one. All but the constant are 0 if no cycle can be learnt."""
        if not self.steps_a_day:
            return np.array([1.0, 0.0, 0.0, 0.0, 0.0])
        angle = tau * ((self.seconds + steps_later * self.step_s) / DAY % 1)
        return np.array([1.0, sin(angle), cos(angle), sin(2 * angle), cos(2 * angle)])

    def rotation(self) -> Array:
        """Return the matrix that turns one step's terms into those of the next."""
        matrix = np.eye(TERMS)
        for first, cycles_a_day in ((1, 1), (3, 2)):
            angle = tau * cycles_a_day * self.step_s / DAY
            matrix[first : first + 2, first : first + 2] = [[cos(angle), sin(angle)], [-sin(angle), cos(angle)]]
        return matrix
