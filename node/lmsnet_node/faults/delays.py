"""How long scripted delays hold the messages to one member."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lmsnet_node.arrays import Shape
from lmsnet_node.graph import NodeId
from lmsnet_node.streams import Seeds

if TYPE_CHECKING:
    from lmsnet_node.settings import Fault


class Delays:
    def __init__(self, receiver: NodeId, senders: Sequence[NodeId], faults: Sequence["Fault"], seeds: Seeds) -> None:
        self._faults = {k: found for k in senders if (found := [f for f in faults if f.covers(k, receiver)])}
        self._dice = seeds.generator("delay", receiver)

    def __bool__(self) -> bool:
        return bool(self._faults)

    def draw(self, sender: NodeId, round_: int, shape: Shape = ()) -> tuple[float, Any]:
        """The least that it could have been, and one message's delay: a number, or one for each trial. In seconds."""
        least = 0.0
        extra: Any = 0.0
        for fault in self._faults.get(sender, ()):
            if fault.is_active(round_):
                jitter_ms = fault.jitter_ms or 0.0
                least += (fault.ms or 0.0) - jitter_ms
                extra += jitter_ms and 2 * jitter_ms * self._dice.random(shape or None)
        return least / 1000, (least + extra) / 1000
