"""A live sensor's records as readings: only its own, with their numbers and the cells of their time."""

import io
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from math import isfinite, isnan, nan
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from lmsnet_node import limits
from lmsnet_node.errors import BadInput, RareWarnings, require, setting, suggest
from lmsnet_node.live.forecast import Step
from lmsnet_node.parsing.headers import Header, column_key, names_a_sensor
from lmsnet_node.parsing.numbers import NEIGHBOURING_ROWS, Notation, as_label, read_cell
from lmsnet_node.parsing.records import TARGET_KEY, Records, cell_text
from lmsnet_node.parsing.times import WRITTEN, Style, parts_of
from lmsnet_node.parsing.turns import turns_of
from lmsnet_node.settings import Data

USUAL_TIME_COLUMNS = (("timestamp",), ("datetime",), ("date", "time"), ("time",), ("ts",), ("date",))
LINES_BEFORE_WARNING = 25
ROWS_FOR_TURNS = 200
FIRST_LOOK_FOR_TURNS = 20  # lines, after which it looks again at every ROWS_FOR_TURNS
MOST_LABELS = 100  # beyond which a column such as "id" counts messages, and does not name sensors


class Reading(NamedTuple):
    values: Sequence[float]  # the target first
    time_cells: Sequence[Any] = ()
    time_names: Sequence[str] = ()
    reply: Callable[[Step], None] | None = None
    is_timed: bool = False  # its time was given as such, and is not only a column with a likely name


def usual_time_columns(header: Header, used: Sequence[str]) -> list[int]:
    """Return the columns that give the time if none is named."""
    free = (names for names in USUAL_TIME_COLUMNS if set(map(column_key, used)).isdisjoint(names))
    return next(([header.matches(name)[0] for name in names] for names in free if all(map(header.matches, names))), [])


class Readings:
    """Makes readings of lines, or of a program's dicts. What it has settled outlasts a reader that is started again."""

    def __init__(self, data: Data, warn: Callable[[str], None], owner: str = "standard input") -> None:
        self._data = data
        self._warn = RareWarnings(warn, monotonic)
        self._owner = owner
        self.names = data.used_columns()
        self._where = data.wanted_labels()
        self._markers = [(data.missing_words(name), data.missing_numbers(name)) for name in self.names]
        self._ranges = [data.valid_range(name) for name in self.names]
        self._neighbours: Counter[str] = Counter()
        self._notations = [Notation(data.decimal, self._neighbours) for _ in self.names]
        self._labels: dict[str, Counter[str]] = defaultdict(Counter)  # by the column that may name sensors
        self._recent: deque[tuple[Header, Sequence[Any], float]] = deque(maxlen=ROWS_FOR_TURNS)
        self._count = 0
        self._is_timed = False
        self._look_at(Header(()))

    def read(self, stream: io.BufferedIOBase) -> Iterator[Reading]:
        """An overlong line is cut short, and the rest of it skipped."""
        text = io.TextIOWrapper(stream, self._data.encoding or "utf-8", errors="replace")  # type: ignore[type-var]
        records, is_start, lines = Records(self._owner, self._data), True, 0
        while piece := text.readline(limits.LINE_BYTES):
            lines += is_start
            for header, cells, line, is_damaged in records.read(piece) if is_start else ():
                place = f"line {line} of {self._owner}"
                if records.table and header is records.table.header and header is not self._header:
                    self._require_columns(header, place)
                if is_damaged:
                    self._warn(f"{place} is damaged, and what may be torn counts as missing")
                if reading := self.reading(header, cells, place):
                    yield reading
            if lines == LINES_BEFORE_WARNING and not self._count:
                self._warn(f"{self._nothing_yet()}; line {lines} is {piece.strip()[:200]!r}")
            is_start = piece.endswith("\n")
        records.require_readings()
        require(self._count or records.table, self._nothing_yet())

    def _require_columns(self, header: Header, place: str) -> None:
        """A header that comes later only warns, since the next one may have them again."""
        try:
            for name in self._data.wanted_columns:
                header.position(name, self._owner)
        except BadInput as error:
            if not self._count:
                raise
            self._warn(f"from {place} on, {error}")

    def _nothing_yet(self) -> str:
        if self._header.matches(self.names[0]):
            return f"no line of {self._owner} fits data.where"
        advice = suggest(self.names[0], self._header.names) if self._header.names else "check --target and data.format"
        return f"no line of {self._owner} has {self.names[0]!r}; {advice}"

    def reading(self, header: Header, cells: Sequence[Any], place: str) -> Reading | None:
        """Return None for a record that is another sensor's, or about something else."""
        if header is not self._header:
            self._look_at(header)
        by_name = {name: cells[at] for name, at in self._places.items()}
        is_wanted = all(as_label(by_name.get(name)).casefold() in labels for name, labels in self._where.items())
        times = [cells[at] for at in self._time_places]
        # Where times are known, the next reading shows the gap that a damaged line leaves.
        is_lost = self._is_timed and not any(map(str, cells))
        if not is_wanted or is_lost or by_name.keys().isdisjoint(self.names):
            return None
        if not self._is_this_sensor(cells, place, has_reading=any(map(str.isdigit, str(by_name.get(self.names[0]))))):
            return None
        self._count += 1
        self._is_timed |= bool(times)
        if self._count <= NEIGHBOURING_ROWS:
            self._neighbours.update(read_cell(cell).shows for cell in cells if isinstance(cell, str))
        if self._count == LINES_BEFORE_WARNING and (lacking := [name for name in self.names if name not in by_name]):
            self._warn(f"{place} has no {lacking[0]}")
        values = [self._number(at, by_name.get(name), place) for at, name in enumerate(self.names)]
        self._recent.append((header, cells, values[0]))
        if self._data.sensor is None and self._count % ROWS_FOR_TURNS == FIRST_LOOK_FOR_TURNS:
            self._require_no_turns(header, place)
        if self._count == 1 and not times:
            self._point_out_times(header, cells)
        if self._data.time and not times:
            return Reading(values, [""], self._data.time_columns[:1])
        return Reading(values, times, [header.names[at] for at in self._time_places])

    def _look_at(self, header: Header) -> None:
        self._header = header
        wanted = (*self.names, *self._where, *self._data.time_columns)
        self._places = {name: header.position(name, self._owner) for name in wanted if header.matches(name)}
        self._time_places = [self._places[name] for name in self._data.time_columns if name in self._places]
        if not self._data.time:
            self._time_places = usual_time_columns(header, self.names)
        given = [at for name in self._data.sensor_columns for at in header.matches(name)]
        guessed = [at for at, name in enumerate(header.names) if self._data.sensor is None and names_a_sensor(name)]
        self._label_places = [at for at in given + guessed if at not in self._places.values()]

    def _is_this_sensor(self, cells: Sequence[Any], place: str, has_reading: bool) -> bool:
        """A line with a stray label is left out. Raise BadInput once two labels recur."""
        for at in self._label_places:
            name, label = self._header.names[at], as_label(cell_text(cells[at]))
            counts = self._labels[name]
            if label and has_reading and (len(counts) <= MOST_LABELS or label in counts):
                counts[label] += 1
            (usual, count), *_ = counts.most_common(1) or [(label, 0)]
            if label in ("", usual):
                continue
            key = f"where.{name.rpartition('.')[2]}"
            require(
                counts[label] < 2 or counts.total() < 2 * len(counts) or count < counts.total() / MOST_LABELS,
                f"{place} has {name} {label}, after {usual}, and a node is one sensor; "
                f"start one for each, with {setting(key, usual)} and so on",
            )
            has_count = label.isdecimal() or (name == TARGET_KEY and any(map(str.isdigit, label)))
            may_count_messages = has_count or column_key(name) == "id" or len(counts) > MOST_LABELS
            if count > counts.total() / 2 or not may_count_messages:
                self._warn(f"{place} has {name} {label!r}, and not {usual!r}; it is left out")
                return False
        return True

    def _require_no_turns(self, header: Header, place: str) -> None:
        """Raise BadInput if the latest lines are those of several sensors, under a key that does not say so."""
        rows = [(cells, value) for its_header, cells, value in self._recent if its_header is header]
        readings = np.array([value for _, value in rows])
        for at, name in enumerate(header.names if len(rows) >= FIRST_LOOK_FOR_TURNS / 2 else ()):
            labels, codes = np.unique([cell_text(cells[at]) for cells, _ in rows], return_inverse=True)
            is_text = not any(read_cell(label).is_number for label in labels)
            may_be_label = at not in self._places.values() and (is_text or all(map(str.isdecimal, labels)))
            if may_be_label and (turns := turns_of(codes, readings, is_text)).may_be_sensors and turns.are_cyclic:
                raise BadInput(
                    f"up to {place}, the values of {name} take turns, and a node is one sensor; start one for each, "
                    f"with {setting(f'where.{name}', str(labels[0]))} and so on, "
                    f"or if they are one series, use {setting('sensor', '')}"
                )

    def _point_out_times(self, header: Header, cells: Sequence[Any]) -> None:
        for name, cell in zip(header.names, cells, strict=False):
            if ":" in str(cell) and isfinite(parts_of(str(cell), Style(WRITTEN)).clock):
                self._warn(f"{name} holds a time, but is not used; to find gaps by it, add {setting('time', name)}")

    def _number(self, column: int, cell: Any, place: str) -> float:
        words, markers = self._markers[column]
        name, notation = self.names[column], self._notations[column]
        if isinstance(cell, float | np.bool_):
            value = float(cell)
        elif (text := cell_text(cell)).casefold() in words:
            return nan
        else:
            notation.see(parsed := read_cell(text))
            notation.settle(f"{place}: {name}")
            if isnan(value := notation.value(parsed)):
                self._warn(f"{place}: {name} {notation.complaint(text)}")
        low, high = self._ranges[column]
        return value if isfinite(value) and low <= value <= high and value not in markers else nan
