"""A header: how its line is split, and which column a name means."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from lmsnet_node.errors import BadInput, suggest

SPACE, NO_DELIMITER = " ", "\x1f"
DELIMITERS = ("\t", ";", "|", ",")  # a file that holds two of these is split by the earlier
_SENSOR = "sensor|station|stn|node|mote|device|site|probe|logger|room|location|entity|serial|mac|addr|address"
_IDENTIFIER = "id|name|no|nr|num|number|code|key|addr|address"


def split_lines(lines: Iterable[str], delimiter: str) -> Any:
    """A csv reader."""
    if delimiter == SPACE:
        lines = (line.replace("\t", SPACE).strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def is_comment(row: Sequence[str], width: int) -> bool:
    """As "#1" can be data, a line with all its fields needs a space after the #."""
    return row[0].startswith("#") and (row[0].startswith("# ") or row[0] == "#" or len(row) != width)


def column_key(name: str) -> str:
    """Names match whatever their letter case and spacing."""
    return _spelling(name).casefold()


def _spelling(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).replace("_", " ").split())


def names_a_sensor(name: str) -> bool:
    """Such as "Station", "mote_id" or "id", but not "sensor_type" or "room temp"."""
    return bool(re.fullmatch(rf"({_SENSOR})({_IDENTIFIER})?|id", re.sub(r"\W", "", column_key(name))))


def unnamed(position: int) -> str:
    return f"column {position + 1}"


class Header:
    """The names of some columns. One that has none is called "column 1", "column 2", ... by its place."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = [" ".join(name.split()) or unnamed(position) for position, name in enumerate(names)]
        self._by_key: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            self._by_key[column_key(name)].append(position)

    @classmethod
    def of_row(cls, row: Sequence[str], delimiter: str) -> "Header":
        """The row may be marked as a comment."""
        cells = row[1:] if delimiter == SPACE and row[0] == "#" else row
        return cls(cell.strip().lstrip("#") for cell in cells)

    def matches(self, name: str) -> list[int]:
        """The columns that a name may mean. Letter case counts only to tell them apart, and * stands for any text."""
        if found := self._by_key.get(key := column_key(name)):
            return [at for at in found if _spelling(self.names[at]) == _spelling(name)] or found
        if "*" not in key:
            return []
        pattern = re.sub(r"[?\[]", r"[\g<0>]", key)  # only the * is special
        return [at for other, places in self._by_key.items() if fnmatchcase(other, pattern) for at in places]

    def position(self, name: str, owner: str) -> int:
        match self.matches(name):
            case [position]:
                return position
            case []:
                raise BadInput(f"{owner} has no column {name!r}; {suggest(name, self.names)}")
            case several:
                listed = ", ".join(repr(self.names[at]) for at in several[:5])
                raise BadInput(
                    f"{owner} has {len(several)} columns that {name!r} could mean ({listed}); "
                    "be more exact, or name all columns anew with data.columns"
                )

    def named(self) -> Iterator[str]:
        return (name for position, name in enumerate(self.names) if name != unnamed(position))
