"""Scripted link faults. The receiver applies them, from the seed, so that they can be repeated."""

from collections.abc import Sequence
from math import prod

from msgspec.structs import replace

from lmsnet_node.graph import NodeId
from lmsnet_node.protocols.messages import STEPS_PER_ROUND, Payload
from lmsnet_node.settings import Fault
from lmsnet_node.streams import BLOCK, Seeds, Stream


class Channel:
    """All links into one member."""

    def __init__(self, receiver: NodeId, faults: Sequence[Fault], seeds: Seeds) -> None:
        self._receiver, self._faults, self._seeds = receiver, faults, seeds
        self._by_sender: dict[NodeId, list[Fault]] = {}
        self._reached: dict[NodeId, tuple[int, int]] = {}  # each sender's boot and furthest round
        self._streams: dict[tuple[NodeId, int], Stream] = {}

    def _faults_from(self, sender: NodeId) -> list[Fault]:
        if sender not in self._by_sender:
            self._by_sender[sender] = [f for f in self._faults if f.covers(sender, self._receiver)]
        return self._by_sender[sender]

    def is_cut(self, sender: NodeId, boot: int, round_: int) -> bool:
        """A cut link is silent: no heartbeat passes, and no resend of a round before the cut."""
        known_boot, reached = self._reached.get(sender, (0, 0))
        round_ = max(round_, reached) if boot == known_boot else round_
        self._reached[sender] = boot, round_
        return any(fault.kind == "cut" and fault.is_active(round_) for fault in self._faults_from(sender))

    def carry(self, data: Payload) -> Payload | None:
        """The message as it is heard, or None if it is lost. All trials of a batch lose the same ones."""
        for index, fault in enumerate(self._faults_from(data.sender)):
            if fault.kind == "cut" or not fault.is_active(data.step // STEPS_PER_ROUND):
                continue
            if fault.kind == "loss":
                if self._stream(index, data, fault)[data.step] < fault.rate:
                    return None
            elif data.vector is not None:
                noise = self._stream(index, data, fault)[data.step // STEPS_PER_ROUND]
                data = replace(data, vector=data.vector + noise * (fault.var or 0.0) ** 0.5)
        return data

    def _stream(self, index: int, data: Payload, fault: Fault) -> Stream:
        key = data.sender, index * STEPS_PER_ROUND + data.step % STEPS_PER_ROUND
        if key not in self._streams:
            name = fault.kind, self._receiver, *key
            if fault.kind == "loss" or data.vector is None:
                self._streams[key] = self._seeds.uniform(*name, per_trial=False)
            else:
                shape, is_complex = data.vector.shape, data.vector.dtype.kind == "c"
                length = min(max(16_384 // prod(shape), 1), BLOCK)
                self._streams[key] = self._seeds.normal(*name, width=shape[-1:], length=length, complex_=is_complex)
        return self._streams[key]
