"""Exact diffusion (Yuan, Ying, Zhao and Sayed)."""

from lmsnet_node.protocols.base import Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.flows import WithFlows
from lmsnet_node.protocols.node_view import NodeView


class ExactDiffusion(WithFlows):
    """x_k = step(w_k) + sum_l z_kl;  w_k = x_k + sum_l a_kl (x_l - x_k) / 2.

    On perfect links this is w = (I + A) (psi + w - old psi) / 2.
    """

    def round(self, node: NodeView) -> Round:
        x = node.adapt(node.w) + self.z.sum(0)
        heard = yield Share(x, per_link=self.z, leverage=1.0)
        self.flow(heard, heard.per_link, heard.values - x)
        return heard.mix(0.5)
