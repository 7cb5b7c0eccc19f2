"""Gradient tracking (Di Lorenzo and Scutari; Nedić, Olshevsky and Shi)."""

import numpy as np

from lmsnet_node.protocols.base import Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.flows import WithFlows
from lmsnet_node.protocols.node_view import NodeView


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
