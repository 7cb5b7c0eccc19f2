"""The simulator's samples: drawn once for all methods that take the same, and laid side by side in lanes."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from math import prod
from typing import Any, Self

import numpy as np

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.build import Builder
from lmsnet_node.graph import NodeId
from lmsnet_node.sources.recorded import Recorded
from lmsnet_node.sources.samples import Samples
from lmsnet_node.sources.synthetic import Judged, cut_into_rounds

CHUNK_ROUNDS = 256
WORTH_A_THREAD = 16_384  # numbers in a node's chunk. For fewer, threads would mostly wait for the interpreter.
MOST_THREADS = 8


class SyntheticLanes:
    def __init__(self, makers: Sequence[Callable[[int], Judged]], rounds: int, trials: Shape) -> None:
        """Each node's maker gives a chunk of so many rounds."""
        self._makers, self.rounds, self._trials = makers, rounds, prod(trials)
        self._index = -1
        self._chunk: list[Samples] = []

    def take(self, round_: int) -> Samples:
        index, offset = divmod(round_, self.rounds)
        if index != self._index:
            self._chunk = []  # first, to free its memory
            judged = self._makers[0](index) if len(self._makers) == 1 else self._side_by_side(index)
            self._index, self._chunk = index, cut_into_rounds(self.rounds, *judged)
        return self._chunk[offset]

    def _side_by_side(self, index: int) -> Judged:
        """Each node's inputs are put in place while they are still in the processor's cache."""
        inputs, others = None, []
        for at, make in enumerate(self._makers):
            (u, *rest), refused = make(index)
            inputs = self._with_vectors(inputs, at, u)
            others.append((*rest, refused))
        d, noise, truth, masks = zip(*others, strict=True)
        assert inputs is not None
        has_refusals = any(mask is not None for mask in masks)
        filled = [np.zeros(d[0].shape, bool) if mask is None else mask for mask in masks] if has_refusals else None
        noises, truths = None if noise[0] is None else _joined(noise), None if truth[0] is None else self._truths(truth)
        return (self._as_lanes(inputs), _joined(d), noises, truths), _joined(filled) if filled else None

    def _truths(self, truths: Sequence[Array]) -> Array:
        if truths[0].ndim > 1:
            whole = None
            for at, truth in enumerate(truths):
                whole = self._with_vectors(whole, at, truth)
            return self._as_lanes(whole)
        table = np.array(truths)
        if (table == table[0]).all():
            return table[0]
        lanes = np.asfortranarray(table.repeat(self._trials, axis=0))
        return np.broadcast_to(lanes, (self._length, *lanes.shape))

    def _with_vectors(self, whole: Array | None, at: int, part: Array) -> Array:
        """Puts a node's (samples, ..., taps) into (samples, taps, nodes, trials). One trial is turned round later."""
        if whole is None:
            self._length, nodes, taps = len(part), len(self._makers), part.shape[-1]
            shape = (len(part), taps, nodes, self._trials) if self._trials > 1 else (nodes, len(part), taps)
            whole = np.empty(shape, part.dtype)
        whole = whole if np.can_cast(part.dtype, whole.dtype) else whole.astype(part.dtype)
        whole[np.s_[:, :, at] if self._trials > 1 else at] = (
            part.mT if part.ndim == 3 else part[..., None] if self._trials > 1 else part
        )
        return whole

    def _as_lanes(self, whole: Any) -> Array:
        """(samples, lanes, taps), with the lanes fastest in memory."""
        if self._trials == 1:
            return np.ascontiguousarray(whole.reshape(len(whole), -1).T).reshape(*whole.shape[1:], -1).mT
        return whole.reshape(*whole.shape[:2], -1).mT


def _joined(parts: Sequence[Array]) -> Array:
    """(samples, lanes)."""
    return np.concatenate(parts, axis=1) if parts[0].ndim > 1 else np.array(parts).T.copy()


class RecordedLanes:
    """For one trial, and one sample a round."""

    def __init__(self, sources: Sequence[Recorded]) -> None:
        self._sources, self._index = sources, -1
        self._chunk: list[Samples] = []

    def take(self, round_: int) -> Samples:
        index, offset = divmod(round_, CHUNK_ROUNDS)
        if index != self._index:
            self._index, self._chunk = index, self._make(index * CHUNK_ROUNDS)
        return self._chunk[offset]

    def _make(self, start: int) -> list[Samples]:
        stop, sources = start + CHUNK_ROUNDS, self._sources
        u, d = map(_side_by_side, zip(*(source.rows(start, stop) for source in sources), strict=True))
        complete, admitted, scored = (
            _side_by_side([getattr(source, mask)[start:stop] for source in sources])
            for mask in ("complete", "admitted", "scored")
        )
        u[~complete], d[~complete] = 0, 0
        refused, is_plain = complete & ~admitted, [bool(mask.all()) for mask in admitted]
        return [
            Samples(u[at], d[at], scored=scored[at])
            if is_plain[at]
            else Samples(
                u[at],
                d[at],
                refused=refused[at] if refused[at].any() else None,
                absent=~complete[at],
                scored=scored[at],
                gaps=1 - admitted[at, 0],
            )
            for at in range(CHUNK_ROUNDS)
        ]


def _side_by_side(parts: Sequence[Array]) -> Array:
    """(rounds, 1, nodes, any), with zeros where a recording has ended."""
    whole = np.zeros((CHUNK_ROUNDS, 1, len(parts), *parts[0].shape[1:]), parts[0].dtype)
    for node, part in enumerate(parts):
        whole[: len(part), 0, node] = part
    return whole


class SampleCache:
    """Its readers must take turns, so that none is a whole chunk ahead of another."""

    def __init__(self, cores: int = 1) -> None:
        self._parts = min(cores, MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._parts - 1) if cores > 1 else None
        self._groups: dict[tuple[NodeId, ...], SyntheticLanes] = {}
        self._nodes: dict[NodeId, _NodeChunks] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def in_parts(self, work: Callable[[slice], None], count: int) -> None:
        """Shares out a range among its threads and this one. `work` must not hold the interpreter."""
        first, *others = (slice(*ends) for ends in pairwise(count * k // self._parts for k in range(self._parts + 1)))
        futures = [self._pool.submit(work, part) for part in others] if self._pool else []
        work(first)
        for future, part in zip(futures, others, strict=True):
            work(part) if future.cancel() else future.result()

    def source(self, builder: Builder, nodes: Sequence[NodeId]) -> SyntheticLanes:
        if (group := tuple(nodes)) not in self._groups:
            for node in group:
                self._nodes[node] = self._nodes.get(node) or _NodeChunks(builder, node, self._pool)
                self._nodes[node].readers += 1
            first = self._nodes[group[0]].source
            self._groups[group] = SyntheticLanes(
                [self._nodes[node].chunk for node in group], first.rounds, builder.trials
            )
        return self._groups[group]


class _NodeChunks:
    def __init__(self, builder: Builder, node: NodeId, pool: ThreadPoolExecutor | None) -> None:
        self.source, self.readers, plan = builder.synthetic(node), 0, builder.plan
        is_large = self.source.signal_model.length * prod(builder.trials) * plan.model.taps >= WORTH_A_THREAD
        self._pool = pool if is_large and not plan.has_users_signal else None
        self._chunks = -(-(plan.run.rounds or 0) // self.source.rounds)
        self._next: Future[Judged] | None = None
        self._kept: tuple[int, Judged] | None = None

    def chunk(self, index: int) -> Judged:
        """Each in turn."""
        if self._kept and self._kept[0] == index:
            return self._kept[1]
        # One that no thread has begun is made here, which shares the work out.
        made = self._next.result() if self._next and not self._next.cancel() else self.source.judged(index)
        self._next = (
            self._pool.submit(self.source.judged, index + 1) if self._pool and index + 1 < self._chunks else None
        )
        self._kept = (index, made) if self.readers > 1 else None
        return made
