"""What scripted faults do to the links into a member: loss, noise, cuts and delay."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.faults.kinds import Fault, Kind, Loss, Noise
from lmsnet_node.graph import NodeId
from lmsnet_node.streams import Seeds, Stream

NOISE_NUMBERS = 16_384  # the most that a link draws in one block
NOT_COVERED = -1


class _FaultOnLinks(NamedTuple):
    fault: Fault
    # For each link, the fault's place among all that cover that link, or NOT_COVERED. It keys the random numbers.
    places: list[int]


NEVER_CUT = -1  # by hand


class Channel:
    """A channel applies loss and noise to the messages on some links. It is false if it has no such fault.

    Each link has its own random streams, so that it fares the same whichever other links are simulated beside it.
    """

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
        """Apply those of the `faults` that are of these `kinds`.

        `senders` is (links, receivers), `stride` is the number of steps in a round, and `shape` is that of the lanes.
        """
        self._seeds = seeds
        self._stride = stride
        self._shape = (len(senders), *shape)
        self._links = [link for row in senders.tolist() for link in zip(row, receivers, strict=True)]
        covered = np.array([[fault.covers(*link) for link in self._links] for fault in faults], bool)
        places_by_fault = np.where(covered, covered.cumsum(axis=0) - 1, NOT_COVERED).tolist()
        self._faults = [
            _FaultOnLinks(fault, places)
            for fault, places in zip(faults, places_by_fault, strict=True)
            if fault.is_a(*kinds) and any(place != NOT_COVERED for place in places)
        ]
        self._streams: dict[tuple[int, int, int, bool], Stream] = {}

    def __bool__(self) -> bool:
        return bool(self._faults)

    def passes(self, round_: int, exchange: int) -> Array | None:
        """Return the mask, (links, ..., 1), of the messages that get through, or None if no loss is active."""
        passed = None
        for number, (fault, _) in enumerate(self._faults):
            if fault.is_a(Loss) and fault.is_active(round_):
                # Half the draws go unused. The formula stays, so that a stored run replays with the same losses.
                position = 2 * round_ + exchange % 2
                is_kept = self._stream(number, exchange)[position].reshape(*self._shape, 1)
                passed = is_kept if passed is None else passed & is_kept
        return passed

    def disturbed(self, parts: list[Any], round_: int, exchange: int) -> list[Any]:
        """Return the parts of the messages with the links' noise added. Each is (links, ..., any), or None.

        Whole numbers and truth values take no noise.
        """
        for number, (fault, _) in enumerate(self._faults):
            if fault.is_a(Noise) and fault.is_active(round_):
                parts = self._with_noise(parts, number, round_, exchange)
        return parts

    def _with_noise(self, parts: list[Array | None], number: int, round_: int, exchange: int) -> list[Array | None]:
        """Draw one vector of a fault's noise for each message, and give each part its piece of that."""
        exposed = {at: part for at, part in enumerate(parts) if part is not None and part.dtype.kind in "fc"}
        width = sum(part.shape[-1] for part in exposed.values())
        if not width:
            return parts
        is_complex = any(part.shape[-1] and part.dtype.kind == "c" for part in exposed.values())
        noise = self._stream(number, exchange, width, is_complex)[round_].reshape(*self._shape, width)
        noisy = list(parts)
        start = 0
        for at, part in exposed.items():
            stop = start + part.shape[-1]
            piece = noise[..., start:stop] if part.dtype.kind == "c" else noise[..., start:stop].real
            noisy[at] = (part + piece).astype(part.dtype, copy=False)
            start = stop
        return noisy

    def _stream(self, number: int, exchange: int, width: int = 0, is_complex: bool = False) -> Stream:
        """Return the stream of the fault with this number, for all links side by side.

        For a loss it says whether each message gets through. For noise it has `width` numbers for each message.
        """
        key = (number, exchange, width, is_complex)
        if key not in self._streams:
            fault, places = self._faults[number]
            self._streams[key] = self._new_stream(fault, places, exchange, width, is_complex)
        return self._streams[key]

    def _new_stream(self, fault: Fault, places: list[int], exchange: int, width: int, is_complex: bool) -> Stream:
        seeds = self._seeds
        keys = [
            (fault.kind, receiver, sender, place * self._stride + exchange)
            for (sender, receiver), place in zip(self._links, places, strict=True)
        ]
        if fault.is_a(Loss):
            streams = [seeds.uniform(*key) for key in keys]
            return _side_by_side(streams, places, lambda draws: draws >= fault.rate, unharmed=True)
        numbers_per_round = prod(seeds.shape) * width
        length = min(max(NOISE_NUMBERS // numbers_per_round, 1), seeds.block)
        streams = [seeds.normal(*key, width=(width,), length=length, complex_=is_complex) for key in keys]
        deviation = (fault.var or 0.0) ** 0.5
        return _side_by_side(streams, places, lambda draws: draws * deviation, unharmed=0)


def _side_by_side(streams: list[Stream], places: list[int], convert: Callable[[Array], Array], unharmed: int) -> Stream:
    """Return a stream with each link's converted draws along axis 1, and `unharmed` for the links not covered."""

    def make_block(index: int) -> Array:
        blocks = {
            link: convert(streams[link].make_block(index)) for link, place in enumerate(places) if place != NOT_COVERED
        }
        any_block = next(iter(blocks.values()))
        spared = np.full_like(any_block, unharmed)
        return np.stack([blocks.get(link, spared) for link in range(len(places))], axis=1)

    return Stream(streams[0].length, make_block)


class Cuts:
    """This applies the cuts of the links into one member. Nothing passes a cut, not even a heartbeat."""

    def __init__(self, receiver: NodeId, cuts: Sequence[Fault]) -> None:
        self._receiver = receiver
        self._cuts = cuts
        self._reached: dict[NodeId, tuple[int, int]] = {}  # each sender's boot, and its furthest round in that boot
        # For each sender whose link has been cut by hand: the round in which it was healed, or None if it is still cut.
        self.by_hand: Mapping[NodeId, int | None] = {}

    def blocks(self, sender: NodeId, boot: int, round_: int) -> bool:
        """Return whether a message is stopped. A resend is judged by the furthest round of its sender."""
        known_boot, reached = self._reached.get(sender, (0, 0))
        if boot == known_boot:
            round_ = max(round_, reached)
        self._reached[sender] = (boot, round_)
        return is_cut(self._cuts, sender, self._receiver, round_, self.by_hand.get(sender, NEVER_CUT))


def is_cut(scripted: Sequence[Fault], sender: NodeId, receiver: NodeId, round_: int, healed_in: int | None) -> bool:
    """Return whether a link is cut in this round, by hand or by a scripted fault.

    `healed_in` is None while the link is cut by hand, and otherwise the round in which it was healed by hand, or
    `NEVER_CUT`. Healing by hand also ends the scripted cuts that had begun by then.
    """
    if healed_in is None:
        return True
    return any(cut.round > healed_in and cut.is_active(round_) and cut.covers(sender, receiver) for cut in scripted)


class Delays:
    """This draws the delays of the messages to one member. It is false if no delay covers any of its links."""

    def __init__(self, receiver: NodeId, senders: Sequence[NodeId], faults: Sequence[Fault], seeds: Seeds) -> None:
        self._faults: dict[NodeId, list[Fault]] = {}
        for sender in senders:
            covering = [fault for fault in faults if fault.covers(sender, receiver)]
            if covering:
                self._faults[sender] = covering
        self._generator = seeds.generator("delay", receiver)

    def __bool__(self) -> bool:
        return bool(self._faults)

    def draw(self, sender: NodeId, round_: int, shape: Shape = ()) -> tuple[float, Any]:
        """Return the shortest delay that a message could have had, and the one that it has, both in seconds.

        The second is a number, or has one for each trial if there is jitter and `shape` is that of the trials.
        """
        least_ms = 0.0
        extra_ms: float | Array = 0.0
        for fault in self._faults.get(sender, ()):
            if fault.is_active(round_):
                jitter_ms = fault.jitter_ms or 0.0
                least_ms += (fault.ms or 0.0) - jitter_ms
                if jitter_ms:
                    extra_ms += 2 * jitter_ms * self._generator.random(shape or None)
        return least_ms / 1000, (least_ms + extra_ms) / 1000
