"""Whether a model is fit to take the place of the one that was saved before."""

from collections import deque

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.guard.record import ALARM
from lmsnet_node.sources.samples import Samples

ROWS = 32
REMEMBERED_CHANGES = 100_000
PATIENCE = 60  # saves without a new row, after which the old rows no longer count against what the neighbours learn


class Vetting:
    """A model is *spoilt* if, on the latest rows, it errs three times as much as the best saved one, or as zeros.

    A real sensor may rest, as solar power does at night, and then the smallest error looks large. So its model is not
    spoilt while it errs less than the sensor usually changes from one row to the next.
    """

    def __init__(self, samples_per_round: int, is_real_sensor: bool) -> None:
        self._latest: deque[Samples] = deque(maxlen=-(-ROWS // samples_per_round))
        self.best: Array | None = None
        self._idle_saves = 0
        self._is_real_sensor = is_real_sensor
        self._last_target: complex | None = None
        # How many have been seen, and their mean square.
        self._changes = 0
        self._change_power = 0.0

    def add(self, samples: Samples) -> None:
        if len(samples.d) and (samples.refused is None or not samples.refused.all()):
            self._latest.append(samples)
            self._idle_saves = 0
            if self._is_real_sensor:
                self._note_changes(samples.admitted().d.tolist())

    def _note_changes(self, targets: list[complex]) -> None:
        for target in targets:
            if self._last_target is not None:
                self._changes += 1
                change = abs(target - self._last_target)
                self._change_power += (change * change - self._change_power) / min(self._changes, REMEMBERED_CHANGES)
            self._last_target = target

    def is_spoilt(self, weights: Array | None) -> bool:
        """If not, these weights count as saved."""
        if weights is None or not self._latest or self._idle_saves > PATIENCE:
            self.best = weights
            return False
        admitted = [samples.admitted() for samples in self._latest]
        u, d = np.concatenate([each.u for each in admitted]), np.concatenate([each.d for each in admitted])
        miss, size = abs(d - u @ weights).mean(), abs(d).mean()
        best_miss = size if self.best is None else abs(d - u @ self.best).mean()
        if not miss <= max(ALARM * best_miss + 1e-9 * size, self._change_power**0.5):
            return True
        if self.best is None or miss <= best_miss:  # or else it could grow worse in small steps
            self.best = weights
        self._idle_saves += 1
        return False
