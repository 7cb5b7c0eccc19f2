"""A header, and which of its columns a name means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from lmsnet_node.errors import BadInput, suggest

TAG = "tags."  # begins the name of a tag of InfluxDB's line protocol
_SENSOR = "sensor|station|stn|node|mote|device|site|probe|logger|room|location|entity|serial|mac|addr|address"
_IDENTIFIER = "id|name|no|nr|num|number|code|key|addr|address"


def column_key(name: str) -> str:
    """Names match whatever their letter case and spacing."""
    return _spelling(name).casefold()


def _spelling(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).replace("_", " ").split())


def names_a_sensor(name: str) -> bool:
    """Return whether a column's name is like "Station", "mote_id" or "topic", and not like "sensor_type"."""
    keys = (re.sub(r"\W", "", column_key(each)) for each in (name, name.rpartition(".")[2]))
    return name.startswith(TAG) or any(re.fullmatch(rf"({_SENSOR})({_IDENTIFIER})?|id|topic", key) for key in keys)


def unnamed(position: int) -> str:
    return f"column {position + 1}"


class Header:
    """The names of some columns. One that has none is called "column 1", "column 2", ... by its place."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = [" ".join(name.split()) or unnamed(position) for position, name in enumerate(names)]
        self._by_key: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            self._by_key[column_key(name)].append(position)

    def matches(self, name: str) -> list[int]:
        """Return the columns that a name may mean.

        Letter case counts only to tell them apart, * stands for any text, and the end of a nested key will do.
        So will all its parts as words.
        """
        if found := self._by_key.get(key := column_key(name)):
            return [at for at in found if _spelling(self.names[at]) == _spelling(name)] or found
        if "*" not in key:
            ends = (other for other in self._by_key if other.endswith(f".{key}") or other.replace(".", "") == key)
            return [at for other in ends for at in self._by_key[other]]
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
