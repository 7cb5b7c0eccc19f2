"""The links of a node, or of several that have equally many, and what is known about their ends."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.graph import COORDINATOR, Layout, Motion, NodeId
from lmsnet_node.streams import Seeds

ROUNDS_PER_MOVE = 10  # on a mobile network, who is in range is worked out anew after so many rounds


class NodeInfo(NamedTuple):
    """This is what combination rules need to know about a node.

    Its fields are plain numbers for one node, as in a greeting, and arrays within `Links`.
    """

    degree: Any
    noise_var: Any


class Links(Struct, frozen=True, eq=False):
    """These are a node's links, as protocols and rules see them.

    Arrays about the node itself broadcast to (..., 1), and those about its neighbours to (links, ..., 1).
    """

    id: Array
    neighbours: Array  # their ids
    own: NodeInfo
    others: NodeInfo
    largest_degree: int  # in the network
    every: Array  # a mask that is true for each link
    in_range: Array | None  # a mask that only a mobile network has, in which any two nodes may meet
    nodes: int  # how many nodes share these arrays

    @property
    def usable(self) -> Array:
        """The mask of the links that can carry a message now."""
        return self.every if self.in_range is None else self.in_range

    def per_node(self, by_link: Array) -> Any:
        """Return the sum over each node's links, averaged over its trials. `by_link` broadcasts to (links, ..., 1).

        The result has an entry for each node, or is a single number if that holds for all of them.
        """
        if self.nodes == 1 or by_link.shape[-2] == 1:
            total = np.count_nonzero(by_link) if by_link.dtype.char == "?" else by_link.sum()
            return total * len(by_link) / max(by_link.size, 1)
        return by_link.reshape(len(by_link), self.nodes, -1).sum((0, 2)) * (self.nodes / by_link.shape[-2])


class Neighbourhood:
    """A neighbourhood gives the `Links` of a node, or of a group of nodes, for each round."""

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
        self._move = -1  # the number of the move that `_links` is for
        self.can_change = bool(motion) or not layout.whole
        # This also stands in for a neighbour that has not described itself yet.
        self._own = NodeInfo(len(self.senders), noise_var(next(iter(senders))))
        self._greeted: dict[NodeId, NodeInfo] = {}
        self._links = self._make_links(None)

    def learn(self, peer: NodeId, facts: NodeInfo) -> None:
        """Take note of what a neighbour says of itself. Only a node that does not know the whole graph goes by it."""
        if not self._layout.whole and self._greeted.get(peer, self._own) != facts:
            self._greeted[peer] = facts
            self._links = self._make_links(None)

    def at(self, round_: int) -> Links:
        """Return the links in this round. It is the same object until they change, so that callers can cache on it."""
        if self._motion and round_ // ROUNDS_PER_MOVE != self._move:
            self._move = round_ // ROUNDS_PER_MOVE
            where = positions(self._motion, len(self._layout.nodes), self._seed, self._move * ROUNDS_PER_MOVE)
            near = np.linalg.norm(where[:, None] - where, axis=-1) <= self._motion.radius
            np.fill_diagonal(near, False)
            self._links = self._make_links(near)
        return self._links

    def _make_links(self, near: Array | None) -> Links:
        """Return the links. If the nodes move, the matrix `near` marks those that are in range of each other."""
        layout = self._layout
        nodes = self._nodes
        senders = self.senders
        degrees = None if near is None else near.sum(axis=1)

        def info_of(node: NodeId) -> NodeInfo:
            if not layout.whole or node == COORDINATOR:
                return self._greeted.get(node, self._own)
            degree = len(layout.graph[node]) if degrees is None else degrees[node]
            return NodeInfo(degree, self._noise_var(node))

        def info_of_all(ids: Array) -> NodeInfo:
            table = np.array([info_of(node) for node in ids.ravel().tolist()], float).reshape(*ids.shape, 2)
            return NodeInfo(degree=self._by_lane(table[..., 0]), noise_var=self._by_lane(table[..., 1]))

        return Links(
            id=self._by_lane(nodes),
            neighbours=self._by_lane(senders),
            own=info_of_all(nodes),
            others=info_of_all(senders),
            largest_degree=layout.largest_degree if degrees is None else int(degrees.max()),
            every=np.ones((len(senders), *[1] * len(self._shape), 1), bool),
            in_range=None if near is None else self._by_lane(near[senders, nodes]),
            nodes=len(nodes),
        )

    def _by_lane(self, by_node: Array) -> Array:
        """Turn an array of (any, nodes) into one that broadcasts to (any, ..., 1)."""
        if len(self._nodes) == 1:
            return by_node.reshape(*by_node.shape, *[1] * len(self._shape))
        trials = self._shape[0] // len(self._nodes)
        return by_node.repeat(trials, axis=-1)[..., None]


def positions(motion: Motion, nodes: int, seed: int, round_: int) -> Array:
    """Return where the nodes are in this round, as (nodes, 2). Each goes straight, and bounces off the unit square.

    Every node works out every path from the seed, so none waits for one that is out of range.
    """
    x, y, turn = Seeds(seed).generator("motion").random((3, nodes))
    heading = np.array([np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)])
    unfolded = np.array([x, y]) + motion.speed * round_ * heading
    return (1 - abs(unfolded % 2 - 1)).T
