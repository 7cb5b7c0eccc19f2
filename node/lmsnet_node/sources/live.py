"""Samples from CSV lines as they come. Each line is one time step."""

import csv
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator
from math import isfinite, nan
from queue import Queue
from typing import TextIO

import numpy as np

from lmsnet_node import limits
from lmsnet_node.errors import BadInput, suggest
from lmsnet_node.settings import Data
from lmsnet_node.settings.data import GROUPED, column_key
from lmsnet_node.settings.plan import LIVE_SAMPLES_PER_ROUND
from lmsnet_node.sources.samples import Samples

LINES_BEFORE_WARNING, LINES_BEFORE_HEADER = 5, 100
WARNINGS = 5


class Rows:
    """Turns lines into rows [u..., d]. The header is the first line that names the target."""

    def __init__(self, data: Data, warn: Callable[[str], None]) -> None:
        self._data, self._warn = data, warn
        self._names, self._taps = data.columns(), data.lag_indices()
        self._words, self._numbers = data.missing_words(), data.missing_numbers()
        self._ranges = [data.valid_range(name) for name in self._names]
        self._history: deque[list[float]] = deque(maxlen=data.longest_lag + 1)
        self._header: list[str] = []
        self._above_header: list[str] = []
        self._positions: list[int] = []
        self._delimiter = ","
        self._line = self._warnings = self._lines_above = 0

    def parse(self, line: str) -> list[float] | None:
        """None unless the line completes a sample."""
        self._line += 1
        if not self._header:
            self._delimiter = max("\t;,", key=line.count) if any(c in line for c in "\t;,") else "\t"
        cells = next(csv.reader([line.replace("\0", "")], delimiter=self._delimiter), [])
        if not line.strip() or cells == self._header:  # a restarted reader repeats its header
            return None
        if not self._header:
            self._look_for_header(cells)
            return None
        if len(cells) < len(self._header) or any(cells[len(self._header) :]):
            self._complain(f"has {len(cells)} fields, and the header has {len(self._header)}")
            cells = [""] * len(self._header)
        self._history.appendleft([self._number(cells[at], i) for i, at in enumerate(self._positions)])
        if len(self._history) != self._history.maxlen:
            return None
        row = [1.0] * self._data.intercept + [self._history[lag][i] for i, lag in (*self._taps, (0, 0))]
        return row if all(map(isfinite, row)) else None

    def require_header(self) -> None:
        if not self._header:
            hint = suggest(self._names[0], self._above_header) if self._above_header else "it is empty"
            raise BadInput(f"standard input has no header line with a column {self._names[0]!r}; {hint}")

    def _look_for_header(self, cells: list[str]) -> None:
        keys = [column_key(cell) for cell in cells]
        if column_key(self._names[0]) not in keys:
            self._above_header += [cell.strip() for cell in cells if cell.strip()[:1].isalpha()]
            self._lines_above += 1
            if self._lines_above == LINES_BEFORE_WARNING:
                self._warn(
                    f"no header line names {self._names[0]!r} yet; {suggest(self._names[0], self._above_header)}"
                )
            if self._lines_above > LINES_BEFORE_HEADER:
                self.require_header()
            return
        for name in self._names:
            if column_key(name) not in keys:
                raise BadInput(f"standard input has no column {name!r}; {suggest(name, cells)}")
        self._header, self._positions = cells, [keys.index(column_key(name)) for name in self._names]

    def _number(self, cell: str, column: int) -> float:
        if cell.strip().casefold() in self._words:
            return nan
        try:
            value = _to_number(cell.strip(), self._data.decimal)
        except ValueError:
            self._complain(f"has {cell!r} for {self._names[column]}, which is not a number")
            return nan
        low, high = self._ranges[column]
        return value if low <= value <= high and value not in self._numbers else nan

    def _complain(self, problem: str) -> None:
        """One garbled line must not end a sensor that has run for months."""
        self._warnings += 1
        if self._warnings <= WARNINGS:
            self._warn(f"line {self._line} of standard input {problem}; it counts as missing")


def _to_number(text: str, decimal: str | None) -> float:
    """With no decimal sign given, a comma is one."""
    if decimal and re.fullmatch(GROUPED[decimal], text):
        text = text.replace("," if decimal == "." else ".", "")
    return float(text if decimal == "." else text.replace(",", "."))


class Live:
    """A round takes whatever has arrived, so a slow sensor holds nobody up. Memory is bounded by the queue."""

    def __init__(self, data: Data) -> None:
        self.has_ended = False
        self._taps = data.model().taps
        self._queue: Queue[list[float] | BadInput | None] = Queue(4 * LIVE_SAMPLES_PER_ROUND)
        self._nothing = Samples(np.empty((0, self._taps)), np.empty(0))
        self._is_first = True

    def put(self, row: list[float] | BadInput | None) -> None:
        """None ends the input."""
        self._queue.put(row)

    def follow(self, stream: TextIO, rows: Rows) -> None:
        def read() -> None:
            try:
                for line in _lines(stream):
                    if row := rows.parse(line):
                        self.put(row)
                rows.require_header()
            except BadInput as error:
                self.put(error)
            finally:
                self.put(None)

        threading.Thread(target=read, daemon=True).start()

    def take(self, round_: int) -> Samples:
        rows = []
        for _ in range(min(self._queue.qsize(), LIVE_SAMPLES_PER_ROUND)):
            item = self._queue.get()
            if isinstance(item, BadInput):
                raise item
            if item is None:
                self.has_ended = True
            else:
                rows.append(item)
        if not rows:
            return self._nothing
        table, unscored = np.array(rows), int(self._is_first)
        self._is_first = False
        return Samples(table[:, :-1], table[:, -1], unscored=unscored)


def _lines(stream: TextIO) -> Iterator[str]:
    """An overlong line is cut short, and the rest of it skipped."""
    is_start = True
    while piece := stream.readline(limits.LINE_BYTES):
        if is_start:
            yield piece
        is_start = piece.endswith("\n")
