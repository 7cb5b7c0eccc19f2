"""One sensor's recording, already laid on the common time grid."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.settings import Model
from lmsnet_node.sources.samples import Samples

CHUNK_NUMBERS = 65_536


class Recorded:
    """`columns` is (time steps, columns), the target first, with NaN for what is missing.

    Step 0 is the first that has all its lags. A step that lacks any number is neither learnt nor scored.
    """

    def __init__(self, columns: Array, model: Model, per_round: int = 1) -> None:
        assert model.lagged
        self.columns, self._intercept, self._per_round = columns, model.intercept, per_round
        self._sources, lags = np.array(model.lagged).T
        self.lead = int(lags.max())
        self._offsets = self.lead - lags
        self.steps = max(len(columns) - self.lead, 0)
        present = np.isfinite(columns)
        self.complete = present[self.lead :, 0].copy()
        for column, offset in zip(self._sources, self._offsets, strict=True):
            self.complete &= present[offset : offset + self.steps, column]
        self.first = int(self.complete.argmax()) if self.complete.any() else -1
        self._chunk_steps = max(CHUNK_NUMBERS // (model.taps * per_round), 1) * per_round
        self._chunk = -1, *self.rows(0, 0)

    def rows(self, start: int, stop: int) -> tuple[Array, Array]:
        """u and d of these steps, incomplete ones included."""
        steps = np.arange(start, min(stop, self.steps))
        u = self.columns[steps[:, None] + self._offsets, self._sources]
        if self._intercept:
            u = np.column_stack([np.ones(len(steps)), u])
        return u, self.columns[steps + self.lead, 0]

    def chunks(self, stop: int) -> Iterator[tuple[Array, Array, Array]]:
        """The steps, u and d of all complete rows before `stop`, in pieces of bounded size."""
        for start in range(0, min(stop, self.steps), self._chunk_steps):
            u, d = self.rows(start, min(start + self._chunk_steps, stop))
            kept = np.flatnonzero(self.complete[start : start + len(d)])
            yield start + kept, u[kept], d[kept]

    def take(self, round_: int) -> Samples:
        start, stop = round_ * self._per_round, (round_ + 1) * self._per_round
        index, offset = divmod(start, self._chunk_steps)
        if index != self._chunk[0]:
            self._chunk = index, *self.rows(start - offset, start - offset + self._chunk_steps)
        u, d = (part[offset : offset + self._per_round] for part in self._chunk[1:])
        complete = self.complete[start:stop]
        count = int(np.count_nonzero(complete))
        if count < len(d):
            u, d = u[complete], d[complete]
        # Nothing could have predicted a sensor's first row, so it is not held against any method.
        return Samples(u, d, gaps=self._per_round - count, unscored=int(start <= self.first < stop))

    @classmethod
    def read(cls, path: Path, model: Model, per_round: int) -> "Recorded":
        return cls(np.asarray(np.load(path, mmap_mode="r", allow_pickle=False)), model, per_round)
