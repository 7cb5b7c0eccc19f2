"""A sensor's side of the fusion center. The other side is in lmsnet_coordinator."""

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.protocols.base import Protocol, Reach, Round
from lmsnet_node.protocols.exchange import Share
from lmsnet_node.protocols.node_view import NodeView
from lmsnet_node.sources.samples import Samples


class CenterSensor(Protocol):
    """A sensor sends its samples to the coordinator, and adopts the estimate that the coordinator replies with.

    w_k = the reply, or step(w_k) whenever none comes
    """

    reach = Reach.COORDINATOR
    most_exchanges = 2
    default_rule = "uniform"
    only_rules = ("uniform", "relative-variance")
    carries_moments = True
    is_replayable = False
    needs_lockstep = "the coordinator fuses the samples of one round, and the sensors wait for its reply"

    def round(self, node: NodeView) -> Round:
        yield Share(side=pack_samples(node.u, node.d), expects=False)
        # This share goes to nobody. It only stands in for the reply, if that does not come.
        heard = yield Share(node.adapt(node.w), to=False)
        return heard.received[0]


def pack_samples(u: Array, d: Array) -> Array:
    """Return a round's samples as one vector of (..., count * (taps + 1)): each sample's u, and then its d."""
    rows = np.concatenate([u, d[..., None]], axis=-1)
    return rows.swapaxes(0, -2).reshape(*rows.shape[1:-1], len(rows) * rows.shape[-1])


def unpack_samples(packed: Array, taps: int, steps: int) -> Samples:
    """Return the samples that `pack_samples` was given. `steps` is how many time steps the round spans."""
    count = packed.shape[-1] // (taps + 1)
    rows = packed.reshape(*packed.shape[:-1], count, taps + 1).swapaxes(0, -2)
    gaps = steps - count if steps > count else None
    return Samples(u=rows[..., :-1], d=rows[..., -1], gaps=gaps)
