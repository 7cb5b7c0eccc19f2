"""What scripted faults do to the links into a member."""

from collections.abc import Callable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.faults.kinds import Kind, Loss, Noise
from lmsnet_node.graph import NodeId
from lmsnet_node.streams import Seeds, Stream

if TYPE_CHECKING:
    from lmsnet_node.settings import Fault

NOISE_NUMBERS = 16_384  # per link and block


class Channel:
    """Loss and noise on some links. Each link has its own random streams, so that it fares alike in any company."""

    def __init__(
        self,
        senders: Array,
        receivers: Sequence[NodeId],
        faults: Sequence["Fault"],
        seeds: Seeds,
        stride: int,
        shape: Shape,
        kinds: tuple[type[Kind], ...] = (Loss, Noise),
    ) -> None:
        """`senders` is (links, receivers), `stride` the steps of a round, and `shape` that of the leading axes."""
        self._seeds, self._stride, self._shape = seeds, stride, (len(senders), *shape)
        self._links = [(sender, k) for row in senders.tolist() for sender, k in zip(row, receivers, strict=True)]
        covered = np.array([[fault.covers(*link) for link in self._links] for fault in faults], bool)
        # For each link, a fault's place among those that cover it, or else -1.
        places = np.where(covered, covered.cumsum(axis=0) - 1, -1).tolist()
        self._faults = [
            (f, at) for f, at in zip(faults, places, strict=True) if f.is_a(*kinds) and max(at, default=-1) >= 0
        ]
        self._streams: dict[tuple[int, int], Stream] = {}

    def __bool__(self) -> bool:
        return bool(self._faults)

    def carry(self, vectors: Array | None, round_: int, exchange: int) -> tuple[Array | None, Array | None]:
        """The vectors as they are heard, and (links, ..., 1): which get through, unless all do."""
        for number, (fault, _) in enumerate(self._faults):
            if vectors is not None and fault.is_a(Noise) and fault.is_active(round_):
                vectors = vectors + self._stream(number, exchange, vectors)[round_].reshape(vectors.shape)
        return vectors, self.passes(round_, exchange)

    def passes(self, round_: int, exchange: int) -> Array | None:
        passed = None
        for number, (fault, _) in enumerate(self._faults):
            if fault.is_a(Loss) and fault.is_active(round_):
                is_kept = self._stream(number, exchange, None)[2 * round_ + exchange % 2].reshape(*self._shape, 1)
                passed = is_kept if passed is None else passed & is_kept
        return passed

    def _stream(self, number: int, exchange: int, vectors: Array | None) -> Stream:
        """Of all links side by side: whether a message gets through, or the noise on `vectors`."""
        if (number, exchange) not in self._streams:
            self._streams[number, exchange] = self._new_stream(*self._faults[number], exchange, vectors)
        return self._streams[number, exchange]

    def _new_stream(self, fault: "Fault", places: list[int], exchange: int, vectors: Array | None) -> Stream:
        seeds = self._seeds
        keys = [
            (fault.kind, k, sender, at * self._stride + exchange)
            for (sender, k), at in zip(self._links, places, strict=True)
        ]
        if vectors is None:
            streams = [seeds.uniform(*key) for key in keys]
            return _side_by_side(streams, places, lambda draws: draws >= fault.rate, True)
        width, is_complex = vectors.shape[-1:], vectors.dtype.kind == "c"
        length = min(max(NOISE_NUMBERS // prod((*seeds.shape, *width)), 1), seeds.block)
        streams = [seeds.normal(*key, width=width, length=length, complex_=is_complex) for key in keys]
        return _side_by_side(streams, places, lambda draws: draws * (fault.var or 0.0) ** 0.5, 0)


def _side_by_side(streams: list[Stream], places: list[int], convert: Callable[[Array], Array], unharmed: Any) -> Stream:
    def make_block(index: int) -> Array:
        blocks = {link: convert(streams[link].make_block(index)) for link, at in enumerate(places) if at >= 0}
        spared = np.full_like(next(iter(blocks.values())), unharmed)
        return np.stack([blocks.get(link, spared) for link in range(len(places))], axis=1)

    return Stream(streams[0].length, make_block)


class Cuts:
    """The cuts of the links into one member. Nothing passes one: no heartbeat, and no resend of an earlier round."""

    def __init__(self, receiver: NodeId, cuts: Sequence["Fault"]) -> None:
        self._receiver, self._cuts = receiver, cuts
        self._reached: dict[NodeId, tuple[int, int]] = {}  # each sender's boot and furthest round

    def blocks(self, sender: NodeId, boot: int, round_: int) -> bool:
        known_boot, reached = self._reached.get(sender, (0, 0))
        round_ = max(round_, reached) if boot == known_boot else round_
        self._reached[sender] = boot, round_
        return any(cut.is_active(round_) and cut.covers(sender, self._receiver) for cut in self._cuts)
