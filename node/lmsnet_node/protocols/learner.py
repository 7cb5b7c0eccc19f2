"""A filter together with the state that protocols share."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape, all_finite, dot, inner, power
from lmsnet_node.errors import Diverged
from lmsnet_node.filters import Filter
from lmsnet_node.memory import Checkpointed
from lmsnet_node.sources.samples import Samples

RUNAWAY = 1e8  # squared error over the power of the data: 80 dB
UNSTABLE_DB = 20  # the same for a steady error, judged when the run is over


class Learner(Checkpointed):
    refused_rows: Any = 0.0  # of several trials, the mean

    def __init__(self, filter: Filter, shape: Shape, taps: int, dtype: type) -> None:
        self.filter = filter
        self.state = filter.start(shape, taps, dtype)
        self._tolerated = 0.0 if filter.can_run_away else np.finfo(float).max

    @property
    def weights(self) -> Array:
        return self.filter.weights(self.state)

    @property
    def model(self) -> Array | None:
        """The weights, unless nothing has been learnt or heard."""
        return self.weights if self.state.any() else None

    def screen(self, samples: Samples) -> Samples:
        """Predict and count the refused rows, and return the others. `samples.with_refused` joins their errors."""
        assert samples.refused is not None
        samples.predictions = dot(samples.u, self.weights)
        self.refused_rows += samples.refused.sum(axis=0).mean()
        return samples.admitted()

    def learn(self, samples: Samples) -> Array:
        """Take the local steps of one round, and return their a-priori errors."""
        if samples.refused is not None:
            return samples.with_refused(self.learn(self.screen(samples)))
        u, d = samples.u, samples.d
        state = self.filter.idle(self.state, samples.gaps) if samples.gaps else self.state
        try:
            if d.shape == (1,):  # the usual round of a real node, for which arrays are all overhead
                state, error = self.filter.adapt(state, u[0], d[0])
                errors, energy = np.array((error,)), abs(error * error)
            else:
                state, errors = self.filter.adapt_many(state, u, d)
                energy = np.vdot(errors, errors).real
        except (np.linalg.LinAlgError, OverflowError):
            raise Diverged("its numbers overflowed") from None
        if not energy <= self._tolerated:
            # Measuring the data only now keeps the usual round cheap.
            data = float(power(d).sum() + inner(u, u).sum())
            self._tolerated = max(self._tolerated, RUNAWAY * data)
            if not energy <= self._tolerated:
                raise Diverged("its error grew 80 dB beyond the data")
        if not all_finite(state):
            raise Diverged("its estimate is no longer finite")
        self.state = state
        return errors

    def score(self, samples: Samples) -> Array:
        """The errors of the present weights, which stay as they are."""
        return samples.d - dot(samples.u, self.weights)

    def join(self, states: list[Array]) -> None:
        self.state = np.mean(states, axis=0)
        self.filter.joined_late()
