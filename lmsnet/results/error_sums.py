"""Sums of squared errors, by node and round. Everything is averaged in linear units."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime import binned_sums
from lmsnet_node.settings import Plan

METRICS = ("mse", "emse", "msd")
WINDOWS = WHOLE, STEADY, RECALL = range(3)
SUMS, WEIGHTS = range(2)
MOST_CELLS = 2_000_000  # beyond this many node-rounds, neighbouring rounds share a point of the curve
FINEST_POINTS, PLOTTED_POINTS = 1_000_000, 250


@dataclass
class ErrorSums:
    """The last row of each array is the coordinator's, so that its id of -1 indexes it."""

    bounds: Array  # rounds per point, and the rounds at which steady state and recall begin; see `bits`
    curves: Array  # (SUMS and WEIGHTS, members, points, metrics)
    windows: Array  # (members, windows, SUMS and WEIGHTS, metrics)
    counts: Array  # (members, 5): rounds, missed, messages, bytes, bits
    stalls: Array  # (members,)
    # These have a point for each round, or for as few as FINEST_POINTS allows.
    bits: Array = field(default_factory=lambda: np.zeros(0))  # sent by all members
    overall: Array = field(default_factory=lambda: np.zeros(0))  # the scored nodes' `curves`, if those are coarser
    scored: Array = field(default_factory=lambda: np.zeros(0, int))  # their ids

    @classmethod
    def of(cls, plan: Plan, reached: int | None = None) -> "ErrorSums":
        """If the run ended early, the default start of the steady state is half-way to the round it `reached`."""
        steady_from = plan.steady_from or 0
        if reached and plan.run.steady_from is None:
            steady_from = min(steady_from, reached // 2)
        rounds, members = plan.run.rounds or 1, len(plan.layout.nodes) + 1
        width, finest = _sums_width(plan), -(-rounds // FINEST_POINTS)
        points = -(-rounds // finest)
        return cls(
            np.array([width, steady_from, plan.run.training_rounds, finest]),
            np.zeros((2, members, -(-rounds // width), len(METRICS))),
            np.zeros((members, len(WINDOWS), 2, len(METRICS))),
            np.zeros((members, 5)),
            np.zeros(members),
            np.zeros(points),
            np.zeros((2, points * (finest < width), len(METRICS))),
            np.unique(plan.run.score_nodes or plan.layout.nodes),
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
        if (np.diff(rows[0, :, binned_sums.ROUND]) < 0).any():
            rows = rows[:, rows[0, :, binned_sums.ROUND].argsort()]
        width, steady_from, recall_from, finest = self.bounds
        rounds, errors = rows[0, :, binned_sums.ROUND].astype(np.int64), rows[..., binned_sums.MSE :]
        if (rows[..., binned_sums.SAMPLES] == 1).all() and np.isfinite(errors.sum()):  # as is usual in a simulation
            totals = errors, np.ones((1, *errors.shape[1:]))
        else:
            weights = binned_sums.weights(rows)
            totals = np.where(weights > 0, errors, 0) * weights, weights
        steady, recall = rounds.searchsorted([steady_from, recall_from])
        is_scored = np.isin(ids, self.scored) * 1.0 if self.overall.size else None
        for part, total in zip((SUMS, WEIGHTS), totals, strict=True):
            points, by_point = _by_point(rounds // width, total, axis=1)
            self.curves[part, ids[:, None], points] += by_point
            if is_scored is not None:
                pooled = is_scored.sum() * total[0] if len(total) == 1 else np.einsum("k,krm->rm", is_scored, total)
                points, by_point = _by_point(rounds // finest, pooled, axis=0)
                self.overall[part, points] += by_point
            early, middle, late = (each.sum(axis=1) for each in np.split(total, [steady, max(recall, steady)], axis=1))
            for window, added in zip(WINDOWS, (early + middle + late, middle, late), strict=True):
                self.windows[ids, window, part] += added
        points, by_point = _by_point(rounds // finest, rows[..., binned_sums.BITS].sum(0), axis=0)
        self.bits[points] += by_point
        self.counts[ids, 0] += len(rounds)
        self.counts[ids, 1:] += rows[..., binned_sums.MISSED : binned_sums.SAMPLES].sum(axis=1)
        self.stalls[ids] = np.maximum(self.stalls[ids], rows[..., binned_sums.WAIT].max(axis=1))

    def merge(self, other: "ErrorSums", share: float) -> None:
        """Average with another batch, which makes up `share` of all trials so far."""
        self.bits += share * (other.bits - self.bits)
        for name in ("curves", "windows", "counts", "overall"):
            ours, theirs = getattr(self, name), getattr(other, name)
            ours *= 1 - share
            for row, more in zip(ours, theirs, strict=True):  # a piece at a time, to save memory
                row += share * more
        self.stalls = np.maximum(self.stalls, other.stalls)

    def levels(self, nodes: list[NodeId], window: int) -> list[float | None]:
        """MSE, EMSE and MSD in dB, pooled over these nodes."""
        return binned_sums.levels(self.windows[nodes, window].sum(axis=0))

    def curve(self, metric: str, nodes: list[NodeId], rounds_per_point: int = 1) -> tuple[Array, Array]:
        """Rounds and mean values; NaN where no node has one. Each point is placed at its middle."""
        width = self.width
        totals = self.curves[..., METRICS.index(metric)][:, nodes].sum(axis=1)
        starts = np.arange(0, totals.shape[1], max(rounds_per_point // width, 1))
        sums, weights = np.add.reduceat(totals, starts, axis=1)
        stops = np.append(starts[1:], totals.shape[1])
        return ((starts + stops) * width - 1) / 2, sums / np.where(weights > 0, weights, np.nan)

    def finest(self, nodes: list[NodeId]) -> tuple[Array, Array]:
        """The same for all metrics, as (points, metrics), with the fewest rounds in a point that have been kept."""
        is_finer = self.overall.size and self.scored.tolist() == sorted(nodes)
        (sums, weights), width = (
            (self.overall, self.bounds[3]) if is_finer else (self.curves[:, nodes].sum(1), self.width)
        )
        return np.arange(len(sums)) * width + (width - 1) / 2, sums / np.where(weights > 0, weights, np.nan)

    def bits_until(self, rounds: Array) -> Array:
        """Sent up to the end of each of these rounds. A simulation of format 1 may not have kept that."""
        if not len(self.bits):
            return np.full(len(rounds), np.nan)
        return np.interp(rounds + 1, np.arange(len(self.bits) + 1) * self.bounds[3], np.append(0, self.bits.cumsum()))

    def steady_totals(self, nodes: list[NodeId]) -> Array:
        """(points, SUMS and WEIGHTS, metrics) of these nodes together, over the steady rounds."""
        width, steady_from, recall_from = self.bounds[:3]
        return self.curves[:, nodes, steady_from // width : recall_from // width].sum(axis=1).swapaxes(0, 1)

    def arrays(self) -> dict[str, Array]:
        return {key.name: getattr(self, key.name) for key in fields(self)}


def _by_point(points: Array, totals: Array, axis: int) -> tuple[Array, Array]:
    """The distinct ones of some sorted points, and the sum of `totals` at each."""
    starts = np.flatnonzero(np.diff(points, prepend=-1))
    return points[starts], totals if len(starts) == len(points) else np.add.reduceat(totals, starts, axis=axis)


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

    def add(self, rounds: Array, errors: Sequence[Array]) -> None:
        """For each metric, (rounds, nodes, trials)."""
        points = rounds.astype(int) // self._width
        starts = np.flatnonzero(np.diff(points, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(points)]):
            self._counts[points[start]] += (count := (stop - start) * errors[0].shape[1])
            for sums, each in zip(self._sums[points[start]], errors, strict=True):
                sums += np.ones(count).dot(each[start:stop].reshape(count, len(sums)))

    def moments(self) -> Array:
        """(2, points, metrics): the mean over trials of the curve and of its square."""
        curves = self._sums / np.where(self._counts > 0, self._counts, np.nan)[:, None, None]
        return np.array([curves.mean(axis=2), (curves**2).mean(axis=2)])
