"""Scores a node's errors against their usual size, and flags those that are anomalies."""

from math import inf, nan

import numpy as np

from lmsnet_node.checkpoint import Checkpointed

ERRORS_TO_JUDGE = 20  # that are needed before any is given a score
ERRORS_REMEMBERED = 200
LARGEST_COUNTED = 4.0  # usual sizes, so that an anomaly hardly raises the bar for the next


class ErrorScale(Checkpointed):
    """Learns the usual size of a node's errors, and scores each new error against that.

    The usual size is the root of a running mean square. For a coarse sensor it is at least half of its finest change.
    """

    saved = ("count", "power", "finest")

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self.forget()

    def forget(self) -> None:
        """Start to learn the usual size anew."""
        self.count = 0  # of the errors that it has learnt from
        self.power = np.float64(0)  # their running mean square
        self.finest = np.float64(0)  # the smallest change of the target, or 0 until it has changed
        self._last_target: float | complex = nan

    def judge(
        self, target: float | complex, error: float | complex, is_sound: bool
    ) -> tuple[float | None, bool | None]:
        """Return an error's score and whether that is over the limit, or None for both while it is too early.

        If the reading `is_sound`, its error also goes into the usual size.
        """
        change = abs(target - self._last_target)
        self._last_target = target
        size = float(abs(error))
        usual = max(float(self.power) ** 0.5, float(self.finest) / 2, 1e-9 * abs(target))
        score = size / usual if self.count >= ERRORS_TO_JUDGE and usual else None
        if is_sound:
            if 0 < change < (self.finest or inf):
                self.finest = np.float64(change)
            self.count += 1
            counted = size if score is None else min(size, LARGEST_COUNTED * usual)
            # The first errors are those of a filter that knows nothing yet, so they fade fast.
            gain = max(3 / (self.count + 2), 1 / ERRORS_REMEMBERED)
            self.power = self.power + gain * (counted**2 - self.power)
        if score is None:
            return None, None
        return score, score > self._limit
