"""Multitask diffusion (after Chen, Richard and Sayed), in a form with one exchange."""

from collections.abc import Mapping

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require_range
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.base import NetworkFacts, Protocol, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView


class Multitask(Protocol):
    """Multitask diffusion is ATC among clusters of nodes that learn different things, and so mix little with others.

        w_k = psi_k + sum_l t_kl a_kl (psi_l - psi_k)

    The tie t_kl is 1 within a cluster, and `coupling` between two clusters.
    """

    most_exchanges = 1
    carries_moments = True
    needs_lockstep = None

    def __init__(self, clusters: list[int | str] | None = None, coupling: float = 0.0) -> None:
        require_range("coupling", coupling, 0, 1)
        self.clusters = np.array(clusters)
        self.coupling = coupling

    def start(self, node: NodeView) -> None:
        is_in_own_cluster = self.clusters[node.neighbours] == self.clusters[node.id]
        self.ties = np.where(is_in_own_cluster, 1.0, self.coupling)

    def round(self, node: NodeView) -> Round:
        heard = yield Share(node.adapt(node.w))
        return heard.mix(self.ties)

    def joins_with(self, node: NodeId, own: Array, offers: Mapping[NodeId, Array]) -> list[Array]:
        """Start from the node's own cluster, or else from its own saved state, and only then from other clusters."""
        from_own_cluster = [offer for k, offer in offers.items() if self.clusters[k] == self.clusters[node]]
        if from_own_cluster:
            return from_own_cluster
        if own.any():
            return [own]
        return list(offers.values())

    @classmethod
    def defaults(cls, network: NetworkFacts) -> Mapping[str, object]:
        """By default the nodes of a signal that have the same truth form a cluster."""
        clusters = network.labels_by_truth() if network.clusters is None else network.clusters
        if clusters is None:
            raise BadInput("multitask needs clusters: a label per node")
        network.layout.require_one_each("clusters", len(clusters))
        return {"clusters": clusters}
