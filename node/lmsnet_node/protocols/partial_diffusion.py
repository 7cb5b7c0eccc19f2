"""Partial diffusion (Arablouei, Werner, Huang and Doğançay)."""

import numpy as np

from lmsnet_node.errors import require, require_range
from lmsnet_node.protocols.base import Protocol, ProtocolChoice, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView


class PartialDiffusion(Protocol):
    """ATC on one block of `sent_taps` taps in each round, in turn. The other taps keep psi_k."""

    most_exchanges, needs_lockstep = 1, "the round's number names the taps that a message holds"

    def __init__(self, taps: int, sent_taps: int = 1) -> None:
        require_range("sent_taps", sent_taps, 1, taps)
        self.block_of_tap = np.arange(taps) // sent_taps

    def round(self, node: NodeView) -> Round:
        is_sent = self.block_of_tap == node.round % (self.block_of_tap[-1] + 1)
        psi = node.adapt(node.w)
        heard = yield Share(node.claim(psi)[..., is_sent], coded=True)
        estimates = np.repeat(psi[None], node.degree, axis=0)
        estimates[..., is_sent] = heard.values
        heard.decode(psi, estimates)
        return heard.mix(is_sent)

    @classmethod
    def check(cls, choice: ProtocolChoice) -> None:
        require("sent_taps" not in choice.by_node, "all nodes must send the same taps; give sent_taps a single number")
