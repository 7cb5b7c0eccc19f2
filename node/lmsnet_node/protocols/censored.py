"""Event-triggered diffusion (after Wang, Tay and Hu), with a threshold that follows the node's own steps."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import size
from lmsnet_node.errors import require_range
from lmsnet_node.protocols.base import Protocol, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView

LONGEST_SILENCE = 19  # rounds
ROUNDING = 1e-24  # is no news, even from a node that has had no sample


class Censored(Protocol):
    """ATC, in which a node sends only if |psi - what it last sent|^2 > censor_above * the usual |psi - w|^2."""

    most_exchanges, needs_lockstep, may_stay_silent = 1, None, True

    def __init__(self, censor_above: float = 3.0) -> None:
        require_range("censor_above", censor_above, 0)
        self.censor_above = censor_above

    def start(self, node: NodeView) -> None:
        self.last = node.w
        self.pace: Any = 0.0
        self.silence: Any = LONGEST_SILENCE

    def round(self, node: NodeView) -> Round:
        psi = node.adapt(node.w)
        self.pace = self.pace + 0.05 * (size(psi - node.w) - self.pace)
        has_news = size(psi - self.last) > self.censor_above * self.pace + ROUNDING * size(psi)
        speaks = has_news | (self.silence >= LONGEST_SILENCE)
        self.last, self.silence = np.where(speaks, psi, self.last), np.where(speaks, 0, self.silence + 1)
        heard = yield Share(psi, when=speaks if node.listeners is True else speaks & node.listeners)
        return heard.mix()
