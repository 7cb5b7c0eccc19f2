"""Running totals of a node's rounds, in constant memory however long it runs."""

import numpy as np

from lmsnet_node.arrays import Array, decibels
from lmsnet_node.runtime.files import COLUMNS

ROUND, TIME, WAIT, MISSED, MESSAGES, BYTES, SAMPLES, MSE, EMSE, MSD = range(len(COLUMNS))


class Tally:
    """Without `steady_from`, steady figures cover at least the later half of the rounds so far."""

    def __init__(self, steady_from: int | None) -> None:
        self._steady_from = steady_from
        self.rounds = self.missed = 0
        self.longest_stall_s = 0.0
        self._whole, self._earlier, self._later = np.zeros((3, 2, 3))

    def add(self, rows: Array) -> None:
        before, self.rounds = self.rounds, self.rounds + len(rows)
        self.missed += int(rows[:, MISSED].sum())
        self.longest_stall_s = max(self.longest_stall_s, rows[:, WAIT].max())
        self._whole = self._whole + sums(rows)
        if self._steady_from is None and self.rounds.bit_length() > before.bit_length():
            self._earlier, self._later = self._later, np.zeros((2, 3))
        self._later = self._later + sums(rows[rows[:, ROUND] >= (self._steady_from or 0)])

    def figures(self) -> dict[str, float | None]:
        steady = levels(self._earlier + self._later)
        names = ("steady_mse_db", "steady_emse_db", "steady_msd_db")
        return {"mse_db": levels(self._whole)[0], **dict(zip(names, steady, strict=True))}


def weights(rows: Array) -> Array:
    """What each row counts for in the means of MSE, EMSE and MSD."""
    return np.isfinite(rows[:, MSE:]) * np.column_stack([rows[:, SAMPLES], rows[:, SAMPLES], np.ones(len(rows))])


def sums(rows: Array) -> Array:
    """(2, 3): the weighted sums of MSE, EMSE and MSD, and the sums of their weights."""
    counted = weights(rows)
    return np.array([np.nansum(rows[:, MSE:] * counted, axis=0), counted.sum(axis=0)])


def levels(totals: Array) -> list[float | None]:
    return [decibels(total / weight) if weight else None for total, weight in totals.T]
