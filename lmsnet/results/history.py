"""The estimates and combination weights of every so many rounds, which `[run] history` asks for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.base import Reach
from lmsnet_node.settings import Plan


@dataclass
class History:
    """As each kept round ended; of several trials, the mean. NaN where a node did not do that round."""

    rounds: Array
    estimates: Array  # (rounds, nodes, taps), in raw units
    combination: Array | None = None  # (rounds, nodes, nodes): [i, k, l] is what k gave l, if a rule decides that

    @classmethod
    def of(cls, plan: Plan) -> "History | None":
        if not plan.run.history:
            return None
        rounds, nodes = np.arange(0, plan.run.rounds or 0, plan.run.history), len(plan.layout.nodes)
        estimates: Array = np.full((len(rounds), nodes, plan.model.taps), np.nan, plan.model.dtype)
        has_rule = plan.reach is Reach.GRAPH and plan.method.weights
        return cls(rounds, estimates, np.full((len(rounds), nodes, nodes), np.nan) if has_rule else None)

    def add(self, round_: int, node: NodeId, weights: Array, peers: Sequence[NodeId], given: Array | None) -> None:
        """`given` is what the node gave to each of `peers`. If it did a round twice, the first time counts."""
        at = int(self.rounds.searchsorted(round_))
        if node < 0 or round_ not in self.rounds[at : at + 1] or not np.isnan(self.estimates[at, node, 0]):
            return
        self.estimates[at, node] = weights
        if self.combination is not None and given is not None:
            row = self.combination[at, node]
            row[:] = 0
            row[list(peers)], row[node] = given, 1 - given.sum()

    def merge(self, other: "History", share: float) -> None:
        """Average with another batch, which makes up `share` of all trials so far."""
        self.estimates += share * (other.estimates - self.estimates)
        if self.combination is not None and other.combination is not None:
            self.combination += share * (other.combination - self.combination)
