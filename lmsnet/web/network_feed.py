"""The pictures of a permanent network, from the answers that `status` shows."""

import time
from collections import deque
from dataclasses import replace

import numpy as np

from lmsnet.report.shared import in_db
from lmsnet.results.health import duration, name_of, troubles
from lmsnet.results.places import laid_out
from lmsnet.results.tables import count
from lmsnet.web.feed import (
    BARRED,
    DOWN,
    LIVE,
    Curve,
    Detail,
    Feed,
    NodeMark,
    Picture,
    Place,
    fitted,
    neighbour_facts,
    weights_by_input,
)
from lmsnet_deploy.status import Link, link_between
from lmsnet_deploy.status_client import Answers, StatusClient
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime.addresses import Address
from lmsnet_node.runtime.status import SOUND, UNREACHABLE, Neighbour, NodeStatus

KEPT_LOOKS = 1800
KEPT_MARKS = 100


class NetworkFeed(Feed):
    """Makes the pictures of a permanent network, on which the page cannot act.

    The nodes report only their present error. So the curves begin with the page's server, and cover about the last
    half hour.
    """

    every_s = 1.0

    def __init__(self, network: StatusClient, title: str) -> None:
        super().__init__(title)
        self._network = network
        self._began_at = time.monotonic()
        # For each of the latest looks, its time and the nodes' errors.
        self._minutes: deque[float] = deque(maxlen=KEPT_LOOKS)
        self._levels_db: deque[dict[NodeId, float]] = deque(maxlen=KEPT_LOOKS)
        self._marks: deque[tuple[float, str]] = deque(maxlen=KEPT_MARKS)
        self._states: dict[NodeId, str] = {}  # as of the last look
        self._graph: dict[NodeId, list[NodeId]] = {}
        self._places: list[Place] = []  # of that graph's nodes

    def look(self, watched: list[NodeId]) -> Picture:
        answers = self._network.look(in_detail=watched)
        nodes = answers.nodes
        self._remember(nodes)
        by_node, mean = self._curves(list(nodes))
        links = self._links(nodes)
        well = sum(node.status in SOUND for node in nodes.values())
        return replace(
            self.picture,
            condition=f"{well} of {len(nodes)} nodes are well",
            nodes=self._nodes(answers, links),
            links=links,
            axis="minutes since watching began",
            span=(self._minutes[0] // 1, self._minutes[-1] // 1 + 1),
            curve=mean,
            by_node=by_node,
            marks=list(self._marks),
            details={k: _detail(nodes[k]) for k in watched if k in nodes},
            notes=troubles(answers),
        )

    def _remember(self, nodes: dict[NodeId, NodeStatus]) -> None:
        """Add the nodes' errors to the history, and a mark for each whose state has changed."""
        minutes = (time.monotonic() - self._began_at) / 60
        self._minutes.append(minutes)
        self._levels_db.append({k: node.mse_db for k, node in nodes.items() if node.mse_db is not None})
        for k, node in nodes.items():
            if k in self._states and node.status != self._states[k]:
                self._marks.append((minutes, f"{name_of(k)} {node.status}"))
        self._states = {k: node.status for k, node in nodes.items()}

    def _curves(self, nodes: list[NodeId]) -> tuple[dict[NodeId, Curve], Curve]:
        """Return the curve of each of these nodes, and that of their mean power."""
        minutes = np.array(self._minutes)
        levels_db = np.array([[at_look.get(k, np.nan) for at_look in self._levels_db] for k in nodes])
        levels_db = levels_db.reshape(len(nodes), len(minutes))  # a gateway has no nodes at first
        counts = np.isfinite(levels_db).sum(axis=0)
        mean = np.nansum(10 ** (levels_db / 10), axis=0) / np.where(counts > 0, counts, np.nan)
        by_node = {k: Curve(minutes, row) for k, row in zip(nodes, levels_db, strict=True)}
        return by_node, Curve(minutes, in_db(mean))

    def _links(self, nodes: dict[NodeId, NodeStatus]) -> dict[Link, str]:
        """Return the state of each link. It is live only if no end says otherwise."""
        # Nobody reports a link between two unreachable nodes, so it is taken from the last picture.
        lost = {k for k, node in nodes.items() if node.status == UNREACHABLE}
        links = {link: DOWN for link in self.picture.links if lost.issuperset(link)}
        for k, node in nodes.items():
            for other, peer in node.peers.items():
                link = link_between(k, other)
                if other in nodes and other != k and links.get(link, LIVE) == LIVE:
                    links[link] = _link_state(peer)
        return dict(sorted(links.items()))

    def _nodes(self, answers: Answers, links: dict[Link, str]) -> dict[NodeId, NodeMark]:
        """Return each node's mark. The nodes are laid out anew only when the graph has changed."""
        graph: dict[NodeId, list[NodeId]] = {k: [] for k in answers.nodes}
        for a, b in links:
            graph[a].append(b)
        if graph != self._graph:
            self._graph = graph
            self._places = fitted(laid_out(graph)).tolist() if graph else []
        return {
            k: NodeMark(node.name or "", x, y, node.status, node.mse_db, _facts(node, answers.addresses[k]))
            for (k, node), (x, y) in zip(answers.nodes.items(), self._places, strict=True)
        }


def _link_state(peer: Neighbour) -> str:
    """Return the state of a link as one end sees it."""
    if not peer.alive:
        return DOWN
    return BARRED if peer.barred else LIVE


def _facts(node: NodeStatus, address: Address) -> dict[str, str]:
    facts = {"quantity": node.quantity or "", "why": node.reason, "address": str(address)}
    if node.status == UNREACHABLE:
        return facts
    heard = [k for k, peer in node.peers.items() if peer.alive]
    barred = [k for k, peer in node.peers.items() if peer.barred]
    return {
        **facts,
        "method": node.method,
        "round": count(node.round),
        "up": duration(node.uptime_s),
        "boots": count(node.boots),
        **neighbour_facts(heard, barred),
    }


def _detail(node: NodeStatus) -> Detail:
    return Detail(weights_by_input(node.inputs, node.weights), node.events, node.steps)
