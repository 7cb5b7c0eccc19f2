"""No co-operation: the baseline."""

from lmsnet_node.protocols.base import Protocol, Reach, Round
from lmsnet_node.protocols.node_view import NodeView


class Alone(Protocol):
    """w = step(w)."""

    reach, most_exchanges, default_rule, carries_moments = Reach.NOBODY, 0, None, True
    needs_lockstep = None

    def round(self, node: NodeView) -> Round:
        yield from ()
        return node.adapt(node.w)
