"""The `node` that a protocol sees: one sensor, or in the simulator many that are alike."""

from typing import TYPE_CHECKING

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.protocols.neighbourhood import Links
from lmsnet_node.sources.samples import Samples

if TYPE_CHECKING:
    from lmsnet_node.rules.base import Weighting


class NodeView:
    """The round's errors are those of the first call of `adapt` or `score`, or else those of the `w` it began with."""

    __slots__ = ("_learner", "_rule", "_samples", "_step_errors", "errors", "links", "round", "w")

    _samples: Samples
    _step_errors: Array

    def __init__(self, learner: Learner, rule: "Weighting", links: Links) -> None:
        self._learner, self._rule, self.links = learner, rule, links
        self.w = learner.state  # (..., width): the shared state as the round began; for most filters, the weights
        self.round = 0
        self.errors: Array | None = None

    def begin(self, round_: int, samples: Samples) -> None:
        """For drivers."""
        learner = self._learner
        if learner.gate is not None:
            learner.state = learner.gate.see(samples, learner.state)
        self.round, self._samples, self.w, self.errors = round_, samples, learner.state, None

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

    def offer(self, state: Array) -> None:
        """What a neighbour is given if it joins before the round ends. By default, the result of `adapt`."""
        self._learner.state = state
