"""The layout of a network, graphs as {node: its neighbours}, and the choice of D-LMS bridges on them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_

from lmsnet_node.errors import require

NodeId = int
Graph = Mapping[NodeId, Collection[NodeId]]

COORDINATOR: NodeId = -1


@dataclass(frozen=True)
class Motion:
    """Nodes cross the unit square in straight lines and bounce off its walls."""

    speed: float  # side lengths per round
    radius: float  # radio range


@dataclass(frozen=True)
class Layout:
    """Who is linked to whom. A node started by hand knows only its own links."""

    nodes: list[NodeId]
    edges: list[list[NodeId]]
    whole: bool = True
    diameter: int = 8
    motion: Motion | None = None

    @cached_property
    def graph(self) -> dict[NodeId, list[NodeId]]:
        near: dict[NodeId, set[NodeId]] = {node: set() for node in self.nodes}
        for a, b in self.edges:
            near[a].add(b)
            near[b].add(a)
        return {node: sorted(others) for node, others in near.items()}

    @cached_property
    def largest_degree(self) -> int:
        return max(map(len, self.graph.values()))

    @classmethod
    def around(cls, node: NodeId, peers: Collection[NodeId]) -> "Layout":
        return cls(sorted([node, *peers]), [[node, peer] for peer in sorted(peers)], whole=False)

    def require_one_each(self, key: str, entries: int) -> None:
        """A list by id may go on beyond the ids that a node started by hand knows of."""
        count = max(self.nodes) + 1
        require(
            entries == count or (entries > count and not self.whole),
            f"{key} has {entries} entries for {count} nodes; give one for each" + ", by id from 0" * (not self.whole),
        )


def label(node: NodeId) -> str:
    return "the coordinator" if node == COORDINATOR else f"node {node}"


def as_written(node: NodeId) -> int | str:
    """In files and commands."""
    return "coordinator" if node == COORDINATOR else node


def component(graph: Graph, start: NodeId) -> set[NodeId]:
    reached, frontier = {start}, [start]
    while frontier:
        fresh = set(graph[frontier.pop()]) - reached
        reached |= fresh
        frontier += fresh
    return reached


def diameter(graph: Graph) -> int:
    """Of a connected graph. All searches spread at once, as bits, which on a long ring is twenty times faster."""
    near = {node: list(others) for node, others in graph.items()}
    reached, hops = {node: 1 << at for at, node in enumerate(near)}, 0
    while min(reached.values()) < (1 << len(near)) - 1:
        reached = {node: reduce(or_, map(reached.__getitem__, others), reached[node]) for node, others in near.items()}
        hops += 1
    return hops


def bridges_are_valid(graph: Graph, bridges: Collection[NodeId]) -> bool:
    """True if the bridges' groups cover every node and overlap in one chain."""
    used = {k: [n for n in near if k in bridges or n in bridges] for k, near in graph.items()}
    return any(b in graph for b in bridges) and len(component(used, min(graph))) == len(graph)


def choose_bridges(graph: Graph) -> list[NodeId]:
    """Greedily, on a connected graph: add the overlapping group that covers most; ties to the lowest id."""
    groups = {k: {k, *graph[k]} for k in sorted(graph)}
    bridges = [max(groups, key=lambda k: len(groups[k]))]
    covered = set(groups[bridges[0]])
    while len(covered) < len(groups):
        overlapping = (k for k in groups if groups[k] & covered)
        bridges.append(max(overlapping, key=lambda k: len(groups[k] - covered)))
        covered |= groups[bridges[-1]]
    return sorted(bridges)
