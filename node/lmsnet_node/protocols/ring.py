"""Rings: one estimate, the token, visits the nodes in the order of their ids, one lap a round."""

import numpy as np

from lmsnet_node.arrays import inner, scale
from lmsnet_node.errors import require
from lmsnet_node.protocols.base import Protocol, ProtocolChoice, Reach, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView

ONE_TOKEN = "each node has to wait for the one token"


class Incremental(Protocol):
    """w_k = step(token)."""

    reach, most_exchanges, carries_moments, is_replayable = Reach.RING, 1, True, False
    default_rule, only_rules = "uniform", ("uniform", "relative-variance")
    needs_lockstep = ONE_TOKEN
    splits_the_step = True  # a lap makes one step in all, so that one mu means one convergence rate in every protocol

    def round(self, node: NodeView) -> Round:
        heard = yield Share(node.w)
        return node.adapt(heard.received[0])

    @classmethod
    def check(cls, choice: ProtocolChoice) -> None:
        require(
            choice.weights == "uniform" or choice.has_step,
            f"the ring weights a node through its step, and {choice.filter} has none; use uniform weights",
        )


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
