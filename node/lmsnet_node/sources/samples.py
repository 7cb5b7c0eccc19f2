"""What a source hands to a node in one round, and how many of its rows the error figures cover."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from msgspec import Struct

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed

NOTABLE_SHARE = 0.01


class Samples(Struct, gc=False):
    u: Array  # (count, ..., taps); count may be 0
    d: Array  # (count, ...)
    noise: Array | None = None  # d - u.truth, where it is known
    truth: Array | None = None  # at the end of the round
    refused: Array | None = None  # like d: the rows that the gate keeps from being learnt, if there are any
    absent: Array | None = None  # like d, with lanes only: the rows that a lane does not have; their numbers are zeros
    scored: Array | None = None  # like d: the rows that count in the figures, if not all do
    gaps: Any = None  # time steps that passed without a sample, if any did: a number, or one for each lane
    predictions: Array | None = None  # like d, if any row is refused: beside a wild d, the error has lost them

    def admitted(self) -> "Samples":
        """Without the refused rows. Lanes differ in those, so there they become absent."""
        if self.refused is None:
            return self
        if self.refused.ndim == 1:
            return Samples(self.u[~self.refused], self.d[~self.refused], gaps=self.gaps)
        u, d = np.where(self.refused[..., None], 0, self.u), np.where(self.refused, 0, self.d)
        return Samples(u, d, absent=self.refused if self.absent is None else self.absent | self.refused, gaps=self.gaps)

    def with_refused(self, errors: Array) -> Array:
        """The errors of all rows, given those of the admitted ones."""
        assert self.refused is not None and self.predictions is not None
        whole = self.d - self.predictions
        whole[~self.refused] = errors if self.refused.ndim == 1 else errors[~self.refused]
        return whole


class Source(Protocol):
    def take(self, round_: int) -> Samples: ...


@runtime_checkable
class LiveSource(Source, Protocol):
    @property
    def is_waiting(self) -> bool: ...

    @property
    def awaits_answer(self) -> bool: ...

    def answer(self, errors: Array, weights: Array | None) -> None: ...


@dataclass
class Coverage(Checkpointed):
    """Counts the rows that have a target, from the first that could have been predicted.

    A row is left out of the figures if one of its readings cannot be a measurement, or if an input is missing.
    """

    saved = ("rows", "left_out")

    rows: int = 0
    left_out: int = 0

    def count(self, is_scored: bool) -> None:
        self.rows += 1
        self.left_out += not is_scored

    @property
    def notable_share(self) -> float | None:
        """The share of the rows that is left out, if it is large enough to be named beside a figure."""
        return self.left_out / self.rows if self.left_out > NOTABLE_SHARE * self.rows else None
