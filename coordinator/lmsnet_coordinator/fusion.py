"""The coordinator's round: take every sensor's samples, and return one estimate."""

import numpy as np

from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.algorithm import Algorithm, Round
from lmsnet_node.protocols.center import unpack_samples
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.protocols.messages import Payload
from lmsnet_node.protocols.neighbourhood import Neighbourhood
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Samples


class Fusion(Algorithm):
    """w += sum_k p_k (step_k(w) - w), with a filter per sensor. For LMS this is block LMS at mu p_k.

    p_k is 1 / N, or proportional to 1 / noise variance. A silent sensor's part of the step is left out.
    """

    def __init__(
        self, learner: Learner, neighbourhood: Neighbourhood, plan: Plan, by_sensor: dict[NodeId, Learner]
    ) -> None:
        super().__init__(learner, neighbourhood)
        self._taps, self._most_samples = plan.model.taps, plan.most_samples
        self._steps = 0 if plan.model.live else plan.run.samples_per_round
        self._is_weighted = plan.method.weights == "relative-variance"
        self._by_sensor = by_sensor
        for sensor, sensors_learner in by_sensor.items():
            setattr(self, f"sensor_{sensor}", sensors_learner)  # so that it is saved with the model

    def fits(self, data: Payload) -> bool:
        if data.vector is not None or data.side is None:
            return False
        count, rest = divmod(data.side.shape[-1], self._taps + 1)
        return rest == 0 and count <= self._most_samples

    def round(self, number: int, samples: Samples) -> Round:
        view = self.neighbourhood.at(number)
        heard = yield (), view.peers
        trust = {k: 1 / facts.noise_var if self._is_weighted else 1.0 for k, facts in view.others.items()}
        total = sum(trust.values())
        w = fused = self.learner.state
        for sensor, data in heard.items():
            assert data.side is not None
            learner = self._by_sensor[sensor]
            learner.state = w
            learner.learn(unpack_samples(data.side, self._taps, self._steps))
            fused = fused + trust[sensor] / total * (learner.state - w)
        self.learner.state = fused
        yield [(view.peers, fused, None)], ()
        return samples.d


class NoSamples:
    """The coordinator senses nothing itself."""

    def __init__(self, trials: tuple[int, ...], taps: int) -> None:
        self._nothing = Samples(np.empty((0, *trials, taps)), np.empty((0, *trials)))

    def take(self, round_: int) -> Samples:
        return self._nothing
