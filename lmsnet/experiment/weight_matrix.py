"""Combination weights that are given as a matrix, or as the weights of a graph's links."""

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require
from lmsnet_node.settings import Layout

TOLERANCE = 2e-3  # of a sum, since people type 0.333


def check_matrix(rows: list[list[float]], layout: Layout) -> None:
    """Row k holds what node k gives to each node. Its own entry may be left 0, and is whatever remains."""
    count = len(rows)
    require(all(len(row) == count for row in rows), f"weights has {count} rows; each must have {count} entries")
    layout.require_one_each("weights", count)
    matrix = np.array(rows)
    own, sums = matrix.diagonal(), matrix.sum(axis=1)
    for k, other in np.argwhere(matrix < 0)[:1]:
        raise BadInput(f"weights[{k}][{other}] is {matrix[k, other]:g}; no weight may be negative")
    for k in np.flatnonzero((sums > 1 + TOLERANCE) | ((own > 0) & (sums < 1 - TOLERANCE)))[:1]:
        is_transposed = np.allclose(matrix.sum(axis=0), 1, atol=TOLERANCE)
        fix = "its columns do, so transpose it" if is_transposed else "it holds what that node gives to each"
        raise BadInput(f"row {k} of weights sums to {sums[k]:g}, and must sum to 1; {fix}")
    for k, other in np.argwhere(matrix).tolist() if layout.whole else ():
        require(
            k == other or other in layout.graph[k],
            f"weights[{k}][{other}] is {matrix[k, other]:g}, but no link joins these nodes; add it to network.edges",
        )


def of_link_weights(given: Array) -> Array | None:
    """The combination that a weighted adjacency matrix stands for; None if its links are all 1.

    Weights that leave each node a rest are taken as they are. Larger ones are strengths, as in Metropolis' rule:
    a link gets its strength over the larger total of its ends, counting the strongest link for the node itself.
    """
    links = given * (1 - np.eye(len(given)))
    if np.isin(links, (0, 1)).all():
        return None
    is_transposed = np.allclose(given.sum(axis=0), 1, atol=TOLERANCE) and not np.allclose(
        given.sum(axis=1), 1, atol=TOLERANCE
    )
    require(not is_transposed, "the columns of graph sum to 1, but row k must hold what node k gives; transpose it")
    totals = links.sum(axis=1)
    return links if totals.max() <= 1 + TOLERANCE else links / (np.maximum.outer(totals, totals) + links.max())
