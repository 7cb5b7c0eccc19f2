"""One sensor's recording, already laid on the common time grid."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, dot
from lmsnet_node.guard.readings import IMPOSSIBLE, SOUND
from lmsnet_node.settings import Model, Plan
from lmsnet_node.sources.samples import Coverage, Samples

CHUNK_NUMBERS = 65_536


def sample_files(folder: Path, node: int) -> list[Path]:
    """Where a run folder keeps a node's readings, the gate's verdicts on them, and their truth."""
    return [folder / f"{node}{kind}.npy" for kind in ("", ".verdicts", ".truth")]


class Recorded:
    """`columns` is (time steps, columns), the target first, with NaN for what is missing. `verdicts` are the gate's.

    Step 0 is the first that has all its lags. Each of these masks has an entry per step:

        complete   it has all its numbers; any other step is neither learnt nor scored
        possible   it is complete, and holds no impossible reading
        admitted   it is complete, and all its readings are sound; only these are learnt
        scored     it is possible, and comes after the first that is learnt, which nothing could have predicted
    """

    def __init__(
        self,
        columns: Array,
        model: Model,
        per_round: int = 1,
        verdicts: Array | None = None,
        truth: Array | None = None,
    ) -> None:
        """`truth` has a row for each step, or one for all."""
        assert model.lagged
        self.columns, self._intercept, self._per_round = columns, model.intercept, per_round
        self.truth, self._taps = truth, model.taps
        self._sources, lags = np.array(model.lagged).T
        self.lead = int(lags.max())
        self._offsets = self.lead - lags
        self.steps = max(len(columns) - self.lead, 0)
        self.complete = self.possible = self.admitted = self._steps_made_of(np.isfinite(columns))
        if verdicts is not None and verdicts.any():
            self.possible = self.complete & self._steps_made_of(verdicts != IMPOSSIBLE)
            self.admitted = self.complete & self._steps_made_of(verdicts == SOUND)
        self.scored = self.possible.copy()
        self.scored[: self.admitted.argmax() + 1 if self.admitted.any() else None] = False
        self._is_plain = self.admitted & self.scored
        self._chunk_steps = max(CHUNK_NUMBERS // (model.taps * per_round), 1) * per_round
        self._chunk = -1, *self.rows(0, 0)

    def _steps_made_of(self, readings: Array) -> Array:
        """Which steps use only the readings that this mask marks."""
        steps = readings[self.lead :, 0].copy()
        for column, offset in zip(self._sources, self._offsets, strict=True):
            steps &= readings[offset : offset + self.steps, column]
        return steps

    def coverage(self, steps: int | None = None) -> Coverage:
        """Return how many of the first `steps` rows, or of all, are left out of the error figures."""
        first = int(self.admitted.argmax()) + 1 if self.admitted.any() else 0
        has_target = np.isfinite(self.columns[self.lead :, 0])[first:steps]
        impossible_before = (self.complete & ~self.possible)[:steps][:first]
        rows = int(has_target.sum() + impossible_before.sum())
        return Coverage(rows, left_out=rows - int(self.scored[first:steps].sum()))

    def rows(self, start: int, stop: int) -> tuple[Array, Array]:
        """u and d of these steps, incomplete ones included."""
        steps = np.arange(start, min(stop, self.steps))
        u = self.columns[steps[:, None] + self._offsets, self._sources]
        if self._intercept:
            u = np.column_stack([np.ones(len(steps)), u])
        return u, self.columns[steps + self.lead, 0]

    def chunks(self, chosen: Array) -> Iterator[tuple[Array, Array]]:
        """u and d of the steps that this mask marks, in pieces of bounded size."""
        for start in range(0, len(chosen), self._chunk_steps):
            kept = chosen[start : start + self._chunk_steps]
            u, d = self.rows(start, start + len(kept))
            yield u[kept], d[kept]

    def correlation(self, chosen: Array, offsets: Any = 0.0, spreads: Any = 1.0) -> Array:
        """The sum of conj(u) u^T over the steps that this mask marks, with u scaled."""
        scaled = ((u - offsets) / spreads for u, _ in self.chunks(chosen))
        return sum((u.conj().T @ u for u in scaled), start=np.zeros((self._taps, self._taps)))

    def take(self, round_: int) -> Samples:
        samples = self._readings(round_)
        if self.truth is not None:
            steps = np.arange(round_ * self._per_round, (round_ + 1) * self._per_round)
            truths = self.truth.take(steps, axis=0, mode="clip")
            complete = self.complete[steps[0] : steps[-1] + 1]
            samples.truth, samples.noise = truths[-1], samples.d - dot(samples.u, truths[: len(complete)][complete])
        return samples

    def _readings(self, round_: int) -> Samples:
        start = round_ * self._per_round
        index, offset = divmod(start, self._chunk_steps)
        if index != self._chunk[0]:
            self._chunk = index, *self.rows(start - offset, start - offset + self._chunk_steps)
        u, d = (part[offset : offset + self._per_round] for part in self._chunk[1:])
        steps = slice(start, start + self._per_round)
        if np.count_nonzero(self._is_plain[steps]) == self._per_round:
            return Samples(u, d)
        complete = self.complete[steps]
        refused, gaps = ~self.admitted[steps][complete], self._per_round - int(self.admitted[steps].sum())
        return Samples(
            u[complete],
            d[complete],
            refused=refused if refused.any() else None,
            scored=self.scored[steps][complete],
            gaps=gaps or None,
        )

    @classmethod
    def read(cls, folder: Path, node: int, plan: Plan) -> "Recorded":
        readings, verdicts, truth = sample_files(folder, node)
        columns = np.asarray(np.load(readings, mmap_mode="r", allow_pickle=False))
        judged = np.load(verdicts, allow_pickle=False) if plan.method.guard else None
        known = np.load(truth, allow_pickle=False) if plan.model.has_truth else None
        return cls(columns, plan.model, plan.run.samples_per_round, judged, truth=known)
