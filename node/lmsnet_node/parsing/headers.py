"""A header, and which of its columns a name means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from lmsnet_node.errors import AmbiguousName, BadInput, suggest

TAG = "tags."  # begins the name of a tag of InfluxDB's line protocol
_SENSOR = "sensor|station|stn|node|mote|device|site|probe|logger|room|location|entity|serial|mac|addr|address"
_IDENTIFIER = "id|name|no|nr|num|number|code|key|addr|address"
_SENSOR_KEY = re.compile(f"({_SENSOR})({_IDENTIFIER})?|id|topic")  # station, moteid


def column_key(name: str) -> str:
    """Return the form in which names are compared, which ignores letter case, spaces and underscores."""
    return _spelling(name).casefold()


def bare_key(name: str) -> str:
    """Return a name's `column_key` without punctuation, so that "Station-No." becomes "stationno"."""
    return re.sub(r"\W", "", column_key(name))


def _spelling(name: str) -> str:
    """Return a name without its spaces and underscores, but in its own letter case."""
    return "".join(unicodedata.normalize("NFKC", name).replace("_", " ").split())


def names_a_sensor(name: str) -> bool:
    """Return whether a column's name is like "Station", "mote_id" or "topic", and not like "sensor_type".

    Every tag of InfluxDB's line protocol counts.
    """
    innermost_key = name.rpartition(".")[2]
    return name.startswith(TAG) or any(_SENSOR_KEY.fullmatch(bare_key(each)) for each in (name, innermost_key))


def _placeholder(position: int) -> str:
    return f"column {position + 1}"


class Header:
    """The names of some columns. A column that has none is called "column 1", "column 2", ... by its position."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = [" ".join(name.split()) or _placeholder(position) for position, name in enumerate(names)]
        self._by_key: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            self._by_key[column_key(name)].append(position)

    def matches(self, name: str) -> list[int]:
        """Return the positions of the columns that a name may mean.

        Letter case counts only to tell columns apart, and * stands for any text. A nested key such as "dht.temp" is
        also found by its end, "temp", and by its parts as words, "dht temp".
        """
        key = column_key(name)
        if found := self._by_key.get(key):
            in_same_case = [at for at in found if _spelling(self.names[at]) == _spelling(name)]
            return in_same_case or found
        if "*" in key:
            pattern = re.sub(r"[?\[]", r"[\g<0>]", key)  # escapes ? and [, so that only the * is special
            keys = [other for other in self._by_key if fnmatchcase(other, pattern)]
        else:
            keys = [other for other in self._by_key if other.endswith(f".{key}") or other.replace(".", "") == key]
        return [at for other in keys for at in self._by_key[other]]

    def matches_any(self, names: Iterable[str]) -> set[int]:
        """Return the positions of the columns that any of these names may mean."""
        return {at for name in names for at in self.matches(name)}

    def has_one(self, name: str) -> bool:
        """Return whether a name means exactly one column."""
        return len(self.matches(name)) == 1

    def position(self, name: str, owner: str) -> int:
        """Return the one column that a name means, or raise BadInput. `owner` names the file or stream."""
        match self.matches(name):
            case [position]:
                return position
            case []:
                raise BadInput(f"{owner} has no column {name!r}; {suggest(name, self.names)}")
            case several:
                listed = ", ".join(repr(self.names[at]) for at in several[:5])
                raise AmbiguousName(
                    f"{owner} has {len(several)} columns that {name!r} could mean ({listed}); "
                    "be more exact, or name all columns anew with data.columns",
                    [self.names[at] for at in several],
                )

    def named(self) -> Iterator[str]:
        """Return the names of the columns that have a name of their own."""
        return (name for position, name in enumerate(self.names) if name != _placeholder(position))
