"""Diffusion: w_k = sum_l a_kl x_l over a node and its neighbours, after or before the local step."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, scale
from lmsnet_node.protocols.algorithm import Algorithm, Exchange, Heard, Round
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.protocols.messages import Data
from lmsnet_node.protocols.neighbourhood import Neighbourhood, View
from lmsnet_node.protocols.rules import FIXED_RULES, Rule, Voice, Weights
from lmsnet_node.sources.samples import Samples


class Diffusion(Algorithm):
    is_replayable = True

    def __init__(self, learner: Learner, neighbourhood: Neighbourhood, rule: str | Rule) -> None:
        super().__init__(learner, neighbourhood)
        self.rule = rule
        self._fixed: tuple[View | None, Weights] = None, {}
        self._sends_side = False

    def fits(self, data: Data) -> bool:
        if data.side is None:
            return self.is_state(data.vector) and not self._sends_side
        return self.is_state(data.vector) and data.side.shape == (*self.learner.state.shape[:-1], 1)

    def restart(self) -> None:
        if isinstance(self.rule, Rule):
            self.rule.restart()

    def combine(self, view: View, heard: Heard, side: Any = None) -> None:
        """A silent neighbour's weight stays with this node: never zeros, never an old value."""
        own = self.learner.state
        if isinstance(self.rule, Rule):
            voices = {k: _voice(data, view) for k, data in heard.items()}
            weights = self.rule.weights(Voice(own, *view.own, side), voices)
        else:
            if self._fixed[0] is not view:
                self._fixed = view, FIXED_RULES[self.rule](view)
            weights = self._fixed[1]
        kept = 1.0
        for k in heard:
            kept = kept - weights.get(k, 0.0)
        combined = scale(own, kept)
        for k, data in heard.items():
            combined += scale(data.vector, weights.get(k, 0.0))  # type: ignore[arg-type]
        self.learner.state = combined


class AdaptThenCombine(Diffusion):
    def round(self, number: int, samples: Samples) -> Round:
        view, before = self.neighbourhood.at(number), self.learner.state
        errors = self.learner.learn(samples)
        side = self.rule.observe(before, samples, errors) if isinstance(self.rule, Rule) else None
        self._sends_side = side is not None
        packed = None if side is None else np.asarray(side, before.dtype)[..., None]
        heard = yield Exchange([(view.peers, self.learner.state, packed)], view.peers)
        self.combine(view, heard, side)
        return errors


class CombineThenAdapt(Diffusion):
    def round(self, number: int, samples: Samples) -> Round:
        view = self.neighbourhood.at(number)
        # The theory scores the estimate that a node held at the end of the last round.
        scored = self.learner.score(samples) if len(samples.d) == 1 else None
        heard = yield Exchange([(view.peers, self.learner.state, None)], view.peers)
        self.combine(view, heard)
        errors = self.learner.learn(samples)
        return errors if scored is None else scored


def _voice(data: Data, view: View) -> Voice:
    assert data.vector is not None
    side: Array | float = 0.0 if data.side is None else data.side[..., 0].real
    return Voice(data.vector, *view.others[data.sender], side)
