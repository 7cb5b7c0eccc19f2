"""Self-centred clipping against neighbours that lie (after He, Karimireddy and Jaggi)."""

from collections.abc import Mapping

import numpy as np

from lmsnet_node.arrays import Array, PerLane, size
from lmsnet_node.errors import require_positive
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.base import Protocol, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView

SMALLEST_GAIN = 0.05  # of the running mean `pace`, which starts as a plain mean


class Clipped(Protocol):
    """Clipped diffusion is ATC in which no neighbour can pull a node much further than the node's own usual step.

        g_l = psi_l - psi_k
        w_k = psi_k + sum_l a_kl g_l min(1, radius pace / |g_l|)

    `pace` is a running mean of the length of the node's own step, |psi_k - w_k|.
    """

    most_exchanges = 1
    needs_lockstep = None

    def __init__(self, radius: float = 0.5) -> None:
        require_positive("radius", radius)
        self.radius = radius

    def start(self, node: NodeView) -> None:
        self.pace: PerLane = 0.0
        self.rounds = 0

    def round(self, node: NodeView) -> Round:
        psi = node.adapt(node.w)
        self.rounds += 1
        step_length = size(psi - node.w) ** 0.5
        gain = max(SMALLEST_GAIN, 1 / self.rounds)
        self.pace = self.pace + gain * (step_length - self.pace)
        heard = yield Share(psi, when=node.listeners)
        limit = self.radius * self.pace
        distances = size(heard.values - psi) ** 0.5
        return heard.mix(limit / (np.maximum(distances, limit) + 1e-300))

    def joins_with(self, node: NodeId, own: Array, offers: Mapping[NodeId, Array]) -> list[Array]:
        """Start from the median, which a single liar cannot move beyond the others."""
        if len(offers) == 1:  # a lone neighbour cannot be outvoted
            return [own]
        states = list(offers.values())
        if len(states) % 2 == 0:
            states.append(own)
        median = np.sort(np.array(states), axis=0)[len(states) // 2]
        return [median]
