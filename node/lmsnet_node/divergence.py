"""The judge of divergence: while a filter runs, and when the run is over."""

from typing import TYPE_CHECKING

import numpy as np

from lmsnet_node.arrays import Array, decibels, inner, power
from lmsnet_node.errors import Diverged

if TYPE_CHECKING:
    from lmsnet_node.settings import Plan

RUNAWAY_DB, UNSTABLE_DB = 80, 20  # of an error over the data: in one round, and in the steady state
ENDED_UNSTABLE = f"its steady error is over {UNSTABLE_DB} dB above the data"


class RunawayWatch:
    """Watches the errors of some nodes. While all together stay within `tolerated`, there is no need to ask it."""

    def __init__(self, can_run_away: bool, nodes: int) -> None:
        self.tolerated = 0.0 if can_run_away else float(np.finfo(float).max)
        self._by_node = np.full(nodes, self.tolerated)

    def judge(self, errors: Array, u: Array, d: Array) -> None:
        """Measuring the data only now keeps the usual round cheap."""
        energy, data = (
            x.reshape(len(d), len(self._by_node), -1).sum((0, 2)) for x in (power(errors), power(d) + inner(u, u))
        )
        is_high = ~(energy <= self._by_node)
        self._by_node[is_high] = np.maximum(self._by_node, 10 ** (RUNAWAY_DB / 10) * data)[is_high]
        self.tolerated = float(self._by_node.min())
        if not (energy <= self._by_node).all():
            raise Diverged(f"its error grew {RUNAWAY_DB} dB beyond the data")


def ends_unstable(plan: "Plan", steady_mse_db: float | None, target_power: float) -> bool:
    """A step just past the bound may not run away before the run ends. It is still no result."""
    data_db = decibels(target_power)
    if plan.signal is None or plan.has_distorting_faults or steady_mse_db is None or data_db is None:
        return False
    return steady_mse_db > data_db + UNSTABLE_DB
