"""A filter together with the state that protocols share."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, all_finite, dot, inner, power
from lmsnet_node.checkpoint import Checkpointed
from lmsnet_node.errors import Diverged
from lmsnet_node.filters import Filter
from lmsnet_node.guard.neighbours import LinkGate
from lmsnet_node.sources.samples import Samples
from lmsnet_node.streams import Draws

RUNAWAY_DB = 80  # of one round's error over the data


class RunawayWatch:
    """Watches the errors of some nodes. While all together stay within `tolerated`, there is no need to ask it."""

    def __init__(self, can_run_away: bool, nodes: int) -> None:
        self.tolerated = 0.0 if can_run_away else float(np.finfo(float).max)
        self._by_node = np.full(nodes, self.tolerated)

    def judge(self, errors: Array, u: Array, d: Array) -> None:
        """Measuring the data only now keeps the usual round cheap."""
        energy, data = (
            x.reshape(len(d), len(self._by_node), -1).sum((0, 2)) for x in (power(errors), power(d) + inner(u, u))
        )
        is_high = ~(energy <= self._by_node)
        self._by_node[is_high] = np.maximum(self._by_node, 10 ** (RUNAWAY_DB / 10) * data)[is_high]
        self.tolerated = float(self._by_node.min())
        if not (energy <= self._by_node).all():
            raise Diverged(f"its error grew {RUNAWAY_DB} dB beyond the data")


class Learner(Checkpointed):
    """On a sensor it has no leading axes. In the simulator it may have one of *lanes*: each trial of each node."""

    saved = ("filter", "state", "gate", "refused_rows", "skipped_rounds")
    optional = ("gate", "refused_rows", "skipped_rounds")
    refused_rows: Any = 0.0  # of each lane
    skipped_rounds = 0  # that came too fast for a node that runs free

    def __init__(self, filter: Filter, draws: Draws, taps: int, dtype: type, gate: LinkGate | None = None) -> None:
        self.filter, self.draws, self.gate = filter, draws, gate
        self.state = filter.start(draws.shape, taps, dtype)
        self.adapt_many = filter.adapt_many  # the simulator may put a compiled one here
        self._watch = RunawayWatch(filter.can_run_away, len(draws.nodes))

    @property
    def weights(self) -> Array:
        return self.filter.weights(self.state)

    @property
    def model(self) -> Array | None:
        """The weights, unless nothing has been learnt or heard."""
        return self.weights if self.state.any() else None

    def note_refusals(self, samples: Samples) -> None:
        """Counts the refused rows, and predicts them."""
        if samples.refused is not None:
            samples.predictions = dot(samples.u, self.weights)
            self.refused_rows = self.refused_rows + samples.refused.sum(axis=0, dtype=float)

    def learn(self, samples: Samples) -> Array:
        """Takes the local steps of one round, and returns their a-priori errors. No row may be refused."""
        u, d, gaps = samples.u, samples.d, samples.gaps
        state = self.state if gaps is None else self.filter.idle(self.state, gaps)
        try:
            if d.shape == (1,):  # the usual round of a sensor, for which arrays are all overhead
                state, error = self.filter.adapt(state, u[0], d[0])
                errors, energy = np.array((error,)), abs(error * error)
            else:
                is_whole = samples.absent is None
                state, errors = self.adapt_many(state, u, d) if is_whole else self._adapt_some(state, samples)
                energy = np.vdot(errors, errors).real
        except (np.linalg.LinAlgError, OverflowError):
            raise Diverged("its numbers overflowed") from None
        self.adopt(state, samples, errors, energy)
        return errors

    def adopt(self, state: Array, samples: Samples, errors: Array, energy: float) -> None:
        """Takes the state that a round's steps have led to, unless they diverged. `energy` is that of the errors."""
        if not energy <= self._watch.tolerated:
            self._watch.judge(errors, samples.u, samples.d)
        if not all_finite(state):
            raise Diverged("its estimate is no longer finite")
        self.state = state

    def _adapt_some(self, state: Array, samples: Samples) -> tuple[Array, Array]:
        """All lanes take each step. Those that have no such sample are then put back as they were."""
        assert samples.absent is not None
        errors = np.empty(samples.d.shape, state.dtype)
        for row, absent in enumerate(samples.absent):
            before = [(owner, name, part.copy()) for owner, name, part in _by_lane(self.filter, len(absent))]
            moved, error = self.filter.adapt(state, samples.u[row], samples.d[row])
            for owner, name, part in before:
                if np.shape(after := getattr(owner, name)) == part.shape:
                    setattr(owner, name, np.where(absent, part.T, after.T).T)
            state, errors[row] = np.where(absent, state.T, moved.T).T, np.where(absent, 0, error)
        return state, errors

    def score(self, samples: Samples) -> Array:
        """The errors of the present weights, which stay as they are."""
        return samples.d - dot(samples.u, self.weights)

    def join(self, states: list[Array]) -> None:
        """Takes their mean, leaving out what the gate finds huge."""
        offers = np.array(states)
        if self.gate and (is_huge := self.gate.is_huge(self.state, offers)[..., None]).any():
            count = (~is_huge).sum(axis=0)
            self.state = np.where(count, offers.sum(axis=0, where=~is_huge) / np.maximum(count, 1), self.state)
        else:
            self.state = offers.mean(axis=0)
        self.filter.joined_late()


def _by_lane(owner: Checkpointed, lanes: int) -> Iterator[tuple[Checkpointed, str, Array]]:
    """Each array that has an entry per lane, with its owner and its name."""
    for name, part in vars(owner).items():
        if isinstance(part, Checkpointed):
            yield from _by_lane(part, lanes)
        elif isinstance(part, np.ndarray) and part.shape[:1] == (lanes,):
            yield owner, name, part
