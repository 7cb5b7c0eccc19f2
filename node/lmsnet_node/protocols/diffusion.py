"""Diffusion: a weighted mean over a node and its neighbours, after or before the local step."""

from lmsnet_node.protocols.base import Protocol, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView


class AdaptThenCombine(Protocol):
    """psi_k = step(w_k);  w_k = sum_l a_kl psi_l."""

    most_exchanges, carries_moments, observes_its_step, needs_lockstep = 1, True, True, None

    def round(self, node: NodeView) -> Round:
        psi = node.adapt(node.w)
        heard = yield Share(psi, when=node.listeners, side=node.observe())
        return heard.mix()


class CombineThenAdapt(Protocol):
    """w_k = step(sum_l a_kl w_l)."""

    most_exchanges, carries_moments, needs_lockstep = 1, True, None

    def round(self, node: NodeView) -> Round:
        if len(node.d) <= 1:
            node.score()  # as the theory does: the estimate that a node held at the end of the last round
        heard = yield Share(node.w, when=node.listeners)
        return node.adapt(heard.mix())
