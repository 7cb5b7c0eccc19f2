"""Rules that depend on the graph and on declared noise variances alone."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, weighted_sum
from lmsnet_node.protocols.exchange import Heard
from lmsnet_node.round.neighbourhood import Links, NodeInfo
from lmsnet_node.rules.base import Weighting

FEW_LINKS = 4


class Fixed(Weighting):
    """A new one overrides `weights`."""

    is_fixed = True

    def weights(self, links: Links) -> Any:
        """Broadcasts to (links, ..., 1)."""
        raise NotImplementedError

    def link(self, links: Links) -> None:
        super().link(links)
        theirs = self.weights(links) * links.usable
        own = 1 - theirs.sum(0)
        row = np.append(own, theirs)
        common = np.array(row[0]) if len(row) > 1 and np.ptp(row) < 1e-15 else None  # as on a regular graph
        self._weights = own, theirs, row, common

    def weigh(self, heard: Heard) -> Array:
        return self._weights[1]

    def mix(self, heard: Heard) -> Array:
        """A node's own value stands in for what did not come, so the weights need no change."""
        mixed, received, (own, theirs, row, common) = heard.own, heard.received, self._weights
        if common is not None and len(received) <= FEW_LINKS:
            mixed = mixed + received[0]
            for link in range(1, len(received)):
                mixed += received[link]
            mixed *= common
            return mixed
        if type(received) is list:
            return weighted_sum(row, [mixed, *received])
        return np.einsum("k...,k...->...", theirs, received) + own * mixed


class Metropolis(Fixed):
    """1 / (1 + the larger degree)."""

    def weights(self, links: Links) -> Any:
        return 1 / (np.maximum(links.own.degree, links.others.degree) + 1)


class MaxDegree(Fixed):
    """1 / (1 + the largest degree of all)."""

    needs_whole_graph = True

    def weights(self, links: Links) -> Any:
        return 1 / (links.largest_degree + 1)


class Hastings(Fixed):
    """v_k / max((1 + degree_k) v_k, (1 + degree_l) v_l), for noise variances v."""

    needs_variances = True

    def weights(self, links: Links) -> Any:
        return hastings(links.own, links.others)


class Matrix(Fixed):
    """weights[k][l], as given."""

    def __init__(self, weights: list[list[float]], sends_on_all_links: bool) -> None:
        self._sends_on_all_links = sends_on_all_links
        self._entries = np.vectorize(lambda k, other: weights[k][other], [float])

    def link(self, links: Links) -> None:
        super().link(links)
        is_heard = self._entries(links.neighbours, links.id) > 0
        self.listeners = True if is_heard.all() or self._sends_on_all_links else is_heard

    def weights(self, links: Links) -> Any:
        return self._entries(links.id, links.neighbours)


class Uniform(Fixed):
    """Equal shares. Its subclasses give shares in proportion to a score."""

    def score(self, node: NodeInfo) -> Array:
        return np.ones_like(node.degree)

    def weights(self, links: Links) -> Any:
        theirs = self.score(links.others) * links.usable
        return theirs / (self.score(links.own) + theirs.sum(0))


class RelativeDegree(Uniform):
    def score(self, node: NodeInfo) -> Array:
        return node.degree + 1


class RelativeVariance(Uniform):
    needs_variances = True

    def score(self, node: NodeInfo) -> Array:
        return 1 / node.noise_var


def hastings(own: NodeInfo, other: NodeInfo) -> Array:
    return own.noise_var / np.maximum((own.degree + 1) * own.noise_var, (other.degree + 1) * other.noise_var)
