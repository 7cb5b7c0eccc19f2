"""Totals of a node's rounds, in constant memory however long it runs."""

from typing import TypedDict

import numpy as np

from lmsnet_node.arrays import Array, decibels
from lmsnet_node.metrics import trend_of
from lmsnet_node.runtime.files import COLUMNS
from lmsnet_node.settings import Plan

# The places of the columns in a row of rounds.csv, once it has been read.
ROUND, TIME, WAIT, MISSED, MESSAGES, BYTES, BITS, SAMPLES, MSE, EMSE, MSD = range(len(COLUMNS))
NO_ROWS = np.empty((0, len(COLUMNS)))
MOST_BINS = 250

# A bin holds the first round and time of its rows, their longest wait, and the sums of their other columns. After
# those come the sums of the three errors' weights, and the number of rows.
_WEIGHTS = slice(len(COLUMNS), len(COLUMNS) + 3)
_LENGTH = -1


class ErrorLevels(TypedDict):
    """A node's errors in dB, under the keys of a summary."""

    mse_db: float | None
    steady_mse_db: float | None
    steady_emse_db: float | None
    steady_msd_db: float | None


class BinnedSums:
    """Rows of rounds.csv, added up in about `most` bins at most, which double in length as needed.

    No bin spans the start of the steady state or of recall. An endless node's steady state is its later half.
    """

    def __init__(self, plan: Plan | None, most: int = MOST_BINS) -> None:
        self._most = most
        self._steady_from = plan.steady_from if plan else None
        self._recall_from = plan.run.recall_from if plan and plan.run.recall_from else np.inf
        self._bins = np.empty((0, len(COLUMNS) + 4))

    def add(self, rows: Array) -> None:
        error_sums, error_weights = weighted_errors(rows)
        single_rounds = np.column_stack([rows[:, :MSE], error_sums, error_weights, np.ones(len(rows))])
        self._bins = self._coarsened(np.concatenate([self._bins, single_rounds]))

    def _coarsened(self, bins: Array) -> Array:
        """Join neighbouring bins, to the least length that is a power of two and leaves few enough of them."""
        rounds_until_end = bins[:, _LENGTH].cumsum()
        length = 2 ** int(rounds_until_end[-1] / self._most).bit_length()
        places = (rounds_until_end - bins[:, _LENGTH]) // length
        phases = np.searchsorted([self._steady_from or 0, self._recall_from], bins[:, ROUND], "right")
        starts = np.flatnonzero(np.diff(places + phases, prepend=-1))
        joined = np.add.reduceat(bins, starts)
        joined[:, :WAIT] = bins[starts, :WAIT]
        joined[:, WAIT] = np.maximum.reduceat(bins[:, WAIT], starts)
        return joined

    def as_means(self) -> Array:
        """Return a row of rounds.csv that stands for each bin, and in a further column its number of rounds."""
        rows = self._bins[:, : len(COLUMNS)].copy()
        lengths = self._bins[:, _LENGTH:]
        rows[:, MISSED:MSE] /= lengths
        rows[:, MSE:] = weighted_means(rows[:, MSE:], self._bins[:, _WEIGHTS])
        return np.column_stack([rows, lengths])

    @property
    def rounds(self) -> int:
        return int(self._bins[:, _LENGTH].sum())

    @property
    def missed(self) -> int:
        return int(self._bins[:, MISSED].sum())

    @property
    def longest_stall_s(self) -> float:
        return float(self._bins[:, WAIT].max(initial=0))

    def _steady_bins(self) -> Array:
        first_rounds = self._bins[:, ROUND]
        if self._steady_from is None:
            is_late = self._bins[:, _LENGTH].cumsum() > self.rounds / 2
        else:
            is_late = first_rounds >= self._steady_from
        return self._bins[is_late & (first_rounds < self._recall_from)]

    def steady_levels(self) -> list[float | None]:
        """Return the MSE, EMSE and MSD of the steady rounds in dB, whether or not they have settled."""
        return levels(_error_totals(self._steady_bins()).sum(axis=0))

    def trend(self) -> str | None:
        """Return how the error still moves in the steady rounds, or None if it has settled."""
        return trend_of(_error_totals(self._steady_bins()), trials=1)

    def figures(self) -> ErrorLevels:
        """Return the errors for a summary. The steady ones are None unless the curve has settled."""
        mse, emse, msd = [None] * 3 if self.trend() else self.steady_levels()
        whole_mse = levels(_error_totals(self._bins).sum(axis=0))[0]
        return {"mse_db": whole_mse, "steady_mse_db": mse, "steady_emse_db": emse, "steady_msd_db": msd}


def _error_totals(bins: Array) -> Array:
    """Return the totals of each bin in the form that `sums` gives, as (bins, 2, 3)."""
    return bins[:, MSE:_LENGTH].reshape(-1, 2, 3)


def weights(rows: Array) -> Array:
    """Return what each row counts for in the means of MSE, EMSE and MSD.

    The first two are means over a round's samples, so they count once for each. An error that is NaN counts for 0.
    """
    counted = np.isfinite(rows[..., MSE:]).astype(float)
    counted[..., : MSD - MSE] *= rows[..., SAMPLES, None]
    return counted


def weighted_errors(rows: Array) -> tuple[Array, Array]:
    """Return each row's three errors times their weights, and those weights."""
    counted = weights(rows)
    return np.where(counted > 0, rows[..., MSE:], 0) * counted, counted


def weighted_means(weighted_sums: Array, total_weights: Array) -> Array:
    """Return the sums divided by their weights, with NaN where nothing was added."""
    return weighted_sums / np.where(total_weights > 0, total_weights, np.nan)


def sums(rows: Array) -> Array:
    """Return the weighted sums of MSE, EMSE and MSD, and the sums of their weights, as (2, 3)."""
    counted = weights(rows)
    return np.array([np.nansum(rows[:, MSE:] * counted, axis=0), counted.sum(axis=0)])


def levels(totals: Array) -> list[float | None]:
    """Return the MSE, EMSE and MSD in dB, from totals in the form that `sums` gives."""
    return [decibels(total / weight) if weight else None for total, weight in totals.T]
