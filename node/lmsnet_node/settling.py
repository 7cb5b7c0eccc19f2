"""Whether a learning curve has reached its steady state."""

from math import inf

import numpy as np

from lmsnet_node.arrays import Array

PARTS = 12
OVERSTATED = 1.4  # 1.5 dB: the mean of the curve over the level that it is heading for
SCATTER = 2.0  # how much more that may be by chance, in one trial
RISE = 10.0  # of the last third over the first
FALLING, RISING = "still converging", "running away"


def trend_of(totals: Array, trials: float = inf) -> str | None:
    """FALLING, RISING or None. `totals` is (points, 2, 3): the steady rounds' sums and weights of MSE, EMSE and MSD.

    The MSD decides where it is known. One trial scatters, so there it takes a steep fall, or a slow one
    that never once turns back.
    """
    sums, weights = totals[..., -1 if totals[:, 1, -1].any() else 0].T
    curve = sums[weights > 0] / weights[weights > 0]
    if len(curve) < PARTS:
        return None
    parts = np.array([part.mean() for part in np.array_split(curve, PARTS)])
    first, second, third = parts.reshape(3, -1).mean(axis=1)
    if (np.diff(parts) < 0).all():
        # Where the fall slows, the rest of it is taken as a geometric series (Aitken).
        slowing = (first - second) - (second - third)
        limit = min(third - (second - third) ** 2 / slowing, parts[-1]) if slowing > 0 else 0
        return FALLING if trials == 1 or curve.mean() > OVERSTATED * limit else None
    has_truth = totals[:, 1, -1].any()  # the error on real data also falls when the weather calms
    if has_truth and third > RISE * first and (np.diff(parts) > 0).sum() >= PARTS - 3:
        return RISING
    is_steep = curve.mean() > (OVERSTATED + SCATTER / trials**0.5) * third
    return FALLING if has_truth and is_steep and first > second and parts.argmax() == 0 else None
