"""No co-operation: the baseline."""

from lmsnet_node.protocols.base import Protocol, Reach, Round
from lmsnet_node.protocols.node_view import NodeView


class Alone(Protocol):
    """Each node learns from its own samples alone, and sends nothing.

    w_k = step(w_k)
    """

    reach = Reach.NOBODY
    most_exchanges = 0
    default_rule = None
    carries_moments = True
    needs_lockstep = None

    def round(self, node: NodeView) -> Round:
        yield from ()  # a round is a generator, even if it makes no exchange
        return node.adapt(node.w)
