"""What a method is judged against: persistence, and least squares with hindsight."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmsnet.results.error_sums import METRICS, WEIGHTS, ErrorSums
from lmsnet_node.arrays import Array, decibels, power
from lmsnet_node.build import Builder
from lmsnet_node.faults.kinds import SensorFault
from lmsnet_node.runtime import binned_sums, files
from lmsnet_node.settings import Plan
from lmsnet_node.sources.recorded import Recorded

LARGEST_FIT = 2e9  # multiplications; a longer synthetic signal is cut short
MOST_SYNTHETIC_ROUNDS = 200_000  # over all nodes
MOST_TAPS = 512


def persistence(plan: Plan, recording: list[Recorded]) -> ErrorSums:
    """The error of repeating the last reading, on the rows that methods are scored on."""
    sums, per_round = ErrorSums.of(plan), plan.run.samples_per_round
    for node, source in enumerate(recording):
        possible = np.flatnonzero(source.possible[: (plan.run.rounds or 0) * per_round])
        places = np.flatnonzero(source.scored[possible])
        steps, readings = possible[places], source.columns[:, 0]
        before = possible[places - 1] if plan.model.persistence is None else steps - 1
        errors = power(readings[steps + source.lead] - readings[before + source.lead])
        rows = np.full((len(errors), len(files.COLUMNS)), np.nan)
        rows[:, : binned_sums.MSE] = 0
        rows[:, binned_sums.ROUND], rows[:, binned_sums.SAMPLES], rows[:, binned_sums.MSE] = (
            steps // per_round,
            1,
            errors,
        )
        sums.add(node, rows)
    return sums


def persistence_level(baseline: ErrorSums, measured: ErrorSums, nodes: list[int]) -> float | None:
    """Over the rounds that these nodes really scored."""
    mse = METRICS.index("mse")
    sums, weights = baseline.curves[..., mse][:, nodes] * (measured.curves[WEIGHTS, nodes, :, mse] > 0)
    return decibels(sums.sum() / weights.sum()) if weights.sum() else None


@dataclass
class BatchFit:
    """Least squares on all training rows at once."""

    weights: Array  # one model for all nodes
    mse_db: float | None
    own_weights: list[Array]  # one for each
    own_mse_db: float | None
    target_power: Array  # per node


def batch_fit(plan: Plan, recording: list[Recorded]) -> BatchFit | None:
    taps = plan.model.taps
    if taps > MOST_TAPS or plan.has_users_signal:  # opening a run folder must not run the code in it
        return None
    stop = (plan.run.training_rounds or 0) * plan.run.samples_per_round
    streams: list[Iterable[Array]] = [map(np.column_stack, s.chunks(s.possible[:stop])) for s in recording]
    factors, counts = zip(*(_factor(rows, taps) for rows in streams or _synthetic_rows(plan)), strict=True)
    pooled, pooled_residual = _solve(np.concatenate(factors))
    own, residuals = zip(*map(_solve, factors), strict=True)
    total = max(sum(counts), 1)
    powers = np.array(
        [power(factor[:, -1]).sum() / max(count, 1) for factor, count in zip(factors, counts, strict=True)]
    )
    if not recording and _synthetic_rounds(plan) != plan.run.training_rounds and _changes_over_time(plan):
        return BatchFit(pooled, None, list(own), None, powers)  # its start says nothing of the rest
    return BatchFit(pooled, decibels(pooled_residual / total), list(own), decibels(sum(residuals) / total), powers)


def _synthetic_rounds(plan: Plan) -> int:
    affordable = min(LARGEST_FIT / (plan.model.taps + 8) ** 2 / plan.run.samples_per_round, MOST_SYNTHETIC_ROUNDS)
    return min(plan.run.training_rounds or 0, max(int(affordable / len(plan.layout.nodes)), 1))


def _changes_over_time(plan: Plan) -> bool:
    is_fixed = plan.signal and plan.signal.is_fixed
    return not is_fixed or any(fault.is_a(SensorFault) and (fault.round or fault.until) for fault in plan.faults)


def _synthetic_rows(plan: Plan) -> list[Iterable[Array]]:
    """As the sensors read them, faults and all."""
    count = _synthetic_rounds(plan) * plan.run.samples_per_round

    def rows(node: int) -> Iterator[Array]:
        source = Builder(plan).synthetic(node)
        for index, start in enumerate(range(0, count, source.signal_model.length)):
            yield np.column_stack(source.sensed(index)[:2])[: count - start]

    return [rows(node) for node in plan.layout.nodes]


def _factor(chunks: Iterable[Array], taps: int) -> tuple[Array, int]:
    """R of the QR factors of [U d], which has the same least-squares problem in taps + 1 rows."""
    factor: Any = np.zeros((1, taps + 1))
    count = 0
    for rows in chunks:
        factor, count = np.linalg.qr(np.concatenate([factor, rows]), mode="r"), count + len(rows)
    return factor, count


def _solve(factor: Array) -> tuple[Array, float]:
    u, d = factor[:, :-1], factor[:, -1]
    size = np.maximum(np.linalg.norm(u, axis=0), 1e-300)
    weights = np.linalg.lstsq(u / size, d, rcond=1e-10)[0] / size
    return weights, float(power(d - u @ weights).sum())
