"""Totals of a node's rounds, in constant memory however long it runs."""

import numpy as np

from lmsnet_node.arrays import Array, decibels
from lmsnet_node.metrics import trend_of
from lmsnet_node.runtime.files import COLUMNS
from lmsnet_node.settings import Plan

ROUND, TIME, WAIT, MISSED, MESSAGES, BYTES, BITS, SAMPLES, MSE, EMSE, MSD = range(len(COLUMNS))
STEADY_KEYS = ("steady_mse_db", "steady_emse_db", "steady_msd_db")
STRETCHES = 250
NO_ROWS = np.empty((0, len(COLUMNS)))
# A stretch holds the sums of its rows' columns (but the first round and time, and the longest wait), then:
_WEIGHTS, _LENGTH = slice(len(COLUMNS), len(COLUMNS) + 3), -1


class BinnedSums:
    """Rows of rounds.csv, added up in at most some `most` stretches, which double in length as needed.

    No stretch spans the start of the steady state or of recall. An endless node's steady state is its later half.
    """

    def __init__(self, plan: Plan | None, most: int = STRETCHES) -> None:
        self._steady_from, self._most = plan.steady_from if plan else None, most
        self._recall_from = (plan and plan.run.recall_from) or np.inf
        self._stretches = np.empty((0, len(COLUMNS) + 4))

    def add(self, rows: Array) -> None:
        counted = weights(rows)
        errors = np.where(counted > 0, rows[:, MSE:], 0) * counted
        parts = np.concatenate([self._stretches, np.column_stack([rows[:, :MSE], errors, counted, np.ones(len(rows))])])
        ends = parts[:, _LENGTH].cumsum()
        places = (ends - parts[:, _LENGTH]) // 2 ** int(ends[-1] / self._most).bit_length()
        phases = np.searchsorted([self._steady_from or 0, self._recall_from], parts[:, ROUND], "right")
        starts = np.flatnonzero(np.diff(places + phases, prepend=-1))
        self._stretches = np.add.reduceat(parts, starts)
        self._stretches[:, :WAIT] = parts[starts, :WAIT]
        self._stretches[:, WAIT] = np.maximum.reduceat(parts[:, WAIT], starts)

    def as_means(self) -> Array:
        """A row of rounds.csv that stands for each stretch, and in a further column its number of rounds."""
        rows, lengths = self._stretches[:, : len(COLUMNS)].copy(), self._stretches[:, _LENGTH:]
        rows[:, MISSED:MSE] /= lengths
        rows[:, MSE:] /= np.where(self._stretches[:, _WEIGHTS] > 0, self._stretches[:, _WEIGHTS], np.nan)
        return np.column_stack([rows, lengths])

    @property
    def rounds(self) -> int:
        return int(self._stretches[:, _LENGTH].sum())

    @property
    def missed(self) -> int:
        return int(self._stretches[:, MISSED].sum())

    @property
    def longest_stall_s(self) -> float:
        return float(self._stretches[:, WAIT].max(initial=0))

    def _totals(self, is_steady: bool) -> Array:
        """(stretches, 2, 3), each as `sums` gives it."""
        stretches, rounds = self._stretches, self._stretches[:, ROUND]
        if is_steady:
            is_late = stretches[:, _LENGTH].cumsum() > self.rounds / 2
            is_late = is_late if self._steady_from is None else rounds >= self._steady_from
            stretches = stretches[is_late & (rounds < self._recall_from)]
        return stretches[:, MSE:_LENGTH].reshape(-1, 2, 3)

    def steady_levels(self) -> list[float | None]:
        return levels(self._totals(is_steady=True).sum(axis=0))

    def trend(self) -> str | None:
        return trend_of(self._totals(is_steady=True), trials=1)

    def figures(self) -> dict[str, float | None]:
        steady = [None] * 3 if self.trend() else self.steady_levels()
        whole = levels(self._totals(is_steady=False).sum(axis=0))[0]
        return {"mse_db": whole, **dict(zip(STEADY_KEYS, steady, strict=True))}


def weights(rows: Array) -> Array:
    """What each row counts for in the means of MSE, EMSE and MSD."""
    counted = np.isfinite(rows[..., MSE:]).astype(float)
    counted[..., : MSD - MSE] *= rows[..., SAMPLES, None]
    return counted


def sums(rows: Array) -> Array:
    """(2, 3): the weighted sums of MSE, EMSE and MSD, and the sums of their weights."""
    counted = weights(rows)
    return np.array([np.nansum(rows[:, MSE:] * counted, axis=0), counted.sum(axis=0)])


def levels(totals: Array) -> list[float | None]:
    return [decibels(total / weight) if weight else None for total, weight in totals.T]
