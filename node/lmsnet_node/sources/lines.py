"""Turns live lines into readings, by the rules that files are read by."""

import csv
import io
from collections.abc import Callable, Iterator
from math import isfinite, isnan, nan

from lmsnet_node import limits
from lmsnet_node.errors import BadInput, setting, suggest
from lmsnet_node.parsing.headers import DELIMITERS, NO_DELIMITER, SPACE, Header, is_comment, names_a_sensor, split_lines
from lmsnet_node.parsing.numbers import SIGNS, as_label, choose_sign, is_number, read_as, tidy
from lmsnet_node.settings import Data

LINES_BEFORE_WARNING, FIRST_LINES = 5, 100
WARNINGS = 10
OWNER = "standard input"


class RareWarnings:
    """Passes on the first few, and then ever fewer, since a node may run for months."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn, self._count = warn, 0

    def __call__(self, text: str) -> None:
        self._count += 1
        if self._count <= WARNINGS or self._count.bit_count() == 1:
            self._warn(text)


class Lines:
    """The header is the latest line that names the target. A garbled line counts as missing, and ends nothing."""

    def __init__(self, data: Data, warn: Callable[[str], None]) -> None:
        self._data, self._warn = data, RareWarnings(warn)
        self._names, self._labels = data.used_columns(), data.wanted_labels()
        self._markers = [(data.missing_words(name), data.missing_numbers(name)) for name in self._names]
        self._ranges = [data.valid_range(name) for name in self._names]
        self._header: Header | None = None
        self._delimiter = NO_DELIMITER
        self._positions: dict[str, int] = {}  # empty while the header lacks a column
        self._words_above: list[str] = []
        self._signs_seen: set[str] = set()
        self._sensors_seen: dict[str, list[str]] = {}
        self._line = self._steps = 0
        self._last_step_line, self._is_single_spaced, self._starts_with_digits = -1, False, True

    def read(self, stream: io.BufferedReader) -> Iterator[list[float]]:
        """An overlong line is cut short, and the rest of it skipped."""
        encoding = self._data.encoding or "utf-8-sig"
        if not self._data.encoding and not ((start := stream.peek()).isascii() and b"\0" not in start):
            from lmsnet_node.parsing.decoding import encoding_of  # which takes memory that most sensors can save

            encoding = encoding_of(start) or encoding
        try:
            text, is_start = io.TextIOWrapper(stream, encoding, errors="replace"), True
        except LookupError as error:
            raise BadInput(f"{error}; correct data.encoding") from None
        while piece := text.readline(limits.LINE_BYTES):
            if is_start and (readings := self.parse(piece)):
                yield readings
            is_start = piece.endswith("\n")
        self._require_header()

    def parse(self, line: str) -> list[float] | None:
        """The readings, the target first, or None if the line is not a time step."""
        self._line += 1
        line = line.replace("\0", "").lstrip("\ufeff")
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
            self._positions = {name: header.position(name, OWNER) for name in (*self._names, *self._labels)}
        except BadInput as error:
            if may_stop:
                raise
            self._warn(f"line {self._line}: {error} Lines count as missing until a header has it")

    def _before_header(self, line: str) -> list[float] | None:
        names = self._data.columns or []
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
        if self._header is None:
            raise BadInput(f"{OWNER} has no header line with a column {self._names[0]!r}; {self._hint()}")

    def _step(self, header: Header, cells: list[str]) -> list[float] | None:
        self._is_single_spaced |= self._last_step_line == self._line - 1
        self._last_step_line, width = self._line, len(header.names)
        if not self._positions:
            return [nan] * len(self._names)
        if len(cells) < len(list(header.named())) or "".join(cells[width:]).strip():
            return self._missing(f"has {len(cells)} fields, and the header has {width}")
        cells += [""] * (width - len(cells))
        if any(as_label(cells[self._positions[name]]).casefold() not in kept for name, kept in self._labels.items()):
            if self._line == LINES_BEFORE_WARNING**2 and not self._steps:
                seen = ", ".join(f"{name} = {cells[self._positions[name]]}" for name in self._labels)
                self._warn(f"no line of {OWNER} fits data.where yet; line {self._line} has {seen}")
            return None
        if self._is_a_total(header, cells[0]):
            return self._missing(f"starts with {cells[0]!r}, unlike the lines before")
        self._steps += 1
        if self._steps <= FIRST_LINES:
            self._require_one_sensor(header, cells)
        return self._numbers([cells[self._positions[name]] for name in self._names])

    def _is_a_total(self, header: Header, first: str) -> bool:
        """A word where a time or a count has always stood."""
        if 0 in self._positions.values() or names_a_sensor(header.names[0]) or not self._starts_with_digits:
            return False
        is_word = not any(map(str.isdigit, first))
        self._starts_with_digits = not is_word or self._steps > 0
        return is_word and self._steps > 0

    def _require_one_sensor(self, header: Header, cells: list[str]) -> None:
        """Labels that take turns show several sensors, unlike a row number that is called id."""
        given = self._data.sensor
        for at in header.matches(given) if given is not None else range(len(header.names)):
            name, label = header.names[at], as_label(cells[at])
            if at in self._positions.values() or not (given or names_a_sensor(name)):
                continue
            seen = self._sensors_seen.setdefault(name, [label])
            if label != seen[-1] and (given or label in seen):
                raise BadInput(
                    f"line {self._line} of {OWNER} has {name} {label}, after {seen[-1]}, and a node is one sensor; "
                    f"start one for each, with {setting(f'where.{name}', seen[0])} and so on"
                )
            seen.append(label)

    def _numbers(self, cells: list[str]) -> list[float]:
        texts = [tidy(cell) for cell in cells]
        signs = self._data.decimal or SIGNS
        readings = [{sign: x for sign in signs if not isnan(x := read_as(text, sign))} for text in texts]
        self._signs_seen.update(sign for by_sign in readings if len(by_sign) == 1 for sign in by_sign)
        return [self._number(column, *pair) for column, pair in enumerate(zip(texts, readings, strict=True))]

    def _number(self, column: int, text: str, by_sign: dict[str, float]) -> float:
        (words, numbers), (low, high), name = self._markers[column], self._ranges[column], self._names[column]
        if text.casefold() in words:
            return nan
        if not by_sign:
            self._missing(f"has {text!r} for {name}, which is not a number")
        elif sign := choose_sign(set(by_sign), self._signs_seen, "," in text):
            value = by_sign[sign]
            return value if isfinite(value) and low <= value <= high and value not in numbers else nan
        else:
            both = f"{setting('decimal', ',')} for decimals, or {setting('decimal', '.')} for thousands"
            self._missing(f"has {text!r} for {name}, whose comma needs {both}")
        return nan

    def _missing(self, problem: str) -> list[float]:
        self._warn(f"line {self._line} of {OWNER} {problem}; it counts as missing")
        return [nan] * len(self._names)


def _delimiters(line: str) -> list[str]:
    return [delimiter for delimiter in DELIMITERS if delimiter in line] or [NO_DELIMITER, SPACE]


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(split_lines([line.rstrip("\r\n")], delimiter), None) or [""]
    except csv.Error:
        return [line]
