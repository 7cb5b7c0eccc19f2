"""A rule as users write one, neighbour by neighbour, and its translation to arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.memory import Checkpointed, Memory, load_all_arrays, save_all_arrays
from lmsnet_node.protocols.exchange import Heard
from lmsnet_node.protocols.neighbourhood import Facts
from lmsnet_node.rules.base import Weighting, sides_of
from lmsnet_node.sources.samples import Samples


class Voice(NamedTuple):
    """A node as a rule sees it in one round."""

    estimate: Array  # (..., taps)
    degree: int
    noise_var: float  # as declared; 1 for recorded data
    side: Any = None  # what that node's rule returned from `observe`


class Rule(Checkpointed):
    """A rule that is asked in every round. A new rule overrides `weights`."""

    def weights(self, own: Voice, heard: dict[NodeId, Voice]) -> dict[NodeId, Any]:
        """A weight for each neighbour heard in this round: a number, or an array with one per trial."""
        raise NotImplementedError(f"{type(self).__name__} needs a method weights(self, own, heard)")

    def observe(self, before: Array, samples: Samples, errors: Array) -> Any:
        """ATC calls this after the local step. It may return one number per trial to send along."""
        return None

    def restart(self) -> None:
        """Forget whatever is tied to the neighbours' past."""


class UsersRule(Weighting):
    """It serves one node, all of whose trials must have heard the same neighbours."""

    def __init__(self, rule: Rule, as_estimate: Callable[[Array], Array]) -> None:
        self._rule, self._as_estimate, self._side = rule, as_estimate, None

    def save(self) -> Memory:
        return save_all_arrays(self._rule)

    def load(self, memory: Memory) -> None:
        load_all_arrays(self._rule, memory)

    def restart(self) -> None:
        self._rule.restart()

    def observe(self, before: Array, samples: Samples, errors: Array) -> Any:
        self._side = self._rule.observe(before, samples, errors)
        return self._side

    def weigh(self, heard: Heard) -> Array:
        links, sides, ids = self.links, sides_of(heard)[..., 0], self.links.neighbours.ravel().tolist()
        voices = {
            k: self._voice(heard.received[at], Facts(*(part[at] for part in links.others)), sides[at])
            for at, k in enumerate(ids)
            if heard.arrived[at].all()
        }
        weights = self._rule.weights(self._voice(heard.own, links.own, self._side), voices)
        if not isinstance(weights, dict):
            raise TypeError(
                f"a rule's weights() must return a dict of neighbour to weight, not {type(weights).__name__}"
            )
        by_link = np.zeros((len(ids), *heard.own.shape[:-1], 1))
        for at, k in enumerate(ids):
            if np.shape(weight := weights.get(k, 0.0) if k in voices else 0.0) not in ((), by_link.shape[1:-1]):
                raise TypeError(
                    f"{type(self._rule).__name__}.weights gives a weight of the shape {np.shape(weight)}; it must be "
                    "one number for each trial. For a weight per tap, write a protocol and call heard.mix(factor)"
                )
            by_link[at, ..., 0] = weight
        return by_link

    def _voice(self, state: Array, facts: Facts, side: Any) -> Voice:
        estimate = self._as_estimate(state).view()
        estimate.flags.writeable = False  # in the simulator it is the sender's own array
        return Voice(estimate, int(facts.degree.item()), facts.noise_var.item(), side)
