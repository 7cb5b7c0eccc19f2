"""Keeps the D-LMS bridge set valid as nodes and links come and go."""

from collections.abc import Collection

from lmsnet_node.graph import Graph, NodeId, bridges_are_valid, choose_bridges, component

NOBODY = -1


class Election:
    """Each node floods a numbered report of its silent neighbours.

    The bridges are a function of the reports alone, so nodes agree once the flood has passed.
    On the wire, reports are flat triples of (reporter, number, silent neighbour).
    """

    def __init__(self, node: NodeId, graph: Graph, preferred: Collection[NodeId]) -> None:
        self.node, self._graph, self._preferred = node, graph, frozenset(preferred)
        self._reports: dict[NodeId, tuple[int, frozenset[NodeId]]] = {}
        self._bridges: frozenset[NodeId] | None = self._preferred

    def report(self, silent: frozenset[NodeId]) -> tuple[int, ...]:
        """Renumbering also overrules what this node said before it was restarted."""
        number, reported = self._reports.get(self.node, (0, frozenset()))
        if reported != silent:
            self._reports[self.node], self._bridges = (number + 1, silent), None
        return tuple(
            entry
            for reporter, (number, lost) in sorted(self._reports.items())
            for neighbour in sorted(lost) or [NOBODY]
            for entry in (reporter, number, neighbour)
        )

    def merge(self, notes: tuple[int, ...]) -> bool:
        heard: dict[tuple[NodeId, int], set[NodeId]] = {}
        for reporter, number, neighbour in zip(notes[::3], notes[1::3], notes[2::3], strict=False):
            if reporter in self._graph and 0 < number < 2**62:
                heard.setdefault((reporter, number), set()).update({neighbour} & {*self._graph[reporter]})
        is_news = False
        for (reporter, number), lost in heard.items():
            known_number, known = self._reports.get(reporter, (0, frozenset()))
            if (number, sorted(lost)) > (known_number, sorted(known)):
                self._reports[reporter], self._bridges, is_news = (number, frozenset(lost)), None, True
        return is_news

    def bridges(self) -> frozenset[NodeId]:
        if self._bridges is None:
            lost = {(k, other) for k, (_, silent) in self._reports.items() for other in silent}
            left = {
                k: [other for other in near if (k, other) not in lost and (other, k) not in lost]
                for k, near in self._graph.items()
            }
            ours = {k: left[k] for k in component(left, self.node)}
            kept = self._preferred.intersection(ours)
            self._bridges = kept if bridges_are_valid(ours, kept) else frozenset(choose_bridges(ours))
        return self._bridges
