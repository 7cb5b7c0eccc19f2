"""Turns live lines into readings: CSV by the rules that files are read by, JSON objects, and bare numbers."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from math import nan
from time import monotonic
from typing import Any

from lmsnet_node import limits
from lmsnet_node.errors import BadInput, RareWarnings, setting, suggest
from lmsnet_node.parsing.decoding import encoding_of
from lmsnet_node.parsing.headers import (
    DELIMITERS,
    NO_DELIMITER,
    SPACE,
    Header,
    column_key,
    is_comment,
    names_a_sensor,
    split_lines,
)
from lmsnet_node.parsing.numbers import is_number
from lmsnet_node.settings import Data
from lmsnet_node.sources.cells import Cells, usual_time_columns
from lmsnet_node.sources.live import Reading
from lmsnet_node.sources.records import Records, flattened

LINES_BEFORE_WARNING, FIRST_LINES = 5, 100
# `mosquitto_sub -v` puts the topic before each message.
JSON_LINE = re.compile(r"\s*(?:([^\s{,;][^{,;]*?) )?(\{.*)", re.S)
TOPIC_AND_NUMBER = re.compile(r"((?:[A-Za-z$][^,;\t/]*)?/[^,;\t]*) (\S+)\s*")
PAIR = re.compile(r"([A-Za-z_][\w.]*) ?[:=] ?([^\s,;]+)")  # as for Arduino's plotter


class Lines:
    """A CSV header is the latest line that names the target. A garbled line counts as missing, and ends nothing."""

    def __init__(self, data: Data, warn: Callable[[str], None], owner: str = "standard input") -> None:
        self._data = data
        self._warn = RareWarnings(warn, monotonic)
        self._owner = owner
        self._cells = Cells(data, self._tell_of_missing)
        self._records, self._names, self._labels = Records(data, self._cells), self._cells.names, self._cells.labels
        self._header: Header | None = None
        self._delimiter = NO_DELIMITER
        self._positions: dict[str, int] = {}  # empty while the header lacks a column
        self._time_positions: list[int] = []
        self._words_above: list[str] = []
        self._line, self._has_records, self._lacks_times = 0, False, True
        self._last_step_line, self._is_single_spaced, self._starts_with_digits = -1, False, True

    def read(self, stream: io.BufferedReader) -> Iterator[Reading]:
        """An overlong line is cut short, and the rest of it skipped."""
        encoding = self._data.encoding or encoding_of(stream.peek()) or "utf-8"
        try:
            text, is_start = io.TextIOWrapper(stream, encoding, errors="replace"), True
        except LookupError as error:
            raise BadInput(f"{error}; correct data.encoding") from None
        while piece := text.readline(limits.LINE_BYTES):
            if is_start and (reading := self.parse(piece)):
                yield reading
            is_start = piece.endswith("\n")
        self._require_header()

    def parse(self, line: str) -> Reading | None:
        """None if the line is not a time step."""
        self._line += 1
        line = line.replace("\0", "").lstrip("\ufeff")
        if "{" in line and (found := JSON_LINE.fullmatch(line)):
            return self._of_json(*found.groups())
        pairs = dict(PAIR.findall(line)) if self._header is None else {}
        if pairs and any(
            is_number(cell) for name, cell in pairs.items() if column_key(name) == column_key(self._names[0])
        ):
            return self._of_record(pairs)
        found = TOPIC_AND_NUMBER.fullmatch(line) if self._header is None and len(self._names) == 1 else None
        if found and (is_number(found[2]) or self._has_records):
            return self._of_record({"topic": found[1], self._names[0]: found[2]})
        if self._has_records and self._header is None and (self._steps > 1 or not self._take_header(line)):
            return None  # a reader's own messages; but one record may have been a title
        cells = _split(line, self._delimiter)
        if not "".join(cells).strip():
            # Some readers end each line twice. Otherwise an empty line stands for a reading that failed.
            return self._missing("is empty") if self._is_single_spaced else None
        if self._header and len(cells) == len(self._header.names) and self._starts_a_number(cells):
            return self._step(self._header, cells)
        if self._take_header(line):
            return None
        if self._header is None:
            return self._before_header(line)
        return None if is_comment(cells, len(self._header.names)) else self._step(self._header, cells)

    def _of_json(self, topic: str | None, text: str) -> Reading | None:
        try:
            record = dict(flattened(json.loads(text, strict=False)))
        except (ValueError, RecursionError):
            # In a shared stream it may not have been this sensor's.
            self._warn(f"{self._place} is not valid JSON, and is left out")
            return Reading([nan] * len(self._names)) if self._lacks_times and not self._labels and self._steps else None
        return self._of_record({"topic": topic} | record if topic else record)

    def _of_record(self, record: dict[str, Any]) -> Reading | None:
        self._has_records, reading = True, self._records.reading(record, self._place)
        if reading:
            self._lacks_times = not reading.time_cells
        elif not self._steps and self._line == (LINES_BEFORE_WARNING**2 if self._labels else LINES_BEFORE_WARNING):
            wanted = f"has {self._names[0]!r}" + " and fits data.where" * bool(self._labels)
            self._warn(f"no line of {self._owner} {wanted} yet; line {self._line} has {json.dumps(record)[:300]}")
        return reading

    def _starts_a_number(self, cells: list[str]) -> bool:
        """A cheap sign that the line is neither a header nor a comment."""
        target = cells[self._positions.get(self._names[0], 0)]
        return target.lstrip(" -")[:1].isdigit() and not cells[0].startswith("#") and is_number(target)

    def _take_header(self, line: str) -> bool:
        """Returns whether the line is one."""
        wanted = [*self._names, *self._labels]
        candidates = [(Header.of_row(_split(line, d), d), d) for d in _delimiters(line)]
        header, delimiter = max(candidates, key=lambda pair: sum(bool(pair[0].matches(name)) for name in wanted))
        if self._data.columns or not header.matches(self._names[0]):
            was_header = self._header and sum(bool(self._header.matches(name)) for name in header.named())
            if not was_header or any(map(is_number, header.names)) or len(header.names) < 2:
                return False
            if self._data.columns:
                return True
        is_remark = line.startswith("#") or (delimiter == SPACE and not self._steps)
        if is_remark and self._steps and len(header.names) != len(self._header.names if self._header else ()):
            return False
        self._adopt(header, delimiter, may_stop=not (self._steps or is_remark))
        return True

    def _adopt(self, header: Header, delimiter: str, may_stop: bool) -> None:
        self._header, self._delimiter, self._positions, self._starts_with_digits = header, delimiter, {}, True
        try:
            named = [header.position(name, self._owner) for name in self._data.time_columns]
            self._time_positions = named or usual_time_columns(header, self._names)
            self._positions = {name: header.position(name, self._owner) for name in (*self._names, *self._labels)}
        except BadInput as error:
            if may_stop:
                raise
            self._warn(f"line {self._line}: {error} Lines count as missing until a header has it")

    def _before_header(self, line: str) -> Reading | None:
        is_bare = len(self._names) == 1 and not (self._labels or self._data.time) and is_number(line.strip())
        # "1,5" may be two fields, and so may "1 500".
        is_bare &= not re.search(r"\d[ ,]" if self._data.decimal != "," else r"\d ", line.strip())
        names = self._data.columns or self._names * is_bare
        for delimiter in _delimiters(line) if len(names) > 1 else [NO_DELIMITER] * len(names):
            if len(cells := _split(line, delimiter)) >= len(names) and any(map(is_number, cells)):
                self._adopt(header := Header(names), delimiter, may_stop=True)
                return self._step(header, cells)
        self._words_above += [cell.strip() for cell in _split(line, _delimiters(line)[0]) if cell.strip()[:1].isalpha()]
        if self._line == LINES_BEFORE_WARNING:
            self._warn(f"no header line names {self._names[0]!r} yet; {self._hint()}")
        if self._line > FIRST_LINES:
            self._require_header()
        return None

    def _hint(self) -> str:
        if self._data.columns:
            return f"no line has numbers in the {len(self._data.columns)} fields that data.columns names"
        if self._words_above or not self._line:
            return suggest(self._names[0], self._words_above) if self._line else "it is empty"
        return f"if there is no header, name every column, as in {setting('columns', ['time', self._names[0]])}"

    def _require_header(self) -> None:
        if self._has_records and not self._steps:
            raise BadInput(
                f"no line of {self._owner} has {self._names[0]!r}" + " and fits data.where" * bool(self._labels)
            )
        if self._header is None and not self._has_records:
            raise BadInput(f"{self._owner} has no header line with a column {self._names[0]!r}; {self._hint()}")

    def _step(self, header: Header, cells: list[str]) -> Reading | None:
        self._is_single_spaced |= self._last_step_line == self._line - 1
        self._last_step_line, width = self._line, len(header.names)
        if not self._positions:
            return Reading([nan] * len(self._names))
        if len(cells) < len(list(header.named())) or "".join(cells[width:]).strip():
            return self._missing(f"has {len(cells)} fields, and the header has {width}")
        cells += [""] * (width - len(cells))
        if not all(self._cells.is_wanted(name, cells[self._positions[name]]) for name in self._labels):
            if self._line == LINES_BEFORE_WARNING**2 and not self._steps:
                seen = ", ".join(f"{name} = {cells[self._positions[name]]}" for name in self._labels)
                self._warn(f"no line of {self._owner} fits data.where yet; line {self._line} has {seen}")
            return None
        if self._is_a_total(header, cells[0]):
            return self._missing(f"starts with {cells[0]!r}, unlike the lines before")
        self._cells.count_step(header, cells, list(self._positions.values()), self._place)
        numbers = self._cells.numbers([cells[self._positions[name]] for name in self._names])
        return Reading(numbers, [cells[at] for at in self._time_positions])

    def _is_a_total(self, header: Header, first: str) -> bool:
        """A word where a time or a count has always stood."""
        if 0 in self._positions.values() or names_a_sensor(header.names[0]) or not self._starts_with_digits:
            return False
        is_word = not any(map(str.isdigit, first))
        self._starts_with_digits = not is_word or self._steps > 0
        return is_word and self._steps > 0

    @property
    def _steps(self) -> int:
        return self._cells.steps

    @property
    def _place(self) -> str:
        return f"line {self._line} of {self._owner}"

    def _missing(self, problem: str) -> Reading | None:
        """Where the times are known, the next reading shows the gap."""
        self._tell_of_missing(problem)
        return None if self._time_positions else Reading([nan] * len(self._names))

    def _tell_of_missing(self, problem: str) -> None:
        self._warn(f"{self._place} {problem}; it counts as missing")


def _delimiters(line: str) -> list[str]:
    return [delimiter for delimiter in DELIMITERS if delimiter in line] or [NO_DELIMITER, SPACE]


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(split_lines([line.rstrip("\r\n")], delimiter), None) or [""]
    except csv.Error:
        return [line]
