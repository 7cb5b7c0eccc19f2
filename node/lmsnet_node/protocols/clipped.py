"""Self-centred clipping against neighbours that lie (after He, Karimireddy and Jaggi)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, size
from lmsnet_node.errors import require_positive
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.base import Protocol, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView


class Clipped(Protocol):
    """g_l = psi_l - psi_k;  w_k = psi_k + sum_l a_kl g_l min(1, radius pace / |g_l|);  pace is the usual |psi - w|."""

    most_exchanges, needs_lockstep = 1, None

    def __init__(self, radius: float = 0.5) -> None:
        require_positive("radius", radius)
        self.radius = radius

    def start(self, node: NodeView) -> None:
        self.pace: Any = 0.0
        self.rounds = 0

    def round(self, node: NodeView) -> Round:
        psi = node.adapt(node.w)
        self.rounds += 1
        self.pace = self.pace + max(0.05, 1 / self.rounds) * (size(psi - node.w) ** 0.5 - self.pace)
        heard = yield Share(psi, when=node.listeners)
        reach = self.radius * self.pace
        return heard.mix(reach / (np.maximum(size(heard.values - psi) ** 0.5, reach) + 1e-300))

    def joins_with(self, node: NodeId, own: Array, offers: Mapping[NodeId, Array]) -> list[Array]:
        """The median, which a single liar cannot move beyond the others. A lone neighbour cannot be outvoted."""
        if len(offers) == 1:
            return [own]
        states = np.array([*offers.values(), *[own] * (len(offers) % 2 == 0)])
        return [np.sort(states, axis=0)[len(states) // 2]]
