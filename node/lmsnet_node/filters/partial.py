"""Partial updates: which P of the M taps a sample moves. There are S = ceil(M / P) blocks."""

from bisect import bisect_left, insort
from collections.abc import Callable
from typing import Any

import numpy as np

from lmsnet_node.arrays import Array, power
from lmsnet_node.checkpoint import Checkpointed
from lmsnet_node.errors import require_range
from lmsnet_node.streams import Seeds


class Selector(Checkpointed):
    saved = ("t",)

    def __init__(self, updated_taps: int) -> None:
        require_range("updated_taps", updated_taps, 1)
        self.updated_taps = updated_taps
        self.t = 0

    def select(self, u: Array) -> Array | None:
        """mask * conj(u), or None if this sample is skipped."""
        mask = self.mask(u, blocks=-(-u.shape[-1] // self.updated_taps))
        self.t += 1
        return None if mask is None else mask * u.conj()

    def mask(self, u: Array, blocks: int) -> Any:
        raise NotImplementedError

    def cost(self, cost: Callable[[int, int], float], taps: int) -> float:
        return cost(taps, self.updated_taps)


class Periodic(Selector):
    """A full update once in S samples."""

    def mask(self, u: Array, blocks: int) -> Any:
        return None if self.t % blocks else 1.0

    def cost(self, cost: Callable[[int, int], float], taps: int) -> float:
        return cost(taps, taps) / -(-taps // self.updated_taps)


class Sequential(Selector):
    """Each block in turn."""

    def mask(self, u: Array, blocks: int) -> Any:
        return np.arange(u.shape[-1]) // self.updated_taps == self.t % blocks


class Stochastic(Selector):
    """A block at random. `draws[t]` is uniform in [0, 1)."""

    def __init__(self, updated_taps: int, draws: Any = None) -> None:
        super().__init__(updated_taps)
        self.draw = (Seeds(seed=1).uniform("partial") if draws is None else draws).__getitem__

    def mask(self, u: Array, blocks: int) -> Any:
        chosen = np.floor(blocks * np.asarray(self.draw(self.t)))
        return np.arange(u.shape[-1]) // self.updated_taps == chosen[..., None]


class MMax(Selector):
    """The P largest |u[i]|; ties go to the lower index.

    While u is a delay line, SORTLINE keeps the order with two binary searches per sample.
    """

    def __init__(self, updated_taps: int) -> None:
        super().__init__(updated_taps)
        self._powers: list[float] = []
        self._order: list[tuple[float, int]] = []  # (-power, -arrival time): largest, then newest first

    def mask(self, u: Array, blocks: int) -> Any:
        mask = np.zeros(u.shape, bool)
        if u.ndim == 1:
            mask[self._sortline(power(u).tolist())] = True
            return mask
        sizes, count = abs(u), min(self.updated_taps, u.shape[-1])
        ordered = np.array(sizes, order="C")
        ordered.sort()
        largest = sizes >= ordered[..., -count, None]
        if np.count_nonzero(largest) * u.shape[-1] == count * u.size:  # there is no tie
            return largest
        np.put_along_axis(mask, np.argsort(-sizes, axis=-1, kind="stable")[..., :count], True, axis=-1)
        return mask

    def _sortline(self, powers: list[float]) -> list[int]:
        if self._powers and powers[1:] == self._powers[:-1]:
            del self._order[bisect_left(self._order, (-self._powers[-1], len(powers) - self.t))]
            insort(self._order, (-powers[0], -self.t))
        else:
            self._order = sorted((-value, tap - self.t) for tap, value in enumerate(powers))
        self._powers = powers
        return [self.t + negated_time for _, negated_time in self._order[: self.updated_taps]]


SELECTORS: dict[str, type[Selector]] = {
    kind.__name__.lower(): kind for kind in (Periodic, Sequential, Stochastic, MMax)
}
