"""The samples of a group of nodes, side by side. Each node's are those that it would have alone."""

from collections.abc import Sequence
from math import prod

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.sources.recorded import Recorded
from lmsnet_node.sources.samples import Samples
from lmsnet_node.sources.synthetic import Synthetic, cut_into_rounds

CHUNK_ROUNDS = 256


class SyntheticLanes:
    def __init__(self, sources: Sequence[Synthetic]) -> None:
        self._sources, self._rounds, self._trials = sources, sources[0].rounds, prod(sources[0].scene.seeds.shape)
        self._index = -1
        self._chunk: list[Samples] = []

    def take(self, round_: int) -> Samples:
        index, offset = divmod(round_, self._rounds)
        if index != self._index:
            self._chunk = []  # first, to free its memory
            self._index, self._chunk = index, self._make(index)
        return self._chunk[offset]

    def _make(self, index: int) -> list[Samples]:
        u, d, noise, truth = zip(*(source.sensed(index) for source in self._sources), strict=True)
        refused = [source.refused(index, own) for source, own in zip(self._sources, d, strict=True)]
        has_refusals = any(mask is not None for mask in refused)
        masks = [np.zeros(d[0].shape, bool) if mask is None else mask for mask in refused] if has_refusals else None
        noises = None if noise[0] is None else np.column_stack(noise)
        chunk = self._vectors(u), np.column_stack(d), noises, None if truth[0] is None else self._truths(truth)
        return cut_into_rounds(self._rounds, chunk, None if masks is None else np.column_stack(masks))

    def _truths(self, truths: Sequence[Array]) -> Array:
        if truths[0].ndim > 1:
            return self._vectors(truths)
        table = np.array(truths)
        if (table == table[0]).all():
            return table[0]
        lanes = np.asfortranarray(table.repeat(self._trials, axis=0))
        return np.broadcast_to(lanes, (self._sources[0].scene.length, *lanes.shape))

    def _vectors(self, parts: Sequence[Array]) -> Array:
        """From each node's (samples, ..., taps) to (samples, lanes, taps), with the lanes fastest in memory."""
        count, taps = len(parts[0]), parts[0].shape[-1]
        whole = np.empty((count, taps, len(parts), self._trials), np.result_type(*{part.dtype for part in parts}))
        for node, part in enumerate(parts):
            whole[:, :, node] = part[..., None] if part.ndim == 2 else part.mT
        return whole.reshape(count, taps, -1).mT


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
