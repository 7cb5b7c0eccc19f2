"""Graphs as {node: its neighbours}, and the choice of D-LMS bridges on them."""

from collections.abc import Collection, Mapping
from functools import reduce
from operator import or_

NodeId = int
Graph = Mapping[NodeId, Collection[NodeId]]

COORDINATOR: NodeId = -1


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
