"""Diffusion: a weighted mean over a node and its neighbours, after or before the local step."""

from lmsnet_node.protocols.base import Protocol, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView


class AdaptThenCombine(Protocol):
    """In adapt-then-combine (ATC) diffusion, a node takes its own step, and then averages with its neighbours.

        psi_k = step(w_k)
        w_k = sum_l a_kl psi_l

    The sum includes the node itself.
    """

    most_exchanges = 1
    carries_moments = True
    observes_its_step = True
    needs_lockstep = None

    def round(self, node: NodeView) -> Round:
        psi = node.adapt(node.w)
        heard = yield Share(psi, when=node.listeners, side=node.observe())
        return heard.mix()


class CombineThenAdapt(Protocol):
    """In combine-then-adapt (CTA) diffusion, a node averages with its neighbours, and then takes its own step.

        w_k = step(sum_l a_kl w_l)

    The sum includes the node itself.
    """

    most_exchanges = 1
    carries_moments = True
    needs_lockstep = None

    def round(self, node: NodeView) -> Round:
        if len(node.d) <= 1:
            node.score()  # the theory, too, scores the estimate that a node held at the end of the last round
        heard = yield Share(node.w, when=node.listeners)
        return node.adapt(heard.mix())
