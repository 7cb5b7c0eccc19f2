"""What a source hands to a node in one round, and how many of its rows the error figures cover."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from msgspec import Struct

from lmsnet_node.arrays import Array, PerLane
from lmsnet_node.checkpoint import Checkpointed

NOTABLE_SHARE = 0.01  # if more of the rows are left out of a figure, that is said beside it


class Samples(Struct, gc=False):
    """These are a node's samples of one round, which are also called rows. There may be none."""

    u: Array  # (count, ..., taps): the inputs
    d: Array  # (count, ...): the targets
    noise: Array | None = None  # d - u.truth, where that is known
    truth: Array | None = None  # the true weights at the end of the round, where they are known
    # The next three are masks that are shaped like d.
    refused: Array | None = None  # the rows that the gate keeps from being learnt, if there are any
    absent: Array | None = None  # the rows that a lane does not have, whose numbers are zeros; only with lanes
    scored: Array | None = None  # the rows that count in the figures, if not all do
    gaps: PerLane | None = None  # how many time steps passed without a sample, if any did
    # Shaped like d, and set if any row is refused. Beside a wild d, rounding would lose them from the error.
    predictions: Array | None = None

    def admitted(self) -> "Samples":
        """Return the samples without the refused rows. Lanes differ in those, so there they become absent instead."""
        if self.refused is None:
            return self
        if self.refused.ndim == 1:
            return Samples(self.u[~self.refused], self.d[~self.refused], gaps=self.gaps)
        u = np.where(self.refused[..., None], 0, self.u)
        d = np.where(self.refused, 0, self.d)
        absent = self.refused if self.absent is None else self.absent | self.refused
        return Samples(u, d, absent=absent, gaps=self.gaps)

    def with_refused(self, errors: Array) -> Array:
        """Return the errors of all rows, given the errors of `admitted()`."""
        assert self.refused is not None and self.predictions is not None
        all_errors = self.d - self.predictions
        all_errors[~self.refused] = errors if self.refused.ndim == 1 else errors[~self.refused]
        return all_errors


class Source(Protocol):
    """A source gives a node its samples for each round."""

    def take(self, round_: int) -> Samples: ...


@dataclass
class Coverage(Checkpointed):
    """This counts the rows that have a target, from the first that could have been predicted.

    A row is left out of the figures if one of its readings cannot be a measurement, or if an input is missing.
    """

    saved = ("rows", "left_out")

    rows: int = 0
    left_out: int = 0

    def count(self, is_scored: bool) -> None:
        self.rows += 1
        if not is_scored:
            self.left_out += 1

    @property
    def notable_share(self) -> float | None:
        """The share of the rows that is left out, if it is large enough to be named beside a figure."""
        return self.left_out / self.rows if self.left_out > NOTABLE_SHARE * self.rows else None
