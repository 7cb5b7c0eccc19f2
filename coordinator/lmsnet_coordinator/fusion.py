"""The coordinator's round: take every sensor's samples, and return one estimate."""

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.base import Protocol, Round
from lmsnet_node.protocols.center import unpack_samples
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.protocols.node_view import NodeView
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Samples


class Fusion(Protocol):
    """w += sum_k p_k (step_k(w) - w), with a filter per sensor. For LMS this is block LMS at mu p_k.

    p_k is 1 / N, or proportional to 1 / noise variance. A silent sensor's part of the step is left out.
    """

    most_exchanges, is_replayable = 2, False

    def __init__(self, plan: Plan, by_sensor: dict[NodeId, Learner]) -> None:
        self._taps, self._most_samples = plan.model.taps, plan.most_samples
        self._steps = 0 if plan.model.live else plan.run.samples_per_round
        self._is_weighted = plan.method.rule_class.needs_variances
        self._is_guarded = plan.method.guard
        self._learners = list(by_sensor.values())

    def accepts(self, side: Array, node: NodeView) -> bool:
        count, rest = divmod(side.shape[-1], self._taps + 1)
        return rest == 0 and count <= self._most_samples

    def round(self, node: NodeView) -> Round:
        heard = yield Share(to=False)
        variances = node.links.others.noise_var.ravel()
        trust = 1 / variances if self._is_weighted else np.ones(node.degree)
        lost, fused = ~heard.arrived.reshape(node.degree, -1), node.w
        lost_shares = (lost.sum(axis=1) / lost.shape[1]).tolist()
        by_sensor = zip(self._learners, heard.sides, (trust / trust.sum()).tolist(), lost_shares, strict=True)
        for link, (learner, packed, share, lost_share) in enumerate(by_sensor):
            if lost_share == 1:
                continue
            samples, learner.state = unpack_samples(packed, self._taps, self._steps), node.w
            if lost_share or (self._is_guarded and node.w.ndim > 1):  # trials differ, and a refused row comes as zeros
                samples.absent = lost[link] | ~(samples.u.any(axis=-1) | (samples.d != 0))
            learner.learn(samples)
            fused = fused + share * (learner.state - node.w)
        node.score()
        node.offer(fused)
        yield Share(fused, expects=False)
        return fused


class NoSamples:
    """The coordinator senses nothing itself."""

    def __init__(self, trials: tuple[int, ...], taps: int) -> None:
        self._nothing = Samples(np.empty((0, *trials, taps)), np.empty((0, *trials)))

    def take(self, round_: int) -> Samples:
        return self._nothing
