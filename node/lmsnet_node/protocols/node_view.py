"""The `node` that a protocol sees: one sensor, or in the simulator many that are alike."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.faults.lies import Lies
from lmsnet_node.round.learner import Learner
from lmsnet_node.round.neighbourhood import Links
from lmsnet_node.rules.base import Weighting
from lmsnet_node.sources.samples import Samples


class NodeView:
    """The round's errors are those of the first call of `adapt` or `score`, or else those of the `w` it began with."""

    __slots__ = ("_learner", "_lies", "_rule", "_samples", "_step_errors", "errors", "links", "round", "w")

    _samples: Samples
    _step_errors: Array

    def __init__(self, learner: Learner, rule: Weighting, links: Links, lies: Lies | None) -> None:
        self._learner, self._rule, self.links, self._lies = learner, rule, links, lies
        self.w = learner.state  # (..., width): the shared state as the round began; for most filters, the weights
        self.round = 0
        self.errors: Array | None = None

    @property
    def degree(self) -> int:
        return len(self.links.neighbours)

    @property
    def id(self) -> Array:
        """Broadcasts to (..., 1)."""
        return self.links.id

    @property
    def neighbours(self) -> Array:
        """Their ids. Broadcasts to (links, ..., 1)."""
        return self.links.neighbours

    @property
    def listeners(self) -> Any:
        """The mask, for `Share(when=)`, of the neighbours that give this node any weight."""
        return self._rule.listeners

    @property
    def u(self) -> Array:
        """(samples, ..., taps): this round's inputs. There may be none."""
        return self._samples.admitted().u

    @property
    def d(self) -> Array:
        """(samples, ...): their targets."""
        return self._samples.admitted().d

    def adapt(self, w: Array) -> Array:
        """The filter's steps from `w` on this round's samples."""
        learner, samples = self._learner, self._samples
        learner.state = w
        if samples.refused is None:
            errors = self._step_errors = learner.learn(samples)
        else:
            if self.errors is None:
                learner.note_refusals(samples)
            self._step_errors = learner.learn(samples.admitted())
            errors = samples.with_refused(self._step_errors)
        if self.errors is None:
            self.errors = errors
        if learner.gate is not None:
            learner.gate.observe(w, learner.state)
        return learner.state

    def score(self) -> None:
        """Makes the errors of `w` the round's."""
        if self.errors is None:
            self._learner.state = self.w
            self._learner.note_refusals(self._samples)
            self.errors = self._learner.score(self._samples)

    def observe(self) -> Array | None:
        """Shows the method's rule the step that `adapt` has just taken. Returns what it wants shared as `side`."""
        if self._rule.is_fixed:
            return None
        side = self._rule.observe(self.w, self._samples.admitted(), self._step_errors)
        return None if side is None else np.asarray(side, self.w.dtype)[..., None]

    def normal(self, n: int = 1) -> Array:
        """(..., n): standard normal numbers, which the seed, the node and the round fix."""
        return self._learner.draws.normal(n)

    def uniform(self, n: int = 1) -> Array:
        """The same, from 0 to below 1."""
        return self._learner.draws.uniform(n)

    def claim(self, estimate: Array) -> Array:
        """What to code in a coded share: the estimate itself, unless a `lie` fault has this node tell another."""
        return estimate if self._lies is None else self._lies.told(estimate, self.w, self.round)

    def offer(self, state: Array) -> None:
        """What a neighbour is given if it joins before the round ends. By default, the result of `adapt`."""
        self._learner.state = state

    # For drivers.

    def restart(self, round_: int) -> None:
        self.round, self.w = round_, self._learner.state
        self._learner.draws.restart()

    def begin(self, round_: int, samples: Samples) -> None:
        learner = self._learner
        if learner.gate is not None:
            learner.state = learner.gate.see(samples, learner.state)
        self.round = learner.draws.round = round_
        self._samples, self.w, self.errors = samples, learner.state, None

    def end(self, state: Array) -> None:
        learner = self._learner
        if self.errors is None:  # the protocol is its own filter, so nothing has judged it yet
            self.score()
            if learner.gate:
                learner.gate.observe(self.w, self.w)  # what it returns is not its own step alone
            errors = learner.score(admitted := self._samples.admitted())
            learner.adopt(state, admitted, errors, float(np.vdot(errors, errors).real))
        learner.state = state
