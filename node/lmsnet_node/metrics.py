"""Turns completed rounds into squared errors, many rounds at a time."""

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from lmsnet_node.arrays import Array, inner, power
from lmsnet_node.filters import Filter
from lmsnet_node.protocols.messages import Outcome

_bookkeeping = attrgetter("round", "time_s", "wait_s", "missed", "messages", "bytes")


class Metrics(NamedTuple):
    """One row per round; further axes are trials. NaN stands for "does not apply"."""

    samples: Array  # how many were scored
    mse: Array
    emse: Array
    msd: Array


def measure(outcomes: Sequence[Outcome], filter_: Filter) -> Metrics:
    errors = [o.errors if o.samples.scored is None else o.errors[o.samples.scored] for o in outcomes]
    counts = np.fromiter(map(len, errors), int)
    joined = np.concatenate(errors)
    mse = _mean_by_round(power(joined), counts)
    if outcomes[0].samples.truth is None:
        unknown = np.full(mse.shape, np.nan)
        return Metrics(counts, mse, unknown, unknown)
    excess = joined - np.concatenate([outcome.samples.noise for outcome in outcomes])
    return Metrics(counts, mse, _mean_by_round(power(excess), counts), _squared_deviations(outcomes, filter_))


def as_rows(outcomes: Sequence[Outcome], metrics: Iterable[Array]) -> Array:
    """The columns of rounds.csv: each outcome's bookkeeping, then its metrics."""
    bookkeeping = np.fromiter(chain.from_iterable(map(_bookkeeping, outcomes)), float).reshape(len(outcomes), -1)
    return np.column_stack([bookkeeping, *metrics])


def _squared_deviations(outcomes: Sequence[Outcome], filter_: Filter) -> Array:
    if outcomes[0].state.ndim > 1:  # one round of many trials already fills the processor's cache
        gaps = (filter_.weights(outcome.state) - outcome.samples.truth for outcome in outcomes)
        return np.array([inner(gap, gap) for gap in gaps])
    truths = [outcome.samples.truth for outcome in outcomes]
    truth = truths[0] if truths[0] is truths[-1] else np.array(truths)
    gap = filter_.weights(np.array([outcome.state for outcome in outcomes])) - truth
    return inner(gap, gap)


def _mean_by_round(values: Array, counts: Array) -> Array:
    if (counts == 1).all():
        return values
    means = np.full((len(counts), *values.shape[1:]), np.nan)
    if (used := counts > 0).any():
        sums = np.add.reduceat(values, (np.cumsum(counts) - counts)[used])
        means[used] = (sums.T / counts[used]).T
    return means
