"""Exact diffusion and gradient tracking, which remove the bias that differing optima cause.

The textbook forms rely on a network-wide sum, which one lost message breaks for good. Here the two ends of each link
keep their totals opposite. With the link's delivery rate p:

    heard:  z_kl = (z_kl - z_lk) / 2 + p^2 a_kl (x_l - x_k) / 2

A total stands still through a few misses, and is zero after more, or while the neighbour is gone.
"""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, zeros_by_link
from lmsnet_node.errors import require
from lmsnet_node.protocols.base import Protocol, ProtocolChoice, Round
from lmsnet_node.protocols.exchange import Heard, Share
from lmsnet_node.protocols.node_view import NodeView

MOST_MISSES = 7


class WithFlows(Protocol):
    most_exchanges = 1
    needs_lockstep = "its totals cancel only if both ends of a link use the same round's"
    seeks_network_optimum = True

    def start(self, node: NodeView) -> None:
        self.z = zeros_by_link(node.degree, node.w)
        self.delivery: Any = 1.0
        self.misses: Any = 0

    def flow(self, heard: Heard, their_z: Array, gaps: Array) -> None:
        """`gaps` is x_l - x_k."""
        self.delivery = np.where(heard.up, self.delivery + 0.05 * (heard.arrived - self.delivery), 1.0)
        self.misses = np.where(heard.arrived, 0, self.misses + 1)
        z = (self.z - their_z) * 0.5 + (self.delivery**2 * heard.weights * 0.5) * gaps
        self.z = np.where(heard.arrived, z, self.z * (heard.up & (self.misses <= MOST_MISSES)))

    @classmethod
    def check(cls, choice: ProtocolChoice) -> None:
        weights = choice.weights
        is_symmetric = isinstance(weights, list) and np.allclose(weights, np.transpose(weights))
        require(
            is_symmetric or weights in ("metropolis", "max-degree"),
            f"{choice.name} needs symmetric weights; use metropolis, max-degree or a symmetric matrix",
        )
        require("mu" not in choice.by_node, f"{choice.name} needs one mu for all nodes; give a single number")


class ExactDiffusion(WithFlows):
    """x_k = step(w_k) + sum_l z_kl;  w_k = x_k + sum_l a_kl (x_l - x_k) / 2.

    On perfect links this is w = (I + A) (psi + w - old psi) / 2.
    """

    def round(self, node: NodeView) -> Round:
        x = node.adapt(node.w) + self.z.sum(0)
        heard = yield Share(x, per_link=self.z, leverage=1.0)
        self.flow(heard, heard.per_link, heard.values - x)
        return heard.mix(0.5)


class GradientTracking(WithFlows):
    """x_k = step(w_k) - w_k + sum_l z_kl;  w_k = sum_l a_kl (w_l + x_l).

    x tracks the network's mean step g. On perfect links x = (I + A) x / 2 + g - old g.
    """

    def round(self, node: NodeView) -> Round:
        x = node.adapt(node.w) - node.w + self.z.sum(0)
        both = np.concatenate(np.broadcast_arrays(x, self.z), axis=-1)
        heard = yield Share(node.w + x, per_link=both, leverage=1.0)
        width = x.shape[-1]
        self.flow(heard, heard.per_link[..., width:], heard.per_link[..., :width] - x)
        return heard.mix()
