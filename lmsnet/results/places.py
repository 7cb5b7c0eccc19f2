"""Where to draw the nodes of a network."""

import networkx as nx
import numpy as np

from lmsnet.store.folder import Entry
from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.round.neighbourhood import positions

MOST_SPRUNG = 24  # nodes


def places_of(entry: Entry, round_: int = 0) -> Array:
    """(nodes, 2)."""
    layout = entry.plan.layout
    if layout.motion:
        return positions(layout.motion, len(layout.nodes), entry.plan.run.seed, round_)
    return np.array(entry.places) if entry.places else laid_out(layout.graph)


def laid_out(neighbours: dict[NodeId, list[NodeId]]) -> Array:
    """In the order of the keys. A ring, or a graph that is in pieces, goes round a circle."""
    graph, nodes = nx.Graph(neighbours), list(neighbours)
    is_ring = all(map(graph.has_edge, nodes, nodes[1:] + nodes[:1]))
    if len(nodes) <= 2 or is_ring or not nx.is_connected(graph):
        placed = nx.circular_layout(nodes)
    else:
        # Classical scaling of hop distances, which unfolds grids and lines, with a little repulsion after.
        lengths = dict(nx.shortest_path_length(graph))
        hops = np.array([[lengths[a][b] for b in nodes] for a in nodes])
        centring = np.eye(len(graph)) - 1 / len(graph)
        values, vectors = np.linalg.eigh(-centring @ hops**2 @ centring / 2)
        start = vectors[:, :-3:-1] * np.sqrt(abs(values[:-3:-1]))
        start = start / abs(start).max() + 0.01 * np.random.default_rng(0).standard_normal(start.shape)
        placed = dict(zip(nodes, start, strict=True))
        if len(graph) <= MOST_SPRUNG:
            placed = nx.spring_layout(graph, pos=placed, seed=0)
    return np.array([placed[k] for k in nodes])
