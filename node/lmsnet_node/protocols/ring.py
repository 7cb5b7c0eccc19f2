"""Rings: one estimate, the token, visits the nodes in the order of their ids, one lap a round."""

from typing import TYPE_CHECKING

import numpy as np

from lmsnet_node.arrays import inner, scale
from lmsnet_node.errors import require
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.base import Protocol, Reach, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView

if TYPE_CHECKING:
    from lmsnet_node.settings import Method, Plan

ONE_TOKEN = "each node has to wait for the one token"


class Incremental(Protocol):
    """w_k = step(token)."""

    reach, most_exchanges, carries_moments, is_replayable = Reach.RING, 1, True, False
    default_rule, only_rules = "uniform", ("uniform", "relative-variance")
    needs_lockstep = ONE_TOKEN

    def round(self, node: NodeView) -> Round:
        heard = yield Share(node.w)
        return node.adapt(heard.received[0])

    @classmethod
    def check(cls, method: "Method") -> None:
        require(
            method.weights == "uniform" or method.has_step,
            f"the ring weights a node through its step, and {method.filter} has none; use uniform weights",
        )

    @classmethod
    def step_share(cls, plan: "Plan", node: NodeId) -> float:
        """A lap makes one step in all, so that one mu means one convergence rate in every protocol."""
        return plan.shares[node]


class Convex(Protocol):
    """w_k = step(h w_k + (1 - h) token).

    Unless `mix` fixes it, h = 1 / (1 + exp(-mix_gain |token - w_k|^2)), which shuts out a wild token.
    """

    reach, most_exchanges, default_rule, is_replayable = Reach.RING, 1, None, False
    needs_lockstep = ONE_TOKEN

    def __init__(self, mix: float | None = None, mix_gain: float = 100.0) -> None:
        self.mix, self.mix_gain = mix, mix_gain

    def round(self, node: NodeView) -> Round:
        heard = yield Share(node.w)
        gap = heard.received[0] - node.w
        h = 1 / (1 + np.exp(-self.mix_gain * inner(gap, gap))) if self.mix is None else self.mix
        return node.adapt(node.w + scale(gap, 1 - h))
