"""What a failing sensor does to its readings."""

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.settings import Fault
from lmsnet_node.streams import Seeds


def distort(readings: Array, start: int, per_round: int, fault: Fault, seeds: Seeds) -> Array:
    """Apply one fault to readings whose first is sample number `start`."""
    stop = start + len(readings)
    time = np.arange(start, stop).reshape(-1, *[1] * (readings.ndim - 1))
    active = time >= fault.round * per_round
    if fault.until is not None:
        active &= time < fault.until * per_round
    key = fault.kind, fault.node, fault.round
    if fault.kind == "noisy":
        return readings + active * seeds.normal(*key).read(start, stop) * (fault.var or 0.0) ** 0.5
    if fault.kind == "spike" and fault.rate is None:
        active = time == fault.round * per_round
    elif fault.kind == "spike":
        active = active & (seeds.uniform(*key).read(start, stop) < fault.rate)
    return np.where(active, fault.value or 0.0, readings)
