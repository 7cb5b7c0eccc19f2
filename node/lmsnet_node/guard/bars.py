"""What every gate on links shares. Masks of links are (links, ...)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.graph import NodeId
from lmsnet_node.memory import Checkpointed, Memory, require_names
from lmsnet_node.sources.samples import Samples

HUGE = "what it sends is out of all proportion"
OVERSHOOTS = "its step is far too large"


class Bars:
    """Which links are barred now. It is not saved, since a node may come back with other neighbours."""

    def __init__(self, senders: Array, shape: Shape) -> None:
        """`senders` broadcasts to (links, ...)."""
        self.senders, self.barred = senders, np.zeros((len(senders), *shape), bool)
        self.standing = np.zeros(self.barred.shape)  # a barred link's way back, in the gate's own terms
        self.any = False
        self.reasons: Mapping[NodeId, str] = {}  # of a single trial's; a new object whenever they change

    def update(self, barred: Array, causes: Mapping[str, Any]) -> None:
        """`causes` marks links by reason, the most telling first."""
        if barred.ndim == 1 and (barred != self.barred).any():
            found = {
                int(self.senders[link]): why
                for why, marked in reversed(list(causes.items()))
                for link in np.flatnonzero(marked & barred)
            }
            self.reasons = {k: self.reasons.get(k) or found[k] for k in self.senders[barred].tolist()}
        self.barred, self.any = barred, bool(barred.any())


class LinkGate(Checkpointed):
    """In each round it is shown the node's rows, then its step, and in between or after that what has come."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self.refused: dict[NodeId, Array] = {}  # how many messages of each sender, by lane

    def link(self, senders: Array) -> None:
        """Starts with nobody barred."""
        self.bars = Bars(senders, self._shape)

    @property
    def overshoots(self) -> Any:
        """The bit that the node's messages carry: False, or (...)."""
        return False

    def see(self, samples: Samples, state: Array) -> Array:
        """Returns the state to begin the round with."""
        return state

    def observe(self, before: Array, after: Array) -> None:
        """The states around the node's own step. Only a round's first counts."""

    def is_huge(self, own: Array, theirs: Array) -> Array:
        """(links, ...). `own` is what the node itself shares, and `theirs` is (links, ..., width)."""
        raise NotImplementedError

    def judge(self, theirs: Array, is_huge: Array, overshoots: Any, heard: Any) -> None:
        """Brings `bars` up to date. `overshoots` holds the neighbours' bits, and `heard` is True or a mask."""
        raise NotImplementedError

    def refuses(self, heard: Any) -> Array:
        """Which of the messages that have come, and counts them."""
        bars = self.bars
        refused = bars.barred & heard
        for sender in sorted(set(np.broadcast_to(bars.senders, refused.shape)[refused].tolist())):
            self.refused[sender] = self.refused.get(sender, 0) + (refused & (bars.senders == sender)).sum(axis=0)
        return refused

    def save(self) -> Memory:
        return super().save() | {"refused": {str(k): np.array(count) for k, count in self.refused.items()}}

    def load(self, memory: Memory) -> None:
        require_names(memory, ("refused", *self.saved), self.optional, owner=self)
        self.refused = {int(k): count for k, count in memory["refused"].items()}
        super().load({name: part for name, part in memory.items() if name != "refused"})
