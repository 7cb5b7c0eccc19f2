"""Builds the graph of a [network] table."""

from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise
from math import ceil, log, sqrt
from pathlib import Path

import numpy as np

from lmsnet.experiment.tables import Network
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, require_range, suggest
from lmsnet_node.graph import component, diameter
from lmsnet_node.settings import Layout, Motion
from lmsnet_node.streams import Seeds

ATTEMPTS = 200
Pairs = Iterable[tuple[int, int]]


def build_layout(network: Network, names: Sequence[str], seed: int, places: Array | None) -> Layout:
    count = len(names)
    if network.topology == "mobile":
        require_range("the number of mobile nodes", count, 1, limits.MOBILE_NODES)
    if network.topology in ("complete", "random"):
        links = int(count * (count - 1) / 2 * (1 if network.topology == "complete" else network.probability or 0))
        require(links <= limits.LINKS, f"this graph has {links:,} links, and the limit is {limits.LINKS:,}")
    pairs = _pairs(network, names) if network.edges is not None else _generated(network, count, seed, places)
    edges = sorted(map(list, {(int(min(pair)), int(max(pair))) for pair in pairs if pair[0] != pair[1]}))
    require_range("the number of links", len(edges), 0, limits.LINKS)
    graph = Layout(list(range(count)), edges).graph
    if len(component(graph, 0)) < count:
        cut_off = min((sorted(component(graph, node)) for node in graph), key=len)
        raise BadInput(
            f"the network is not connected: no link joins {'nodes' if len(cut_off) > 1 else 'node'} "
            f"{', '.join(map(str, cut_off[:12]))} to the rest; add one to network.edges"
        )
    if network.topology == "mobile":
        return Layout(list(range(count)), edges, motion=Motion(network.speed, network.radius))
    return Layout(list(range(count)), edges, diameter=diameter(graph))


def link_matrix(network: Network, names: Sequence[str]) -> list[list[float]] | None:
    """`link_weights` as a matrix of combination weights."""
    if not network.link_weights:
        return None
    matrix = np.zeros((len(names), len(names)))
    for (a, b), pair in zip(_pairs(network, names), network.link_weights, strict=True):
        matrix[a, b], matrix[b, a] = pair
    return matrix.tolist()


def _pairs(network: Network, names: Sequence[str]) -> list[tuple[int, int]]:
    def node(end: int | str) -> int:
        if isinstance(end, str):
            require(end in names, f"network.edges names the sensor {end!r}; {suggest(end, names)}")
            return names.index(end)
        require_range("a node in network.edges", end, 0, len(names) - 1)
        return end

    return [(node(a), node(b)) for a, b in network.edges or []]


def _generated(network: Network, count: int, seed: int, places: Array | None) -> Pairs:
    """Only the irregular ones need networkx, which is slow to load."""
    match network.topology:
        case "line":
            return pairwise(range(count))
        case "star":
            return ((0, node) for node in range(count))
        case "complete" | "mobile":
            return combinations(range(count), 2)
        case "grid":
            columns = min(network.columns or ceil(sqrt(count)), count)
            across = [(node - 1, node) for node in range(count) if node % columns]
            return across + [(node - columns, node) for node in range(columns, count)]
        case "random":
            return _random(count, network.probability, seed)
        case "nearest":
            assert places is not None
            return _nearest(places, network.neighbours)
    return pairwise([*range(count), 0])


def _random(count: int, probability: float | None, seed: int) -> Pairs:
    import networkx as nx

    chance = min(1.0, 1.5 * log(count + 1) / count) if probability is None else probability
    for attempt in range(ATTEMPTS):
        if nx.is_connected(graph := nx.fast_gnp_random_graph(count, chance, seed=seed * ATTEMPTS + attempt)):
            return graph.edges
    raise BadInput(f"network.probability is {chance}, which gave no connected graph in {ATTEMPTS} draws; raise it")


def _nearest(places: Array, neighbours: int) -> Pairs:
    """Each node's nearest few, and the shortest links that join any islands."""
    import networkx as nx

    distances = np.linalg.norm(places[:, None] - places, axis=-1) + 1e-12
    np.fill_diagonal(distances, np.inf)
    graph = nx.empty_graph(len(places))
    for node, order in enumerate(np.argsort(distances, kind="stable")):
        graph.add_edges_from((node, other) for other in order[:neighbours].tolist())
    if not nx.is_connected(graph):
        graph.add_edges_from(nx.minimum_spanning_edges(nx.from_numpy_array(distances), data=False))
    return graph.edges


def find_places(network: Network, names: Sequence[str], seed: int, folder: Path, recorded: bool) -> Array | None:
    """(nodes, 2), where positions are given or needed."""
    given = network.positions
    if given is None:
        if network.topology != "nearest":
            return None
        require(not recorded, "topology nearest needs network.positions: a CSV file, or a pair for each sensor")
        return Seeds(seed).generator("places").random((len(names), 2))
    if isinstance(given, str):
        from lmsnet.data.files import read_positions

        given = read_positions(folder / given)
    if isinstance(given, dict):
        for name in names:
            require(name in given, f"network.positions lacks the sensor {name!r}; add it")
        given = [given[name] for name in names]
    require(
        len(given) == len(names) and all(len(place) == 2 for place in given),
        f"network.positions must hold one [x, y] for each of the {len(names)} nodes; it has {len(given)} entries",
    )
    return np.array(given, float)
