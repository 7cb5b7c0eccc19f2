"""A node's synthetic samples, round by round. Any round can be made on demand, from the seed and the node's id."""

from collections.abc import Callable, Sequence
from itertools import repeat
from math import prod

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.faults.kinds import distort
from lmsnet_node.guard.readings import PRIMING_CHANGES, SOUND, Gate
from lmsnet_node.settings import Fault, Signal
from lmsnet_node.sources.samples import Samples
from lmsnet_node.sources.signals import Chunk, SignalModel
from lmsnet_node.streams import Seeds

CHUNK_NUMBERS = 65_536  # small enough to stay in the processor's cache
Judged = tuple[Chunk, Array | None]  # with which of its targets the gate refuses


class Synthetic:
    """Cuts a scene into rounds, and applies the node's sensor faults and the gate.

    Only faults and impulses can spoil a synthetic reading, and only the target, so the gate looks at nothing else.
    """

    def __init__(
        self,
        make_signal_model: Callable[[Signal, int, Seeds, int, int], SignalModel],
        signal: Signal,
        node: int,
        seeds: Seeds,
        per_round: int,
        faults: Sequence[Fault],
        guard: bool,
    ) -> None:
        numbers_per_round = prod(seeds.shape) * signal.length * per_round
        self.rounds = min(max(CHUNK_NUMBERS // numbers_per_round, 1), seeds.block)  # of a chunk
        self.signal_model = make_signal_model(signal, node, seeds, self.rounds * per_round, per_round)
        self._faults, self._is_guarded = faults, guard and bool(faults or self.signal_model.has_impulses)
        self._index, self._judged = -1, 0
        self._chunk: list[Samples] = []

    def take(self, round_: int) -> Samples:
        index, offset = divmod(round_, self.rounds)
        if index != self._index:
            self._index, self._chunk = index, cut_into_rounds(self.rounds, *self.judged(index))
        return self._chunk[offset]

    def judged(self, index: int) -> Judged:
        return (chunk := self.sensed(index)), self._refused(index, chunk[1])

    def sensed(self, index: int) -> Chunk:
        """A chunk of the scene as the sensor reads it, faults and all."""
        signal_model = self.signal_model
        start = index * signal_model.length
        u, d, noise, truth = signal_model.make(start)
        for fault in self._faults:
            clean, d = d, distort(d, start, signal_model.per_round, fault, signal_model.seeds)
            noise = None if noise is None else noise + d - clean
        return u, d, noise, truth

    def _refused(self, index: int, d: Array) -> Array | None:
        """Which of a chunk's targets. After a seek the gate sees all before, so that a restart changes no verdict."""
        if not self._is_guarded:
            return None

        def targets(chunk: int) -> Array:
            return (d if chunk == index else self.sensed(chunk)[1]).reshape(len(d), -1)  # a column per trial

        judged, self._judged = self._judged, index + 1
        if not 0 < judged <= index:
            first = np.concatenate([targets(chunk) for chunk in range(-(-PRIMING_CHANGES // len(d)))])
            self._gate, judged = Gate(first, targets=first.shape[1]), 0
        for chunk in range(judged, index):
            self._gate.judge(targets(chunk))
        return (self._gate.judge(targets(index)) != SOUND).reshape(d.shape)


def cut_into_rounds(rounds: int, chunk: Chunk, refused: Array | None) -> list[Samples]:
    u, d, noise, truth = chunk
    count = len(d) // rounds
    by_round = (rounds, count, *d.shape[1:])
    return list(
        map(
            Samples,
            u.reshape(*by_round, u.shape[-1]),
            d.reshape(by_round),
            repeat(None) if noise is None else noise.reshape(by_round),
            repeat(truth) if truth is None or truth.ndim == 1 else truth[count - 1 :: count],
            repeat(None) if refused is None else (rows if rows.any() else None for rows in refused.reshape(by_round)),
        )
    )
