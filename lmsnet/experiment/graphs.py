"""A networkx graph or an adjacency matrix in place of a [network] table."""

from typing import Any

import networkx as nx
import numpy as np

from lmsnet.experiment.definition import Experiment
from lmsnet.experiment.weight_matrix import of_link_weights
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, require_range

FORMS = "give a networkx graph, or a square adjacency matrix"


def with_graph(experiment: Experiment, graph: Any, has_data: bool) -> Experiment:
    """Named nodes are sensors of the data. Other labels, such as a grid's pairs, count in sorted order."""
    if isinstance(graph, nx.Graph):
        require(not graph.is_directed(), "the graph is directed, and links work both ways; use graph.to_undirected()")
        require_range("the number of nodes", len(graph), 1, limits.NODES)
        labels = sorted(graph)
        linked = nx.to_numpy_array(graph, labels, weight=None) > 0
        strengths = _numbers(nx.to_numpy_array(graph, labels, multigraph_weight=max))
    else:
        strengths = _numbers(graph.toarray() if hasattr(graph, "toarray") else graph)
        labels, linked = list(range(len(strengths))), (strengths != 0) | (strengths.T != 0)
        for k, other in np.argwhere(linked & (strengths == 0))[:1] if np.isin(strengths, (0, 1)).all() else ():
            raise BadInput(
                f"graph[{other}, {k}] is 1 and graph[{k}, {other}] is 0, but links work both ways; add graph.T"
            )
    ends = [label if has_data and isinstance(label, str) else at for at, label in enumerate(labels)]
    pairs = np.argwhere(np.triu(linked, 1)).tolist()
    experiment = experiment.set("network.edges", [[ends[a], ends[b]] for a, b in pairs]).set("network.nodes", len(ends))
    if (weights := of_link_weights(strengths)) is not None:
        return experiment.set("network.link_weights", [[weights[a, b], weights[b, a]] for a, b in pairs])
    return experiment


def _numbers(matrix: Any) -> Array:
    try:
        numbers = np.asarray(matrix, float)
    except (TypeError, ValueError):
        raise BadInput(f"graph is a {type(matrix).__name__} that holds no matrix of numbers; {FORMS}") from None
    require(numbers.ndim == 2 and len(numbers) == numbers.shape[1] > 0, f"graph has the shape {numbers.shape}; {FORMS}")
    require(
        (np.isfinite(numbers) & (numbers >= 0)).all(), "graph holds a weight that is negative or not finite; correct it"
    )
    return numbers
