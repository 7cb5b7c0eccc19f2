"""D-LMS (Mateos, Schizas and Giannakis): consensus by multipliers y, in a form that survives loss.

The multipliers of a link must cancel, or the consensus point is biased for good. So they are exchanged,
not inferred from symmetry, and one is zeroed whenever its message is missed. `pull` is mu * c.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, zeros_by_link
from lmsnet_node.errors import require, require_range
from lmsnet_node.graph import Graph, Layout, NodeId, bridges_are_valid, choose_bridges, component
from lmsnet_node.protocols.base import NetworkFacts, Protocol, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView

NOBODY = -1
# The default of mu * c, times the largest degree. A filter with no step, such as RLS, takes large steps at first.
DEFAULT_PULL, DEFAULT_PULL_WITHOUT_STEP = 0.5, 0.1
MULTIPLIERS_CANCEL = "its multipliers cancel only if both ends of a link use the same round's"


def pull_of(penalty: float | None, mu: float | None, degree: int | Array) -> float | Array:
    """Return mu * c for the penalty c. `mu` is None if the filter has no step, and `degree` is the largest degree."""
    if penalty is not None:
        return penalty * (mu or 1.0)
    return (DEFAULT_PULL if mu else DEFAULT_PULL_WITHOUT_STEP) / np.maximum(degree, 1)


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


class BridgeFree(Protocol):
    """gap = w_k - w_l;  y_kl = (y_kl - y_lk) / 2 + gap;  w_k = step(w_k) - pull sum_l (y_kl + gap)."""

    most_exchanges, default_rule, needs_lockstep = 1, None, MULTIPLIERS_CANCEL

    def __init__(self, layout: Layout, penalty: float | None = None, mu: float | None = None) -> None:
        self.penalty = penalty
        self.mu = mu
        is_fixed = layout.whole and not layout.motion
        self.fixed_pull = float(pull_of(penalty, mu, layout.largest_degree)) if is_fixed else None

    def start(self, node: NodeView) -> None:
        self.y = zeros_by_link(node.degree, node.w)

    def round(self, node: NodeView) -> Round:
        # Where the largest degree is not known, both ends of a link at least know the larger of theirs.
        pull = self.fixed_pull or pull_of(
            self.penalty, self.mu, np.maximum(node.links.own.degree, node.links.others.degree)
        )
        heard = yield Share(node.w, per_link=self.y, leverage=pull)
        gap = node.w - heard.values
        self.y = heard.where_arrived((self.y - heard.per_link) * 0.5 + gap)
        return node.adapt(node.w) - (pull * (self.y + gap)).sum(0)


class Bridged(Protocol):
    """gap = w_k - z_b;  y_kb += gap;  w_k = step(w_k) - pull sum_b (y_kb + gap);  z_b = mean(w_k + y_kb).

    b runs over the bridges among a node and its neighbours, and the mean over a bridge and its neighbours.
    """

    most_exchanges, default_rule, needs_whole_graph, is_replayable = 2, None, True, False
    needs_lockstep = MULTIPLIERS_CANCEL

    def __init__(
        self, layout: Layout, bridges: list[int], penalty: float | None = None, mu: float | None = None
    ) -> None:
        self.pull = float(pull_of(penalty, mu, layout.largest_degree))
        self.graph = layout.graph
        self.planned = bridges
        self.election: Election | None = None

    def start(self, node: NodeView) -> None:
        # Only a single node ever hears gossip. For a group, any member's election gives the planned bridges.
        self.election = self.election or Election(int(node.id.flat[0]), self.graph, self.planned)
        self.elected: frozenset[NodeId] | None = None
        self.y: Any = 0.0
        self.own_y: Any = 0.0
        self.z: Any = 0.0
        self.served: Any = False  # as a bridge, in the last round

    def round(self, node: NodeView) -> Round:
        is_bridge, to_bridges = self._roles(node)
        z = self.z if self.served is is_bridge else np.where(self.served, self.z, node.w)
        heard = yield Share(z, to=is_bridge, expects=to_bridges)

        gaps, own_gap = node.w - heard.values, node.w - z
        self.y, self.own_y = heard.where_arrived(self.y + gaps), is_bridge * (self.own_y + own_gap)
        w = node.adapt(node.w) - self.pull * (
            heard.where_arrived(self.y + gaps).sum(0) + is_bridge * (self.own_y + own_gap)
        )
        node.offer(w)
        heard = yield Share(per_link=w + self.y, to=to_bridges, expects=is_bridge)

        self.z, self.served = (heard.per_link.sum(0) + w + self.own_y) / (heard.arrived.sum(0) + 1), is_bridge
        return w

    def _roles(self, node: NodeView) -> list[Any]:
        """Whether the node is a bridge, and which of its neighbours are."""
        assert self.election
        if (elected := self.election.bridges()) is not self.elected:
            self.elected, self.roles = elected, [np.isin(ids, list(elected)) for ids in (node.id, node.neighbours)]
        return self.roles

    def gossip(self, silent: frozenset[NodeId]) -> tuple[int, ...]:
        assert self.election
        return self.election.report(silent)

    def hear_gossip(self, notes: tuple[int, ...]) -> bool:
        assert self.election
        return self.election.merge(notes)

    @classmethod
    def defaults(cls, network: NetworkFacts) -> Mapping[str, object]:
        graph = network.layout.graph
        given = network.bridges
        for bridge in given or ():
            require_range("an entry of bridges", bridge, 0, len(graph) - 1)
        if given is not None:
            require(
                bridges_are_valid(graph, given),
                f"bridges is {given}, but their groups must cover every node and overlap in one chain; "
                f"{choose_bridges(graph)} would do",
            )
        return {"bridges": sorted(set(given or choose_bridges(graph)))}
