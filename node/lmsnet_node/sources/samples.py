"""What a source hands to a node in one round."""

from typing import Protocol

from msgspec import Struct

from lmsnet_node.arrays import Array


class Samples(Struct, gc=False):
    u: Array  # (count, ..., taps); count may be 0
    d: Array  # (count, ...)
    noise: Array | None = None  # d - u.truth, where it is known
    truth: Array | None = None  # at the end of the round
    gaps: int = 0  # time steps that passed without a sample
    unscored: int = 0  # leading samples to learn from but not to score


class Source(Protocol):
    def take(self, round_: int) -> Samples: ...
