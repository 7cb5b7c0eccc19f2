"""How alike sensors' changes are, by which their neighbours are chosen where they have no positions."""

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.forecasting.angles import nearest_turn

CHOSEN_NEIGHBOURS = 8
FIRST_CHOICE = 25  # steps, after which neighbours are first chosen by correlation
SETTLED_CHOICE = 100
FEWEST_COMMON_CHANGES = 10
ROUNDING = 1e-12  # the share of a sum of squares below which a variance is only rounding


def distances_by_changes(readings: Array, period: float | None) -> Array:
    """Return minus the correlation of each two sensors' changes, or 1 where that is not known.

    `readings` is (steps, sensors), with NaN where there is none. Each pair is judged on the steps that both have.
    """
    with np.errstate(all="ignore"):
        changes = np.diff(readings, axis=0)
        if period:
            changes = nearest_turn(changes, 0, period)
        is_known = np.isfinite(changes)
        known = is_known.astype(float)
        changes = np.where(is_known, changes, 0.0)

        # Entry (a, b) of each is over sensor a's changes, in the steps that it has in common with b.
        counts = known.T @ known
        sums = changes.T @ known
        squares = (changes**2).T @ known
        variances = squares - sums**2 / counts
        variances[variances <= ROUNDING * squares] = np.nan
        covariances = changes.T @ changes - sums * sums.T / counts
        correlations = covariances / np.sqrt(variances * variances.T)
    return np.where(np.isfinite(correlations) & (counts >= FEWEST_COMMON_CHANGES), -correlations, 1.0)
