"""The levels, far from its usual readings, that a sensor has visited. One that lasts or recurs is ordinary."""

from dataclasses import astuple, dataclass

import numpy as np

from lmsnet_node.checkpoint import Checkpointed, StateDict, require_names
from lmsnet_node.guard.readings import SHIFT_READINGS

RECURRING_VISITS = 3
ALIKE_FACTOR = 4.0  # by which the heights of two pulses may differ
MOST_LEVELS = 32
FORGOTTEN_AFTER = 20_000  # changes of the reading, which is more than a day of readings 5 s apart
# A failing sensor often drops out to exactly 0, or to one negative number. That is a level only if it is this common.
DROPOUT_SHARE = 0.05
DROPOUT_HANDICAP = 100


@dataclass
class Level:
    """One far level of one column. Its times are the column's count of changes.

    The order of the fields is that of the saved table.
    """

    column: int
    value: float  # of the first visit
    first_seen: float
    last_seen: float
    readings: int = 0
    visits: int = 0
    stay: int = 0  # the readings of the latest visit
    is_ordinary: bool = False

    def is_like(self, value: float, centre: float) -> bool:
        """Return whether a value lies on the same side of the centre, and about as far from it."""
        ratio = (self.value - centre) / (value - centre) if value != centre else 0.0
        return 1 / ALIKE_FACTOR <= ratio <= ALIKE_FACTOR

    def count(self, value: float, is_staying: bool, now: float) -> None:
        """Count one reading at this level, and decide whether the level has now become ordinary."""
        self.readings += 1
        if is_staying:
            self.stay += 1
        else:
            self.visits += 1
            self.stay = 1
        self.last_seen = now
        recurs = self.visits >= RECURRING_VISITS
        may_be_a_dropout = value <= 0 and value == self.value
        if may_be_a_dropout:
            recurs = recurs and self.readings >= DROPOUT_SHARE * (now - self.first_seen + DROPOUT_HANDICAP)
        self.is_ordinary = bool(self.is_ordinary or recurs or self.stay > SHIFT_READINGS)


class FarLevels(Checkpointed):
    """The most recently visited far levels of all of a sensor's columns."""

    def __init__(self) -> None:
        self._levels: list[Level] = []  # the one that was visited last comes first

    def visit(self, column: int, value: float, centre: float, wild_before: float | None, now: float) -> bool:
        """Count a wild reading, and return whether its level is an ordinary one.

        `wild_before` is the column's previous reading, if that was wild too.
        """
        known = (level for level in self._levels if level.column == column and now - level.last_seen < FORGOTTEN_AFTER)
        level = next((level for level in known if level.is_like(value, centre)), None)
        if level is None:
            level = Level(column, value, first_seen=now, last_seen=now)
        is_staying = level.readings > 0 and wild_before is not None and level.is_like(wild_before, centre)
        level.count(value, is_staying, now)
        others = [other for other in self._levels if other is not level]
        self._levels = [level, *others[: MOST_LEVELS - 1]]
        return level.is_ordinary

    def save(self) -> StateDict:
        return {"table": np.array([astuple(level) for level in self._levels], float)}

    def load(self, memory: StateDict) -> None:
        require_names(memory, ["table"], optional=(), owner=self)
        self._levels = [
            Level(int(column), value, first_seen, last_seen, int(readings), int(visits), int(stay), bool(is_ordinary))
            for column, value, first_seen, last_seen, readings, visits, stay, is_ordinary in memory["table"].tolist()
        ]
