"""What scripted faults do to the links into a member: loss, noise and delay."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.faults.kinds import Fault, Kind, Loss, Noise
from lmsnet_node.graph import NodeId
from lmsnet_node.streams import Seeds, Stream

NOISE_NUMBERS = 16_384  # per link and block


class Channel:
    """Loss and noise on some links. Each link has its own random streams, so that it fares alike in any company."""

    def __init__(
        self,
        senders: Array,
        receivers: Sequence[NodeId],
        faults: Sequence[Fault],
        seeds: Seeds,
        stride: int,
        shape: Shape,
        kinds: tuple[type[Kind], ...],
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
        self._streams: dict[tuple[int, int, int, bool], Stream] = {}

    def __bool__(self) -> bool:
        return bool(self._faults)

    def disturbed(self, parts: list[Any], round_: int, exchange: int) -> list[Any]:
        """Arrays of (links, ..., any), as they are heard. Whole numbers and truth values take no noise."""
        for number, (fault, _) in enumerate(self._faults):
            if fault.is_a(Noise) and fault.is_active(round_):
                parts = self._with_noise(parts, number, round_, exchange)
        return parts

    def _with_noise(self, parts: list[Any], number: int, round_: int, exchange: int) -> list[Any]:
        widths = [part.shape[-1] if part is not None and part.dtype.kind in "fc" else 0 for part in parts]
        if not any(widths):
            return parts
        is_complex = any(width and part.dtype.kind == "c" for part, width in zip(parts, widths, strict=True))
        noise = self._stream(number, exchange, sum(widths), is_complex)[round_].reshape(*self._shape, sum(widths))
        pieces = (noise[..., stop - width : stop] for width, stop in zip(widths, accumulate(widths), strict=True))
        return [
            (part + (piece if part.dtype.kind == "c" else piece.real)).astype(part.dtype, copy=False) if width else part
            for part, piece, width in zip(parts, pieces, widths, strict=True)
        ]

    def passes(self, round_: int, exchange: int) -> Array | None:
        """(links, ..., 1): which messages get through, unless all do."""
        passed = None
        for number, (fault, _) in enumerate(self._faults):
            if fault.is_a(Loss) and fault.is_active(round_):
                is_kept = self._stream(number, exchange)[2 * round_ + exchange % 2].reshape(*self._shape, 1)
                passed = is_kept if passed is None else passed & is_kept
        return passed

    def _stream(self, number: int, exchange: int, width: int = 0, is_complex: bool = False) -> Stream:
        """Of all links side by side: whether a message gets through, or else the noise on this many numbers."""
        if (key := (number, exchange, width, is_complex)) not in self._streams:
            fault, places = self._faults[number]
            self._streams[key] = self._new_stream(fault, places, exchange, width, is_complex)
        return self._streams[key]

    def _new_stream(self, fault: Fault, places: list[int], exchange: int, width: int, is_complex: bool) -> Stream:
        seeds = self._seeds
        keys = [
            (fault.kind, k, sender, at * self._stride + exchange)
            for (sender, k), at in zip(self._links, places, strict=True)
        ]
        if not width:
            streams = [seeds.uniform(*key) for key in keys]
            return _side_by_side(streams, places, lambda draws: draws >= fault.rate, True)
        length = min(max(NOISE_NUMBERS // prod((*seeds.shape, width)), 1), seeds.block)
        streams = [seeds.normal(*key, width=(width,), length=length, complex_=is_complex) for key in keys]
        return _side_by_side(streams, places, lambda draws: draws * (fault.var or 0.0) ** 0.5, 0)


def _side_by_side(streams: list[Stream], places: list[int], convert: Callable[[Array], Array], unharmed: Any) -> Stream:
    def make_block(index: int) -> Array:
        blocks = {link: convert(streams[link].make_block(index)) for link, at in enumerate(places) if at >= 0}
        spared = np.full_like(next(iter(blocks.values())), unharmed)
        return np.stack([blocks.get(link, spared) for link in range(len(places))], axis=1)

    return Stream(streams[0].length, make_block)


class Cuts:
    """The cuts of the links into one member. Nothing passes one: no heartbeat, and no resend of an earlier round."""

    def __init__(self, receiver: NodeId, cuts: Sequence[Fault]) -> None:
        self._receiver, self._cuts = receiver, cuts
        self._reached: dict[NodeId, tuple[int, int]] = {}  # each sender's boot and furthest round
        self.by_hand: Mapping[NodeId, int | None] = {}  # by sender: the round in which it was healed, or None

    def blocks(self, sender: NodeId, boot: int, round_: int) -> bool:
        known_boot, reached = self._reached.get(sender, (0, 0))
        round_ = max(round_, reached) if boot == known_boot else round_
        self._reached[sender] = boot, round_
        return is_cut(self._cuts, sender, self._receiver, round_, self.by_hand.get(sender, -1))


def is_cut(scripted: Sequence[Fault], sender: NodeId, receiver: NodeId, round_: int, healed_in: int | None) -> bool:
    """Healing by hand also ends the scripted cuts that had begun by then."""
    return healed_in is None or any(
        cut.round > healed_in and cut.is_active(round_) and cut.covers(sender, receiver) for cut in scripted
    )


class Delays:
    def __init__(self, receiver: NodeId, senders: Sequence[NodeId], faults: Sequence[Fault], seeds: Seeds) -> None:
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
