"""D-LMS (Mateos, Schizas and Giannakis): consensus by multipliers y, in a form that survives loss.

The multipliers of a link must cancel, or the consensus point is biased for good. So they are exchanged,
not inferred from symmetry, and one is zeroed whenever its message is missed. `pull` is mu * c.
"""

from collections.abc import Callable

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.algorithm import Algorithm, Round
from lmsnet_node.protocols.election import Election
from lmsnet_node.protocols.learner import Learner
from lmsnet_node.protocols.messages import Payload
from lmsnet_node.protocols.neighbourhood import Neighbourhood
from lmsnet_node.sources.samples import Samples


class BridgeFree(Algorithm):
    """gap = w_k - w_l;  y_kl = (y_kl - y_lk) / 2 + gap;  w_k = step(w_k) - pull sum_l (y_kl + gap)."""

    is_replayable = True

    def __init__(self, learner: Learner, neighbourhood: Neighbourhood, pull: Callable[[int], float]) -> None:
        """`pull` takes the larger degree at a link's ends, which both ends know."""
        super().__init__(learner, neighbourhood)
        self._pull = pull
        self.restart()

    def restart(self) -> None:
        self._y: dict[NodeId, Array] = {}

    def fits(self, data: Payload) -> bool:
        *trials, taps = self.learner.state.shape
        return data.side is None and data.vector is not None and data.vector.shape == (*trials, 2 * taps)

    def round(self, number: int, samples: Samples) -> Round:
        view, w = self.neighbourhood.at(number), self.learner.state
        taps, zero = w.shape[-1], np.zeros_like(w)
        sends = [((k,), np.concatenate([w, self._y.get(k, zero)], axis=-1), None) for k in view.peers]
        heard = yield sends, view.peers

        y, force = {}, zero
        for k, data in heard.items():
            assert data.vector is not None
            gap = w - data.vector[..., :taps]
            y[k] = (self._y.get(k, zero) - data.vector[..., taps:]) / 2 + gap
            force = force + self._pull(max(view.own.degree, view.others[k].degree)) * (y[k] + gap)
        self._y = y
        errors = self.learner.learn(samples)
        self.learner.state = self.learner.state - force
        return errors


class Bridged(Algorithm):
    """gap = w_k - z_b;  y_kb += gap;  w_k = step(w_k) - pull sum_b (y_kb + gap);  z_b = mean(w_k + y_kb)."""

    def __init__(self, learner: Learner, neighbourhood: Neighbourhood, pull: float, election: Election) -> None:
        super().__init__(learner, neighbourhood)
        self._pull, self._election = pull, election
        self.restart()

    def restart(self) -> None:
        self._y: dict[NodeId, Array] = {}
        self._z: list[Array] = []  # empty until this node has served a round as a bridge

    def gossip(self, silent: frozenset[NodeId]) -> tuple[int, ...]:
        return self._election.report(silent)

    def hear_gossip(self, notes: tuple[int, ...]) -> bool:
        return self._election.merge(notes)

    def round(self, number: int, samples: Samples) -> Round:
        me, peers, w = self._election.node, self.neighbourhood.at(number).peers, self.learner.state
        elected = self._election.bridges()
        bridges = [k for k in peers if k in elected]
        group = peers if me in elected else ()
        own_z = self._z[0] if self._z else w
        heard = yield [(group, own_z, None)], bridges

        z = {k: data.vector for k, data in heard.items()} | ({me: own_z} if me in elected else {})
        gaps = {b: w - z_b for b, z_b in z.items()}
        self._y = {b: self._y.get(b, 0.0) + gap for b, gap in gaps.items()}
        errors = self.learner.learn(samples)
        w = self.learner.state = self.learner.state - self._pull * sum(self._y[b] + gaps[b] for b in gaps)
        heard = yield [((b,), w + self._y.get(b, 0.0), None) for b in bridges], group

        reports = [data.vector for data in heard.values() if data.vector is not None]
        self._z = [(sum(reports) + w + self._y[me]) / (len(reports) + 1)] if me in elected else []
        return errors
