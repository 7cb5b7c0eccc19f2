"""The base of filters that are built round another."""

from lmsnet_node.arrays import Array, Shape
from lmsnet_node.filters.base import Filter


class Wrapper(Filter):
    def __init__(self, inner: Filter) -> None:
        self.inner = inner

    def start(self, shape: Shape, taps: int, dtype: type) -> Array:
        return self.inner.start(shape, taps, dtype)

    def weights(self, state: Array) -> Array:
        return self.inner.weights(state)

    def idle(self, state: Array, steps: int) -> Array:
        return self.inner.idle(state, steps)

    def multiplications(self, taps: int) -> float | None:
        return self.inner.multiplications(taps)
