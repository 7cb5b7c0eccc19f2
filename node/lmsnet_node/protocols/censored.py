"""Event-triggered diffusion (after Wang, Tay and Hu), with a threshold that follows the node's own steps."""

import numpy as np

from lmsnet_node.arrays import Array, PerLane, size
from lmsnet_node.errors import require_range
from lmsnet_node.protocols.base import Protocol, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView

LONGEST_SILENCE = 19  # after so many silent rounds a node sends, even if it has no news
ROUNDING = 1e-24  # a change below this share of |psi|^2 is no news, even from a node that has had no sample
GAIN = 0.05  # of the running mean `pace`


class Censored(Protocol):
    """Censored diffusion is ATC in which a node sends only when its estimate has moved enough to be news:

        |psi_k - what it last sent|^2 > censor_above * pace

    `pace` is a running mean of the squared length of the node's own step, |psi_k - w_k|^2.
    """

    most_exchanges = 1
    needs_lockstep = None
    may_stay_silent = True

    def __init__(self, censor_above: float = 3.0) -> None:
        require_range("censor_above", censor_above, 0)
        self.censor_above = censor_above

    def start(self, node: NodeView) -> None:
        self.last_sent = node.w
        self.pace: PerLane = 0.0
        self.silence: int | Array = LONGEST_SILENCE  # the rounds since it last sent

    def round(self, node: NodeView) -> Round:
        psi = node.adapt(node.w)
        self.pace = self.pace + GAIN * (size(psi - node.w) - self.pace)
        has_news = size(psi - self.last_sent) > self.censor_above * self.pace + ROUNDING * size(psi)
        speaks = has_news | (self.silence >= LONGEST_SILENCE)
        self.last_sent = np.where(speaks, psi, self.last_sent)
        self.silence = np.where(speaks, 0, self.silence + 1)
        heard = yield Share(psi, when=speaks if node.listeners is True else speaks & node.listeners)
        return heard.mix()
