"""Rules that learn from the data whom to trust."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, inner, power
from lmsnet_node.checkpoint import Checkpointed
from lmsnet_node.protocols.exchange import Heard
from lmsnet_node.round.neighbourhood import NodeInfo
from lmsnet_node.rules.base import Weighting, sides_of
from lmsnet_node.rules.fixed import hastings
from lmsnet_node.sources.samples import Samples

FLOOR = FLAT_BELOW = 1e-12


class Flatness(Checkpointed):
    """Finds a flat-lined sensor. Its errors vanish, so to a learnt rule it would look perfect."""

    SAMPLES = 4
    saved = ("last_u", "still")

    def __init__(self, below: float) -> None:
        self.below = below
        self.last_u: Any = np.zeros(())
        self.still: Any = np.array(self.SAMPLES)

    def update(self, samples: Samples) -> Any:
        if len(samples.u):
            change, self.last_u = samples.u[-1] - self.last_u, samples.u[-1]
            self.still = np.where(inner(change, change) > self.below, 0, self.still + 1)
        return self.still >= self.SAMPLES


class Bias(Checkpointed):
    """Finds that a node is held away from its own optimum: its gradient then points steadily one way."""

    GAIN, ROUNDS_TO_JUDGE = 0.02, 50
    saved = ("rounds", "mean", "power", "is_found")

    def __init__(self) -> None:
        self.rounds = 0
        self.mean: Any = np.zeros(())
        self.power: Any = np.zeros(())
        self.is_found: Any = np.zeros(())

    def update(self, samples: Samples, errors: Array) -> None:
        if not len(errors):
            return
        gradient, self.rounds = (errors[..., None] * samples.u.conj()).sum(axis=0), self.rounds + 1
        self.mean = self.mean + self.GAIN * (gradient - self.mean)
        self.power = self.power + self.GAIN * (power(gradient) - self.power)
        if self.rounds > self.ROUNDS_TO_JUDGE:
            # By chance alone this is a chi-square over its degrees of freedom, and beyond the limit once in a thousand.
            steadiness = (power(self.mean) / (self.power + 1e-300)).mean(axis=-1) * 2 / self.GAIN
            tail = 7 / gradient.shape[-1]
            self.is_found = steadiness > np.where(self.is_found, 1, 1 + 2 * tail**0.5 + 2 * tail)


class AdaptiveHastings(Weighting):
    """Hastings weights from each node's smoothed squared error. A flat node poses as its worst neighbour."""

    needs_step = True
    saved = ("flatness", "updates", "error_power", "worst_heard")

    def __init__(self, flat_below: float = FLAT_BELOW) -> None:
        self.flatness = Flatness(flat_below)
        self.updates = 0
        self.error_power: Any = np.zeros(())
        self.worst_heard: Any = np.zeros(())

    def observe(self, before: Array, samples: Samples, errors: Array) -> Any:
        if len(errors):
            self.updates += 1
            gain = max(0.01, 1 / self.updates)
            self.error_power = self.error_power + gain * (power(errors).mean(axis=0) - self.error_power)
        self.error_power = np.where(self.flatness.update(samples), self.worst_heard, self.error_power)
        return np.broadcast_to(self.error_power + FLOOR, before.shape[:-1])

    def weigh(self, heard: Heard) -> Array:
        variances = np.maximum(sides_of(heard), FLOOR)
        worst = (heard.arrived * variances).max(axis=0, initial=0)[..., 0]
        self.worst_heard = np.where(worst > 0, worst, self.worst_heard)
        own = NodeInfo(self.links.own.degree, self.error_power[..., None] + FLOOR)
        return hastings(own, NodeInfo(self.links.others.degree, variances))


class AdaptiveDistance(Weighting):
    """Weights by the inverse of the smoothed |psi_l - old w|^2. A flat node counts as the farthest.

    Neighbours with other optima look near for as long as they hold the node near them. So a node that finds a bias
    withdraws, and gives them nothing until it is gone. By then the distances tell them apart.
    """

    needs_step = needs_weights = True
    saved = ("flatness", "bias")
    optional = ("bias",)

    def __init__(self, withdraws: bool, flat_below: float = FLAT_BELOW) -> None:
        self.flatness = Flatness(flat_below)
        self.bias = Bias()
        self._withdraws = withdraws

    def restart(self) -> None:
        self._distances: Any = -1.0  # the node's own, then each link's; negative until one has been heard

    def observe(self, before: Array, samples: Samples, errors: Array) -> Any:
        self.before = before
        if self._withdraws:
            self.bias.update(samples, errors)
        return np.broadcast_to(self.flatness.update(samples), before.shape[:-1]).astype(float)

    def weigh(self, heard: Heard) -> Array:
        def with_own(own: Any, theirs: Array) -> Array:
            shape = (*self.before.shape[:-1], 1)
            return np.concatenate([np.broadcast_to(own, (1, *shape)), np.broadcast_to(theirs, (len(theirs), *shape))])

        is_there = with_own(True, heard.arrived)
        is_flat = with_own(np.asarray(self.flatness.still >= Flatness.SAMPLES)[..., None], sides_of(heard) > 0)
        gaps = np.concatenate([heard.own[None], heard.values]) - self.before
        distances, earlier = inner(gaps, gaps)[..., None], self._distances
        self._distances = np.where(
            is_there, 0.95 * np.where(earlier < 0, distances, earlier) + 0.05 * distances, earlier
        )
        farthest = (is_there * self._distances).max(axis=0)
        scores = is_there / (np.where(is_flat, farthest, self._distances) + FLOOR)
        return scores[1:] * np.logical_not(self.bias.is_found)[..., None] / scores.sum(0)
