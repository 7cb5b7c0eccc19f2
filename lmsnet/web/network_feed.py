"""The pictures of a permanent network, from the answers that `status` shows."""

import time
from collections import deque
from dataclasses import replace

import numpy as np

from lmsnet.results.health import duration, troubles
from lmsnet.results.places import laid_out
from lmsnet.results.tables import count
from lmsnet.web.feed import Feed
from lmsnet.web.picture import BARRED, DOWN, LIVE, Curve, Detail, Link, NodeMark, Picture, link
from lmsnet.web.run_graph import fitted
from lmsnet_deploy.status import StatusClient
from lmsnet_node.checkpoint import from_json
from lmsnet_node.graph import NodeId, as_written
from lmsnet_node.runtime.status import SOUND, UNREACHABLE, NodeStatus

KEPT_LOOKS, KEPT_MARKS = 1800, 100


class NetworkFeed(Feed):
    """Its curves begin with the page's server, and cover about the last half hour."""

    every_s = 1.0

    def __init__(self, network: StatusClient, title: str) -> None:
        super().__init__(title)
        self._network, self._began = network, time.monotonic()
        self._levels: deque[tuple[float, dict[NodeId, float]]] = deque(maxlen=KEPT_LOOKS)
        self._marks: deque[tuple[float, str]] = deque(maxlen=KEPT_MARKS)
        self._graph: dict[NodeId, list[NodeId]] = {}

    def look(self, watched: list[NodeId]) -> Picture:
        before, nodes = self._network.nodes, self._network.call(in_detail=watched)
        minutes = (time.monotonic() - self._began) / 60
        changed = (node for k, node in nodes.items() if k in before and node.status != before[k].status)
        self._marks.extend((minutes, f"{as_written(node.id)} {node.status}") for node in changed)
        self._levels.append((minutes, {k: node.mse_db for k, node in nodes.items() if node.mse_db is not None}))
        times = np.array([at for at, _ in self._levels])
        levels = np.array([[of_nodes.get(k, np.nan) for _, of_nodes in self._levels] for k in nodes])
        counts = np.isfinite(levels).sum(axis=0)
        mean = np.nansum(10 ** (levels / 10), axis=0) / np.where(counts > 0, counts, np.nan)
        links = self._links(nodes)
        return replace(
            self.picture,
            condition=f"{sum(node.status in SOUND for node in nodes.values())} of {len(nodes)} nodes are well",
            nodes=self._nodes(nodes, links),
            links=links,
            axis="minutes since watching began",
            span=(times[0] // 1, minutes // 1 + 1),
            curve=Curve(times, 10 * np.log10(mean)),
            by_node={k: Curve(times, row) for k, row in zip(nodes, levels, strict=True)},
            marks=list(self._marks),
            details={k: _detail(nodes[k]) for k in watched if k in nodes},
            notes=troubles(nodes, self._network.addresses),
        )

    def _links(self, nodes: dict[NodeId, NodeStatus]) -> dict[Link, str]:
        """Those between two unreachable nodes stay as they were drawn."""
        lost = {k for k, node in nodes.items() if node.status == UNREACHABLE}
        links = {pair: DOWN for pair in self.picture.links if lost.issuperset(pair)}
        for k, node in nodes.items():
            for j, peer in node.peers.items():
                if j in nodes and j != k and links.get(link(j, k), LIVE) == LIVE:
                    links[link(j, k)] = DOWN if not peer.alive else BARRED if peer.barred else LIVE
        return dict(sorted(links.items()))

    def _nodes(self, nodes: dict[NodeId, NodeStatus], links: dict[Link, str]) -> dict[NodeId, NodeMark]:
        graph: dict[NodeId, list[NodeId]] = {k: [] for k in nodes}
        for a, b in links:
            graph[a].append(b)
        if graph != self._graph:
            self._graph, self._places = graph, fitted(laid_out(graph)).tolist()
        return {
            k: NodeMark("", x, y, node.status, node.mse_db, self._facts(node))
            for (k, node), (x, y) in zip(nodes.items(), self._places, strict=True)
        }

    def _facts(self, node: NodeStatus) -> dict[str, str]:
        facts = {"why": node.reason, "address": str(self._network.addresses[node.id])}
        if node.status == UNREACHABLE:
            return facts
        hears = ", ".join(str(as_written(k)) for k, peer in node.peers.items() if peer.alive) or "nobody"
        bars = ", ".join(str(as_written(k)) for k, peer in node.peers.items() if peer.barred)
        ages = {"round": count(node.round), "up": duration(node.uptime_s), "boots": count(node.boots)}
        return facts | {"method": node.method} | ages | {"hears": hears, "bars": bars}


def _detail(node: NodeStatus) -> Detail:
    weights = from_json(node.weights).tolist() if node.weights else ()
    return Detail(dict(zip(node.inputs, weights, strict=False)), node.events, node.steps)
