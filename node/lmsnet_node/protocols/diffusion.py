"""Diffusion: w_k = sum_l a_kl x_l over a node and its neighbours, after or before the local step."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, stack, weighted_sum
from lmsnet_node.protocols.algorithm import Algorithm, Heard, Round
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.protocols.messages import Facts, Payload
from lmsnet_node.protocols.neighbourhood import Neighbourhood, View
from lmsnet_node.protocols.rules import FIXED_RULES, Rule, Voice, Weights
from lmsnet_node.sources.samples import Samples


class Diffusion(Algorithm):
    is_replayable = True

    def __init__(self, learner: Learner, neighbourhood: Neighbourhood, rule: str | Rule) -> None:
        super().__init__(learner, neighbourhood)
        self.rule = rule
        self._row_is_for: object = None
        self._sends_side = False

    def fits(self, data: Payload) -> bool:
        vector, side, shape = data.vector, data.side, self.learner.state.shape
        if vector is None or vector.shape != shape:
            return False
        return not self._sends_side if side is None else side.shape == (*shape[:-1], 1)

    def restart(self) -> None:
        if isinstance(self.rule, Rule):
            self.rule.restart()

    def combine(self, view: View, heard: Heard, side: Any = None) -> None:
        """A silent neighbour's weight stays with this node: never zeros, never an old value."""
        own = self.learner.state
        estimates = [own]
        for data in heard.values():
            estimates.append(data.vector)  # type: ignore[arg-type]
        if isinstance(self.rule, str):
            if self._row_is_for != (case := (view, *heard)):
                self._row_is_for, self._row = case, _row(FIXED_RULES[self.rule](view), heard)
            self.learner.state = weighted_sum(self._row, estimates)
        else:
            own_voice = self._voice(self.rule, own, view.own, side)
            voices = {k: self._voice(self.rule, data.vector, view.others[k], _side(data)) for k, data in heard.items()}
            row = _row(self.rule.weights(own_voice, voices), heard)
            self.learner.state = np.einsum("k...,k...i->...i", row, stack(estimates))

    def _voice(self, rule: Rule, state: Array | None, facts: Facts, side: Any) -> Voice:
        assert state is not None
        estimate = (self.learner.filter.as_estimate(state) if rule.wants_weights else state).view()
        estimate.flags.writeable = False  # in the simulator it is the sender's own array
        return Voice(estimate, *facts, side)


class AdaptThenCombine(Diffusion):
    def round(self, number: int, samples: Samples) -> Round:
        view, before = self.neighbourhood.at(number), self.learner.state
        errors = self.learner.learn(samples)
        side = packed = None
        if not isinstance(self.rule, str) and (side := self.rule.observe(before, samples, errors)) is not None:
            self._sends_side, packed = True, np.asarray(side, before.dtype)[..., None]
        heard = yield [(view.peers, self.learner.state, packed)], view.peers
        self.combine(view, heard, side)
        return errors


class CombineThenAdapt(Diffusion):
    def round(self, number: int, samples: Samples) -> Round:
        view = self.neighbourhood.at(number)
        # The theory scores the estimate that a node held at the end of the last round.
        scored = self.learner.score(samples) if len(samples.d) == 1 else None
        heard = yield [(view.peers, self.learner.state, None)], view.peers
        self.combine(view, heard)
        errors = self.learner.learn(samples)
        return errors if scored is None else scored


def _row(weights: Weights, heard: Heard) -> Array:
    """The node's own weight, then those of the neighbours heard."""
    if not isinstance(weights, dict):
        raise TypeError(f"a rule's weights() must return a dict of neighbour to weight, not {type(weights).__name__}")
    theirs = [weights.get(k, 0.0) for k in heard]
    return np.array(np.broadcast_arrays(1.0 - sum(theirs), *theirs))


def _side(data: Payload) -> Array | float:
    return 0.0 if data.side is None else data.side[..., 0].real
