"""Who a node's neighbours are in a round, and what is known about them."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from lmsnet_node.arrays import Array
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.protocols.messages import Facts
from lmsnet_node.settings import Motion, Plan
from lmsnet_node.streams import Seeds

ROUNDS_PER_MOVE = 10


class View(Struct, frozen=True):
    peers: tuple[NodeId, ...]
    own: Facts
    others: dict[NodeId, Facts]
    largest_degree: int


class Neighbourhood:
    """`at` returns the same object until something changes, so that callers can cache on it."""

    def __init__(self, plan: Plan, node: NodeId) -> None:
        self._plan, self._node = plan, node
        self._move = -1
        peers = plan.peers(node)
        own = Facts(len(peers), plan.noise_var(node))
        if plan.layout.whole and COORDINATOR not in peers:
            others = {k: Facts(len(plan.layout.graph[k]), plan.noise_var(k)) for k in peers}
        else:
            others = dict.fromkeys(peers, own)  # until they greet
        self._view = View(tuple(peers), own, others, plan.layout.largest_degree)
        self._motion = plan.layout.motion if plan.method.protocol not in ("alone", "center") else None

    def learn(self, peer: NodeId, facts: Facts) -> None:
        if not self._plan.layout.whole and self._view.others[peer] != facts:
            self._view = replace(self._view, others=self._view.others | {peer: facts})

    def at(self, round_: int) -> View:
        if self._motion and round_ // ROUNDS_PER_MOVE != self._move:
            self._move = round_ // ROUNDS_PER_MOVE
            self._view = self._in_range(self._motion, self._move * ROUNDS_PER_MOVE)
        return self._view

    def _in_range(self, motion: Motion, round_: int) -> View:
        plan = self._plan
        where = positions(motion, len(plan.layout.nodes), plan.run.seed, round_)
        near = np.linalg.norm(where[:, None] - where, axis=-1) <= motion.radius
        np.fill_diagonal(near, False)
        degrees = near.sum(axis=1).tolist()
        peers = tuple(np.flatnonzero(near[self._node]).tolist())
        facts = {k: Facts(degrees[k], plan.noise_var(k)) for k in (self._node, *peers)}
        return View(peers, facts.pop(self._node), facts, max(degrees))


def positions(motion: Motion, nodes: int, seed: int, round_: int) -> Array:
    """(nodes, 2). Every node works out every path from the seed, so none waits for one out of range."""
    x, y, turn = Seeds(seed).generator("motion").random((3, nodes))
    heading = np.array([np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)])
    unfolded = np.array([x, y]) + motion.speed * round_ * heading
    return (1 - abs(unfolded % 2 - 1)).T
