"""A node's synthetic samples, round by round. Any round can be made on demand, from the seed and the node's id."""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from math import ceil, prod

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.faults.kinds import distort
from lmsnet_node.guard.readings import PRIMING_CHANGES, SOUND, Gate
from lmsnet_node.settings import Fault, Signal
from lmsnet_node.sources.samples import Samples
from lmsnet_node.sources.signals import Chunk, SignalModel
from lmsnet_node.streams import Seeds

CHUNK_NUMBERS = 65_536  # small enough to stay in the processor's cache
Judged = tuple[Chunk, Array | None]  # a chunk, and the mask of the targets that the gate refuses, if there is a gate


class Synthetic:
    """This source cuts a signal model's samples into rounds, and applies the node's sensor faults and the gate.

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
        self.rounds = min(max(CHUNK_NUMBERS // numbers_per_round, 1), seeds.block)  # in one chunk
        self.signal_model = make_signal_model(signal, node, seeds, self.rounds * per_round, per_round)
        self._faults = faults
        self._is_guarded = guard and bool(faults or self.signal_model.has_impulses)
        self._gate: Gate | None = None
        self._next_to_judge = 0  # the index of the chunk that the gate expects
        self._chunk_index = -1
        self._chunk: list[Samples] = []

    def take(self, round_: int) -> Samples:
        index, offset = divmod(round_, self.rounds)
        if index != self._chunk_index:
            self._chunk = cut_into_rounds(self.rounds, *self.judged(index))
            self._chunk_index = index
        return self._chunk[offset]

    def judged(self, index: int) -> Judged:
        """Return the chunk with this index as the sensor reads it, and which of its targets the gate refuses."""
        chunk = self.sensed(index)
        _, d, _, _ = chunk
        return chunk, self._refused(index, d) if self._is_guarded else None

    def sensed(self, index: int) -> Chunk:
        """Return the chunk with this index as the sensor reads it. What a fault adds to d counts as noise."""
        signal_model = self.signal_model
        start = index * signal_model.length
        u, d, noise, truth = signal_model.make(start)
        for fault in self._faults:
            distorted = distort(d, start, signal_model.per_round, fault, signal_model.seeds)
            if noise is not None:
                noise = noise + distorted - d
            d = distorted
        return u, d, noise, truth

    def _refused(self, index: int, d: Array) -> Array:
        """Return the mask of the targets `d` of this chunk that the gate refuses.

        After a seek, the gate is first shown all earlier chunks, so that a restart changes no verdict.
        """

        def targets(chunk_index: int) -> Array:
            """Return a chunk's targets, with a column for each trial."""
            chunk_d = d if chunk_index == index else self.sensed(chunk_index)[1]
            return chunk_d.reshape(len(d), -1)

        if self._gate is None or index < self._next_to_judge:
            priming_chunks = ceil(PRIMING_CHANGES / len(d))
            first = np.concatenate([targets(early) for early in range(priming_chunks)])
            self._gate = Gate(first, targets=first.shape[1])
            self._next_to_judge = 0
        for skipped in range(self._next_to_judge, index):
            self._gate.judge(targets(skipped))
        verdicts = self._gate.judge(targets(index))
        self._next_to_judge = index + 1
        return (verdicts != SOUND).reshape(d.shape)


def cut_into_rounds(rounds: int, chunk: Chunk, refused: Array | None) -> list[Samples]:
    """Return the samples of each of a chunk's rounds. Their arrays are views of the chunk's."""
    u, d, noise, truth = chunk
    per_round = len(d) // rounds
    shape = (rounds, per_round, *d.shape[1:])
    inputs = u.reshape(*shape, u.shape[-1])
    targets = d.reshape(shape)
    noises: Iterable[Array | None] = repeat(None) if noise is None else noise.reshape(shape)
    truths: Iterable[Array | None] = repeat(truth)
    if truth is not None and truth.ndim > 1:
        truths = truth[per_round - 1 :: per_round]  # as it is at the end of each round
    refusals: Iterable[Array | None] = repeat(None)
    if refused is not None:
        refusals = (mask if mask.any() else None for mask in refused.reshape(shape))
    return list(map(Samples, inputs, targets, noises, truths, refusals))
