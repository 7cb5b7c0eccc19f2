"""The coordinator's round: take every sensor's samples, and return one estimate."""

import numpy as np

from lmsnet_coordinator.step_gate import StepGate
from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.guard.own_model import Rows
from lmsnet_node.protocols.base import Protocol, Round
from lmsnet_node.protocols.center import unpack_samples
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView
from lmsnet_node.round.learner import Learner
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Samples


class Fusion(Protocol):
    """w += sum_k p_k (step_k(w) - w), with a filter per sensor. For LMS this is block LMS at mu p_k.

    p_k is 1 / N, or proportional to 1 / noise variance. A silent or barred sensor's part of the step is left out.
    """

    most_exchanges, is_replayable = 2, False

    def __init__(self, plan: Plan, by_sensor: dict[NodeId, Learner], gate: StepGate | None) -> None:
        self._taps, self._most_samples = plan.model.taps, plan.most_samples
        self._steps = 0 if plan.model.live else plan.run.samples_per_round
        self._is_weighted = plan.method.rule_class.needs_variances
        self._is_guarded, self._gate = plan.method.guard, gate
        self._learners = list(by_sensor.values())

    def accepts(self, side: Array, node: NodeView) -> bool:
        count, rest = divmod(side.shape[-1], self._taps + 1)
        return rest == 0 and count <= self._most_samples

    def round(self, node: NodeView) -> Round:
        heard = yield Share(to=False)
        variances = node.links.others.noise_var.ravel()
        trust = 1 / variances if self._is_weighted else np.ones(node.degree)
        lost, steps, gate = ~heard.arrived.reshape(node.degree, -1), {}, self._gate
        lost_shares = (lost.sum(axis=1) / lost.shape[1]).tolist()
        for link, (learner, packed, lost_share) in enumerate(
            zip(self._learners, heard.sides, lost_shares, strict=True)
        ):
            if lost_share == 1:
                continue
            samples, learner.state = unpack_samples(packed, self._taps, self._steps), node.w
            if lost_share or (self._is_guarded and node.w.ndim > 1):  # trials differ, and a refused row comes as zeros
                samples.absent = lost[link] | ~(samples.u.any(axis=-1) | (samples.d != 0))
            learner.draws.round = node.round
            learner.learn(samples)
            steps[link] = learner.state - node.w
            if gate and len(samples.d):
                gate.vote(
                    link, Rows(samples, learner.filter), *map(learner.filter.as_estimate, (node.w, learner.state))
                )
        if gate and (barred := gate.barred(heard.arrived[..., 0])) is not None:
            steps = {link: np.where(barred[link][..., None], 0, step) for link, step in steps.items()}
        shares = (trust / trust.sum()).tolist()
        fused = sum((shares[link] * step for link, step in steps.items()), start=node.w)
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
