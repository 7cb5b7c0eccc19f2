"""The base of filters that are built round another."""

from typing import Any

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.filters.base import Filter


class Wrapper(Filter):
    saved = ("inner",)

    def __init__(self, inner: Filter) -> None:
        self.inner, self.can_run_away, self.steps_by_error = inner, inner.can_run_away, inner.steps_by_error

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        return self.inner.start(shape, taps, dtype)

    def weights(self, state: Array) -> Array:
        return self.inner.weights(state)

    def idle(self, state: Array, steps: Any) -> Array:
        return self.inner.idle(state, steps)

    def as_estimate(self, state: Array) -> Array:
        return self.inner.as_estimate(state)

    def is_absurd(self, own: Array, theirs: Array) -> Any:
        return self.inner.is_absurd(own, theirs)

    def joined_late(self) -> None:
        self.inner.joined_late()

    def multiplications(self, taps: int) -> float | None:
        return self.inner.multiplications(taps)
