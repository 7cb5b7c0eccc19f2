"""How many of a sensor's rows its error figures cover."""

from dataclasses import dataclass

from lmsnet_node.memory import Checkpointed

NOTABLE_SHARE = 0.01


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
