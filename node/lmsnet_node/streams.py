"""Endless random sequences that can be read at any position, so that a restarted node can seek."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np

from lmsnet_node.arrays import Array, Shape

BLOCK = 256
ROUND_STRIDE = 0x9E3779B97F4A7C15F39CC0605CEDC835  # the golden share of 2^128, which spreads jumps most evenly


class Stream:
    """A sequence along axis 0, made a block at a time. It is zero before position 0."""

    def __init__(self, length: int, make_block: Callable[[int], Array]) -> None:
        self.length = length
        self.make_block = make_block
        self._blocks: dict[int, Array] = {}

    def block(self, index: int) -> Array:
        if index < 0:
            return np.zeros_like(self.block(0))
        if index not in self._blocks:
            # Reading moves forward, so only the block before can be wanted again.
            self._blocks = {i: block for i, block in self._blocks.items() if i == index - 1}
            self._blocks[index] = self.make_block(index)
        return self._blocks[index]

    def __getitem__(self, position: int) -> Array:
        return self.block(position // self.length)[position % self.length]

    def read(self, start: int, stop: int) -> Array:
        if start >= 0 and start % self.length == 0 and stop == start + self.length:
            return self.make_block(start // self.length)  # which is not kept, as its reader has all of it
        first, last = start // self.length, (stop - 1) // self.length
        blocks = [self.block(index) for index in range(first, last + 1)]
        joined = blocks[0] if first == last else np.concatenate(blocks)
        return joined[start - first * self.length : stop - first * self.length]

    @classmethod
    def joined(cls, streams: Sequence["Stream"]) -> "Stream":
        """One number for each lane of a group, from its nodes' streams of one for each trial."""
        if len(streams) == 1:
            return streams[0]
        return cls(streams[0].length, lambda index: np.column_stack([each.make_block(index) for each in streams]))

    def filtered(self, response: Array) -> "Stream":
        """This stream through an FIR filter."""
        length, past = max(self.length, len(response)), len(response) - 1

        def make_block(index: int) -> Array:
            x = np.moveaxis(self.read(index * length - past, (index + 1) * length), 0, -1)
            size = 1 << x.shape[-1].bit_length()
            y = np.fft.ifft(np.fft.fft(x, size) * np.fft.fft(response, size))[..., past : past + length]
            return np.moveaxis(y if np.iscomplexobj(x) else y.real, -1, 0)

        return Stream(length, make_block)


@dataclass(frozen=True)
class Seeds:
    """The origin of all randomness: a seed, a batch of trials, and that batch's leading axes."""

    seed: int
    batch: int = 0
    shape: Shape = ()
    block: int = BLOCK  # the most positions that a stream makes at once; other blocks give other numbers

    def generator(self, *key: object) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(np.array(self.words(*key), np.uint32)))

    def words(self, *key: object) -> list[int]:
        return [self.seed, self.batch, *(crc32(str(part).encode()) for part in key)]

    def normal(self, *key: object, width: Shape = (), length: int = 0, complex_: bool = False) -> Stream:
        """Unit-variance Gaussian numbers, circular if complex."""
        length = length or self.block
        size = (length, *width, *self.shape)

        def make_block(index: int) -> Array:
            draw = self.generator(*key, index).standard_normal
            block = (draw(size) + 1j * draw(size)) * 0.5**0.5 if complex_ else draw(size)
            return block.mT if width and self.shape else block

        return Stream(length, make_block)

    def uniform(self, *key: object) -> Stream:
        return Stream(self.block, lambda index: self.generator(*key, index).random((self.block, *self.shape)))


class Draws:
    """Random numbers for a protocol or a filter. Each node has a sequence for each round, which calls use up."""

    def __init__(self, seeds: Seeds, nodes: Sequence[int], shape: Shape) -> None:
        """`shape` is that of the leading axes, in which each of `nodes` has equally many lanes."""
        self._seeds, self.nodes, self.shape = seeds, nodes, shape
        self.restart()

    def restart(self) -> None:
        self.round, self._drawn_in = -1, -2

    def normal(self, n: int = 1) -> Array:
        """(..., n)."""
        return self._drawn(np.random.Generator.standard_normal, n)

    def uniform(self, n: int = 1) -> Array:
        """(..., n), from 0 to below 1."""
        return self._drawn(np.random.Generator.random, n)

    @cached_property
    def _generators(self) -> list[tuple[np.random.Generator, np.random.PCG64DXSM, Mapping[str, Any]]]:
        """Each with its bits, and their first state."""
        sources = [np.random.PCG64DXSM(self._seeds.words("draws", node)) for node in self.nodes]
        return [(np.random.Generator(bits), bits, bits.state) for bits in sources]

    def _drawn(self, draw: Callable[..., Array], n: int) -> Array:
        if self._drawn_in != self.round:
            self._drawn_in = self.round
            for _, bits, first in self._generators:
                bits.state = first  # type: ignore[assignment]
                bits.advance((self.round + 1) * ROUND_STRIDE % 2**128)
        parts = [draw(generator, (*self._seeds.shape, n)) for generator, _, _ in self._generators]
        return np.reshape(parts, (*self.shape, n))
