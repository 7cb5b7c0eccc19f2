"""Combination rules: the weight that a node gives to each neighbour. The rest stays with the node."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lmsnet_node.arrays import Array, inner, power
from lmsnet_node.graph import NodeId
from lmsnet_node.memory import Checkpointed
from lmsnet_node.protocols.messages import Facts
from lmsnet_node.protocols.neighbourhood import View
from lmsnet_node.sources.samples import Samples

FLOOR = 1e-12
Weights = dict[NodeId, Any]


def _in_proportion(score: Callable[[Facts], float]) -> Callable[[View], Weights]:
    def rule(view: View) -> Weights:
        total = score(view.own) + sum(map(score, view.others.values()))
        return {k: score(other) / total for k, other in view.others.items()}

    return rule


def _pairwise(weight: Callable[[Facts, Facts], float]) -> Callable[[View], Weights]:
    return lambda view: {k: weight(view.own, other) for k, other in view.others.items()}


def _hastings(own_degree: int, own_var: Any, degree: int, var: Any) -> Any:
    return own_var / np.maximum((own_degree + 1) * own_var, (degree + 1) * var)


FIXED_RULES: dict[str, Callable[[View], Weights]] = {
    "uniform": _in_proportion(lambda node: 1.0),
    "relative-degree": _in_proportion(lambda node: node.degree + 1),
    "relative-variance": _in_proportion(lambda node: 1 / node.noise_var),
    "metropolis": _pairwise(lambda own, other: 1 / (max(own.degree, other.degree) + 1)),
    "hastings": _pairwise(lambda own, other: float(_hastings(*own, *other))),
    "max-degree": lambda view: dict.fromkeys(view.peers, 1 / (view.largest_degree + 1)),
}


class Voice(NamedTuple):
    """A node as a rule sees it in one round."""

    estimate: Array  # (..., taps)
    degree: int
    noise_var: float  # as declared; 1 for recorded data
    side: Any = None  # what that node's rule returned from `observe`


class Rule(Checkpointed):
    """A rule that is asked in every round. A new rule overrides `weights`."""

    wants_weights = True  # if not, a voice's estimate is the shared state as it is, which costs nothing

    def weights(self, own: Voice, heard: dict[NodeId, Voice]) -> Weights:
        """A weight for each neighbour heard in this round: a number, or an array with one per trial."""
        raise NotImplementedError(f"{type(self).__name__} needs a method weights(self, own, heard)")

    def observe(self, before: Array, samples: Samples, errors: Array) -> Any:
        """ATC calls this after the local step. It may return one number per trial to send along."""
        return None

    def restart(self) -> None:
        """Forget whatever is tied to the neighbours' past."""


class Flatness(Checkpointed):
    """Finds a flat-lined sensor. Its errors vanish, so to a learnt rule it would look perfect."""

    SAMPLES = 4

    def __init__(self, below: float) -> None:
        self.below = below
        self.last_u: Any = np.zeros(())
        self.still: Any = np.array(self.SAMPLES)

    def update(self, samples: Samples) -> Any:
        if len(samples.u):
            change, self.last_u = samples.u[-1] - self.last_u, samples.u[-1]
            self.still = np.where(inner(change, change) > self.below, 0, self.still + 1)
        return self.still >= self.SAMPLES


class AdaptiveHastings(Rule):
    """Hastings weights from each node's smoothed squared error. A flat node poses as its worst neighbour."""

    counters = ("updates",)
    wants_weights = False

    def __init__(self, flat_below: float) -> None:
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

    def weights(self, own: Voice, heard: dict[NodeId, Voice]) -> Weights:
        variances = {k: np.maximum(other.side, FLOOR) for k, other in heard.items()}
        if heard:
            self.worst_heard = np.max(list(variances.values()), axis=0)
        return {k: _hastings(own.degree, own.side, heard[k].degree, var) for k, var in variances.items()}


class AdaptiveDistance(Rule):
    """Weights by the inverse of the smoothed |psi_l - old w|^2. A flat node counts as the farthest."""

    wants_weights = False

    def __init__(self, flat_below: float) -> None:
        self.flatness = Flatness(flat_below)
        self.restart()

    def restart(self) -> None:
        self._distances: dict[NodeId | None, Any] = {}

    def observe(self, before: Array, samples: Samples, errors: Array) -> Any:
        self.before = before
        return np.broadcast_to(self.flatness.update(samples), before.shape[:-1]).astype(float)

    def weights(self, own: Voice, heard: dict[NodeId, Voice]) -> Weights:
        voices: list[tuple[NodeId | None, Voice]] = [(None, own), *heard.items()]
        for k, voice in voices:
            gap = voice.estimate - self.before
            distance = inner(gap, gap)
            self._distances[k] = 0.95 * self._distances.get(k, distance) + 0.05 * distance
        farthest = np.max([self._distances[k] for k, _ in voices], axis=0)
        scores = {k: 1 / (np.where(v.side > 0, farthest, self._distances[k]) + FLOOR) for k, v in voices}
        total = sum(scores.values())
        return {k: scores[k] / total for k in heard}
