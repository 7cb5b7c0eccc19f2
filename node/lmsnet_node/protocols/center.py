"""A sensor's side of the fusion center. The other side is in lmsnet_coordinator."""

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.graph import COORDINATOR
from lmsnet_node.protocols.algorithm import Algorithm, Round
from lmsnet_node.sources.samples import Samples


class CenterSensor(Algorithm):
    """Sends its samples and adopts the reply. Its own step stands whenever no reply comes."""

    def round(self, number: int, samples: Samples) -> Round:
        yield [((COORDINATOR,), None, pack_samples(samples))], ()
        errors = self.learner.learn(samples)
        heard = yield (), (COORDINATOR,)
        for reply in heard.values():
            assert reply.vector is not None
            self.learner.state = reply.vector
        return errors


def pack_samples(samples: Samples) -> Array:
    """(..., count * (taps + 1)): each sample's u, then its d."""
    rows = np.concatenate([samples.u, samples.d[..., None]], axis=-1)
    return np.moveaxis(rows, 0, -2).reshape(*rows.shape[1:-1], len(rows) * rows.shape[-1])


def unpack_samples(packed: Array, taps: int, steps: int) -> Samples:
    """`steps` is how many time steps the round spans."""
    count = packed.shape[-1] // (taps + 1)
    rows = np.moveaxis(packed.reshape(*packed.shape[:-1], count, taps + 1), -2, 0)
    return Samples(rows[..., :-1], rows[..., -1], gaps=max(steps - count, 0))
