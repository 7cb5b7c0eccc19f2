"""Turns completed rounds into squared errors, many rounds at a time."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from lmsnet_node.arrays import Array, inner, power, stack
from lmsnet_node.filters import Filter
from lmsnet_node.protocols.messages import Outcome


class Figures(NamedTuple):
    """One row per round; further axes are trials. NaN stands for "does not apply"."""

    samples: Array  # how many were scored
    mse: Array
    emse: Array
    msd: Array


def measure(outcomes: Sequence[Outcome], filter_: Filter) -> Figures:
    taken = [outcome.samples for outcome in outcomes]
    errors = [o.errors[o.samples.unscored :] if o.samples.unscored else o.errors for o in outcomes]
    counts = np.array([len(part) for part in errors])
    joined = np.concatenate(errors)
    mse = _mean_by_round(power(joined), counts)
    if taken[0].truth is None:
        unknown = np.full(mse.shape, np.nan)
        return Figures(counts, mse, unknown, unknown)
    excess = joined - np.concatenate([samples.noise for samples in taken])
    weights = filter_.weights(stack([outcome.state for outcome in outcomes]))
    truth = np.array([samples.truth for samples in taken])
    deviation = weights - (truth if truth.ndim == weights.ndim else truth[:, None])
    return Figures(counts, mse, _mean_by_round(power(excess), counts), inner(deviation, deviation))


def as_rows(outcomes: Sequence[Outcome], figures: Iterable[Array]) -> Array:
    """The columns of rounds.csv: each outcome's bookkeeping, then its figures."""
    bookkeeping = islice(zip(*outcomes, strict=True), Outcome._fields.index("samples"))
    return np.array([*bookkeeping, *figures], float).T


def _mean_by_round(values: Array, counts: Array) -> Array:
    if (counts == 1).all():
        return values
    means = np.full((len(counts), *values.shape[1:]), np.nan)
    if (used := counts > 0).any():
        sums = np.add.reduceat(values, (np.cumsum(counts) - counts)[used])
        means[used] = (sums.T / counts[used]).T
    return means
