"""The links of a node, or of several that have equally many, and what is known about their ends."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.graph import COORDINATOR, Layout, Motion, NodeId
from lmsnet_node.streams import Seeds

ROUNDS_PER_MOVE = 10


class NodeInfo(NamedTuple):
    """What combination rules need to know about a node: numbers, or arrays of them."""

    degree: Any
    noise_var: Any


class Links(Struct, frozen=True, eq=False):
    """What concerns the node broadcasts to (..., 1), and what concerns its neighbours to (links, ..., 1)."""

    id: Array
    neighbours: Array
    own: NodeInfo
    others: NodeInfo
    largest_degree: int
    every: Array  # true for each link
    in_range: Array | None  # on a mobile network, where any two nodes may meet
    nodes: int  # how many share these arrays

    @property
    def usable(self) -> Array:
        return self.every if self.in_range is None else self.in_range

    def per_node(self, by_link: Array) -> Any:
        """The sum over a node's links, in the mean over trials. `by_link` broadcasts to (links, ..., 1)."""
        if self.nodes == 1 or by_link.shape[-2] == 1:
            total = np.count_nonzero(by_link) if by_link.dtype.char == "?" else by_link.sum()
            return total * len(by_link) / max(by_link.size, 1)
        return by_link.reshape(len(by_link), self.nodes, -1).sum((0, 2)) * (self.nodes / by_link.shape[-2])


class Neighbourhood:
    """`at` returns the same object until something changes, so that callers can cache on it."""

    def __init__(
        self,
        layout: Layout,
        senders: Mapping[NodeId, Sequence[NodeId]],
        noise_var: Callable[[NodeId], float],
        motion: Motion | None,
        seed: int,
        shape: Shape,
    ) -> None:
        """`senders` says whom each node hears. `shape` is that of the leading axes, which the nodes share equally."""
        self._layout = layout
        self._nodes = np.array(list(senders))
        self.senders = np.array(list(senders.values()), int).T  # (links, nodes)
        self._noise_var = noise_var
        self._motion = motion
        self._seed = seed
        self._shape = shape
        self._move = -1
        self.can_change = bool(motion) or not layout.whole
        self._own = NodeInfo(len(self.senders), noise_var(next(iter(senders))))
        self._greeted: dict[NodeId, NodeInfo] = {}
        self._links = self._linked(None)

    def learn(self, peer: NodeId, facts: NodeInfo) -> None:
        """A node that does not know the whole graph goes by what its neighbours say of themselves."""
        if not self._layout.whole and self._greeted.get(peer, self._own) != facts:
            self._greeted[peer] = facts
            self._links = self._linked(None)

    def at(self, round_: int) -> Links:
        if self._motion and round_ // ROUNDS_PER_MOVE != self._move:
            self._move = round_ // ROUNDS_PER_MOVE
            where = positions(self._motion, len(self._layout.nodes), self._seed, self._move * ROUNDS_PER_MOVE)
            near = np.linalg.norm(where[:, None] - where, axis=-1) <= self._motion.radius
            np.fill_diagonal(near, False)
            self._links = self._linked(near)
        return self._links

    def _linked(self, near: Array | None) -> Links:
        """`near` tells which nodes are in range of each other, if they move."""
        layout = self._layout
        nodes = self._nodes
        senders = self.senders
        degrees = None if near is None else near.sum(axis=1)

        def facts(node: NodeId) -> NodeInfo:
            if not layout.whole or node == COORDINATOR:
                return self._greeted.get(node, self._own)
            return NodeInfo(len(layout.graph[node]) if degrees is None else degrees[node], self._noise_var(node))

        def of_all(ids: Array) -> NodeInfo:
            table = np.array([facts(node) for node in ids.ravel().tolist()], float).reshape(*ids.shape, 2)
            return NodeInfo(self._by_lane(table[..., 0]), self._by_lane(table[..., 1]))

        return Links(
            self._by_lane(nodes),
            self._by_lane(senders),
            of_all(nodes),
            of_all(senders),
            layout.largest_degree if degrees is None else int(degrees.max()),
            np.ones((len(senders), *[1] * len(self._shape), 1), bool),
            None if near is None else self._by_lane(near[senders, nodes]),
            len(nodes),
        )

    def _by_lane(self, by_node: Array) -> Array:
        """From (any, nodes) to what broadcasts to (any, ..., 1)."""
        if len(self._nodes) == 1:
            return by_node.reshape(*by_node.shape, *[1] * len(self._shape))
        return by_node.repeat(self._shape[0] // len(self._nodes), axis=-1)[..., None]


def positions(motion: Motion, nodes: int, seed: int, round_: int) -> Array:
    """(nodes, 2). Every node works out every path from the seed, so none waits for one out of range."""
    x, y, turn = Seeds(seed).generator("motion").random((3, nodes))
    heading = np.array([np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)])
    unfolded = np.array([x, y]) + motion.speed * round_ * heading
    return (1 - abs(unfolded % 2 - 1)).T
