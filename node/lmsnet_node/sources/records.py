"""Live readings whose values come with their names: JSON objects, and a program's dicts."""

from collections.abc import Iterator, Mapping
from typing import Any

from lmsnet_node.parsing.headers import Header
from lmsnet_node.settings import Data
from lmsnet_node.sources.cells import Cells, usual_time_columns
from lmsnet_node.sources.live import Reading

DEEPEST, STEPS_BEFORE_WARNING = 8, 10


def flattened(record: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The keys of a nested object are joined with a dot, as in a file."""
    for key, value in record.items():
        if isinstance(value, Mapping) and depth < DEEPEST:
            yield from flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


class Records:
    def __init__(self, data: Data, cells: Cells) -> None:
        self._cells, self._time_columns = cells, data.time_columns
        self._keys: tuple[str, ...] | None = None  # those of the last record, for which these hold:
        self._header, self._never_seen = Header(()), cells.names
        self._places: dict[str, int | None] = {}
        self._time_places: list[int | None] = []

    def reading(self, record: Mapping[str, Any], place: str) -> Reading | None:
        """Of a flat record. None if it is another sensor's, or about something else."""
        cells, values = self._cells, [*record.values(), None]
        if (keys := tuple(record)) != self._keys:
            self._look_at(keys)
        by_name = {name: values[-1 if at is None else at] for name, at in self._places.items()}
        if all(self._places[name] is None for name in cells.names):
            return None
        if not all(by_name[name] is not None and cells.is_wanted(name, by_name[name]) for name in cells.labels):
            return None
        cells.count_step(self._header, values, [at for at in self._places.values() if at is not None], place)
        self._never_seen = [name for name in self._never_seen if self._places[name] is None]
        if self._never_seen and cells.steps == STEPS_BEFORE_WARNING:
            cells.warn(f"has no {self._never_seen[0]}, like all before it")
        times = ["" if at is None else values[at] for at in self._time_places]
        return Reading(cells.numbers([by_name[name] for name in cells.names]), times)

    def _look_at(self, keys: tuple[str, ...]) -> None:
        self._keys, self._header = keys, Header(keys)
        self._places = {name: self._place(name) for name in (*self._cells.names, *self._cells.labels)}
        self._time_places = [*map(self._place, self._time_columns)] or [
            *usual_time_columns(self._header, self._cells.names)
        ]

    def _place(self, name: str) -> int | None:
        """The last part of a nested key will do, if no other ends alike."""
        for pattern in (name, f"*.{name}"):
            if self._header.matches(pattern):
                return self._header.position(pattern, "a reading")
        return None
