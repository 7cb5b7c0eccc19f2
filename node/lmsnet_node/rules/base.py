"""What a combination rule is. Its settings are the arguments of its constructor."""

from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, stack
from lmsnet_node.checkpoint import Checkpointed
from lmsnet_node.protocols.exchange import Heard
from lmsnet_node.round.neighbourhood import Links
from lmsnet_node.sources.samples import Samples


class Weighting(Checkpointed):
    """A rule that is asked in every round overrides `weigh`. For one that is not, see fixed.py."""

    is_fixed = False
    needs_step = False  # it must `observe` a step that has just been taken
    needs_weights = False  # it measures distances, so what is shared must be a weight vector
    needs_variances = False
    needs_whole_graph = False
    listeners: Any = True  # marks the links whose other ends give this node any weight

    def link(self, links: Links) -> None:
        """The node's links are new, or have changed."""
        self.links = links

    def restart(self) -> None:
        """Forget whatever is tied to the neighbours' past."""

    def observe(self, before: Array, samples: Samples, errors: Array) -> Any:
        """May return (...): a number that the neighbours' rules find in `heard.sides`."""
        return None

    def weigh(self, heard: Heard) -> Array:
        """Broadcasts to (links, ..., 1). Where nothing came, any finite number will do."""
        raise NotImplementedError

    def mix(self, heard: Heard) -> Array:
        """`heard.mix()`, to which a fixed rule has a quicker way."""
        return heard.mix(1.0)


def sides_of(heard: Heard) -> Array:
    """(links, ..., 1): what the neighbours' rules returned from `observe`, or else zero."""
    if isinstance(heard.sides, np.ndarray):
        return heard.sides.real
    nothing = np.zeros((*heard.own.shape[:-1], 1))
    sides = [nothing if side is None else side.real for side in heard.sides or [None] * len(heard.received)]
    return stack(sides) if sides else nothing[None][:0]
