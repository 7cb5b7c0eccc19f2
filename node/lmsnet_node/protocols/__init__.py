"""Protocols: what is computed in a round. They touch no socket, file, clock or global random state.

So the sockets and both simulators run the very same code. base.py says how to write one.
"""

from lmsnet_node.catalog import Catalog
from lmsnet_node.protocols.base import Protocol

PROTOCOLS = Catalog[Protocol](
    __name__,
    {
        "alone": "alone:Alone",
        "atc": "diffusion:AdaptThenCombine",
        "cta": "diffusion:CombineThenAdapt",
        "incremental": "ring:Incremental",
        "convex": "ring:Convex",
        "dlms": "dlms:BridgeFree",
        "dlms-bridge": "dlms:Bridged",
        "center": "center:CenterSensor",
        "exact-diffusion": "tracking:ExactDiffusion",
        "gradient-tracking": "tracking:GradientTracking",
        "multitask": "multitask:Multitask",
        "quantised": "quantised:Quantised",
        "partial-diffusion": "partial_diffusion:PartialDiffusion",
        "censored": "censored:Censored",
        "clipped": "clipped:Clipped",
        "kalman": "kalman:DiffusionKalman",
    },
)
DEFAULT, BASELINE, COORDINATED = "atc", "alone", "center"
