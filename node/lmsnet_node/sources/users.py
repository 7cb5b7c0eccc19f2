"""A synthetic signal as users write one: a node's samples in one trial, in order."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from lmsnet_node import catalog
from lmsnet_node.arrays import Array, dot
from lmsnet_node.settings import Signal
from lmsnet_node.sources.scenes import Chunk, Scene
from lmsnet_node.streams import Seeds, Stream

SAMPLES_PER_CALL = 256


class UsersScene(Scene):
    """Each trial has an instance of its own, which may keep state. So seeking back starts it anew."""

    def __init__(self, cls: type, signal: Signal, node: int, seeds: Seeds, length: int, per_round: int) -> None:
        self._cls = cls
        super().__init__(signal, node, seeds, length, per_round)

    def prepare(self) -> None:
        self.has_impulses = True  # for all we know
        self._rows = Stream(SAMPLES_PER_CALL, self._block)
        self._instances: list[Callable[[Array], Any]] = []
        self._next_block = 0

    def make(self, start: int) -> Chunk:
        rows = self._rows.read(start, start + self.length)
        u, d, truth = rows[..., : self.taps], rows[..., self.taps], rows[..., self.taps + 1 :]
        return (u, d, d - dot(u, truth), truth) if truth.size else (u, d, None, None)

    def _block(self, index: int) -> Array:
        """(samples, ..., numbers): u, d, and the truth if there is one."""
        if index < self._next_block or not self._instances:
            self._instances, self._next_block = [self._instance(trial) for trial in range(prod(self.seeds.shape))], 0
        for block in range(self._next_block, index + 1):
            time = np.arange(block * SAMPLES_PER_CALL, (block + 1) * SAMPLES_PER_CALL)
            by_trial = [self._checked(samples(time.copy())) for samples in self._instances]
        self._next_block = index + 1
        return np.stack(by_trial, axis=1) if self.seeds.shape else by_trial[0]

    def _instance(self, trial: int) -> Callable[[Array], Any]:
        offered = {
            "node": self.node,
            "taps": self.taps,
            "noise_var": self.signal.number("noise_var", self.node),
            "rng": self.seeds.generator("signal", self.node, trial),
            "common_rng": self.seeds.generator("signal", "common", trial),
        }
        for key, value in self.signal.options.items():
            is_by_node = catalog.is_by_node(catalog.settings_of(self._cls).get(key), value)
            offered[key] = value[self.node] if is_by_node else value
        return catalog.build(self._cls, offered).samples

    def _checked(self, returned: Any) -> Array:
        name, rows = f"{self._cls.__name__}.samples", (SAMPLES_PER_CALL, self.taps)
        shapes = [np.shape(part) for part in returned] if isinstance(returned, tuple) else type(returned).__name__
        if shapes not in ([rows, rows[:1]], [rows, rows[:1], rows], [rows, rows[:1], rows[1:]]):
            raise TypeError(
                f"{name} must return (u, d) or (u, d, truth) with the shapes {rows}, {rows[:1]} and {rows[1:]} or "
                f"{rows}, as len(t) is {rows[0]} and signal.taps is {self.taps}, not {shapes}"
            )
        u, d, *truth = returned
        numbers = np.column_stack([u, d, *(np.broadcast_to(each, rows) for each in truth)])
        if np.iscomplexobj(numbers) and not self.signal.complex:
            raise TypeError(f"{name} returns complex numbers; set signal.complex = true")
        if not np.isfinite(numbers).all():
            raise TypeError(f"{name} returns NaN or infinity")
        return numbers.astype(complex if self.signal.complex else float)
