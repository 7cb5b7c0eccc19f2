"""A sensor's side of the fusion center. The other side is in lmsnet_coordinator."""

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.protocols.base import Protocol, Reach, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView
from lmsnet_node.sources.samples import Samples


class CenterSensor(Protocol):
    """Sends its samples and adopts the reply. Its own step stands whenever no reply comes."""

    reach, most_exchanges, carries_moments, is_replayable = Reach.COORDINATOR, 2, True, False
    default_rule, only_rules = "uniform", ("uniform", "relative-variance")
    needs_lockstep = "the coordinator fuses the samples of one round, and the sensors wait for its reply"

    def round(self, node: NodeView) -> Round:
        yield Share(side=pack_samples(node.u, node.d), expects=False)
        heard = yield Share(node.adapt(node.w), to=False)
        return heard.received[0]


def pack_samples(u: Array, d: Array) -> Array:
    """(..., count * (taps + 1)): each sample's u, then its d."""
    rows = np.concatenate([u, d[..., None]], axis=-1)
    return rows.swapaxes(0, -2).reshape(*rows.shape[1:-1], len(rows) * rows.shape[-1])


def unpack_samples(packed: Array, taps: int, steps: int) -> Samples:
    """`steps` is how many time steps the round spans."""
    count = packed.shape[-1] // (taps + 1)
    rows = packed.reshape(*packed.shape[:-1], count, taps + 1).swapaxes(0, -2)
    return Samples(rows[..., :-1], rows[..., -1], gaps=steps - count if steps > count else None)
