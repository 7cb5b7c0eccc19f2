"""Sums of squared errors, by node and round. Everything is averaged in linear units."""

from dataclasses import dataclass, fields

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime import tally
from lmsnet_node.settings import Plan

METRICS = ("mse", "emse", "msd")
WINDOWS = WHOLE, STEADY, RECALL = range(3)
SUMS, WEIGHTS = range(2)
MOST_CELLS = 2_000_000  # beyond this many node-rounds, neighbouring rounds share a point of the curve
PLOTTED_POINTS = 250


@dataclass
class ErrorSums:
    """The last row of each array is the coordinator's, so that its id of -1 indexes it."""

    bounds: Array  # rounds per point, and the rounds at which steady state and recall begin
    curves: Array  # (SUMS and WEIGHTS, members, points, metrics)
    windows: Array  # (members, windows, SUMS and WEIGHTS, metrics)
    counts: Array  # (members, 4): rounds, missed, messages, bytes
    stalls: Array  # (members,)

    @classmethod
    def of(cls, plan: Plan, reached: int | None = None) -> "ErrorSums":
        """If the run ended early, the default start of the steady state is half-way to the round it `reached`."""
        steady_from = plan.steady_from or 0
        if reached and plan.run.steady_from is None:
            steady_from = min(steady_from, reached // 2)
        rounds, members = plan.run.rounds or 1, len(plan.layout.nodes) + 1
        width = _sums_width(plan)
        return cls(
            np.array([width, steady_from, plan.run.training_rounds]),
            np.zeros((2, members, -(-rounds // width), len(METRICS))),
            np.zeros((members, len(WINDOWS), 2, len(METRICS))),
            np.zeros((members, 4)),
            np.zeros(members),
        )

    @property
    def width(self) -> int:
        return int(self.bounds[0])

    @property
    def steady_from(self) -> int:
        return int(self.bounds[1])

    def add(self, members: NodeId | list[NodeId], rows: Array) -> None:
        """`rows` are as in rounds.csv. Those of several members are stacked, and cover the same rounds."""
        ids, rows = np.atleast_1d(members), rows if rows.ndim == 3 else rows[None]
        if not rows.size:
            return
        if (np.diff(rows[0, :, tally.ROUND]) < 0).any():
            rows = rows[:, rows[0, :, tally.ROUND].argsort()]
        width, steady_from, recall_from = self.bounds
        rounds, weights = rows[0, :, tally.ROUND].astype(np.int64), tally.weights(rows)
        totals = np.array([np.where(weights > 0, rows[..., tally.MSE :], 0) * weights, weights])
        starts = np.flatnonzero(np.diff(rounds // width, prepend=-1))
        by_point = totals if len(starts) == len(rounds) else np.add.reduceat(totals, starts, axis=2)
        self.curves[:, ids[:, None], rounds[starts] // width] += by_point
        steady, recall = rounds.searchsorted([steady_from, recall_from])
        for window, chosen in zip(WINDOWS, (slice(None), slice(steady, recall), slice(recall, None)), strict=True):
            self.windows[ids, window] += totals[:, :, chosen].sum(axis=2).swapaxes(0, 1)
        self.counts[ids, 0] += len(rounds)
        self.counts[ids, 1:] += rows[..., tally.MISSED : tally.SAMPLES].sum(axis=1)
        self.stalls[ids] = np.maximum(self.stalls[ids], rows[..., tally.WAIT].max(axis=1))

    def merge(self, other: "ErrorSums", share: float) -> None:
        """Average with another batch, which makes up `share` of all trials so far."""
        for name in ("curves", "windows", "counts"):
            ours, theirs = getattr(self, name), getattr(other, name)
            ours *= 1 - share
            for row, more in zip(ours, theirs, strict=True):  # a piece at a time, to save memory
                row += share * more
        self.stalls = np.maximum(self.stalls, other.stalls)

    def levels(self, nodes: list[NodeId], window: int) -> list[float | None]:
        """MSE, EMSE and MSD in dB, pooled over these nodes."""
        return tally.levels(self.windows[nodes, window].sum(axis=0))

    def curve(self, metric: str, nodes: list[NodeId], rounds_per_point: int = 1) -> tuple[Array, Array]:
        """Rounds and mean values; NaN where no node has one. Each point is placed at its middle."""
        width = self.width
        totals = self.curves[..., METRICS.index(metric)][:, nodes].sum(axis=1)
        starts = np.arange(0, totals.shape[1], max(rounds_per_point // width, 1))
        sums, weights = np.add.reduceat(totals, starts, axis=1)
        stops = np.append(starts[1:], totals.shape[1])
        return ((starts + stops) * width - 1) / 2, sums / np.where(weights > 0, weights, np.nan)

    def steady_totals(self, nodes: list[NodeId]) -> Array:
        """(points, SUMS and WEIGHTS, metrics) of these nodes together, over the steady rounds."""
        width, steady_from, recall_from = self.bounds
        return self.curves[:, nodes, steady_from // width : recall_from // width].sum(axis=1).swapaxes(0, 1)

    def arrays(self) -> dict[str, Array]:
        return {key.name: getattr(self, key.name) for key in fields(self)}


def _sums_width(plan: Plan) -> int:
    """Rounds per point of the stored curves."""
    return -(-(plan.run.rounds or 1) * (len(plan.layout.nodes) + 1) // MOST_CELLS)


def plotted_width(plan: Plan) -> int:
    """Rounds per point of a figure: a multiple of the stored curves' own."""
    rounds = plan.run.rounds or 1
    width = _sums_width(plan)
    return width * -(-rounds // (PLOTTED_POINTS * width))


class Spread:
    """Each trial's network-wide curve, at the resolution of a figure."""

    def __init__(self, plan: Plan, trials: int) -> None:
        self._width = plotted_width(plan)
        points = -(-(plan.run.rounds or 1) // self._width)
        self._sums, self._counts = np.zeros((points, len(METRICS), trials)), np.zeros(points)

    def add(self, rounds: Array, errors: Array) -> None:
        """`errors` is (rounds, metrics, nodes, trials)."""
        for point, row in zip((rounds.astype(int) // self._width).tolist(), errors.sum(axis=2), strict=True):
            self._sums[point] += row
            self._counts[point] += errors.shape[2]

    def moments(self) -> Array:
        """(2, points, metrics): the mean over trials of the curve and of its square."""
        curves = self._sums / np.where(self._counts > 0, self._counts, np.nan)[:, None, None]
        return np.array([curves.mean(axis=2), (curves**2).mean(axis=2)])
