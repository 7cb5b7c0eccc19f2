"""Samples from CSV lines as they come. Each line is one time step."""

import csv
import re
import threading
from collections.abc import Callable, Iterator
from math import isfinite, nan
from queue import Queue
from typing import TextIO

import numpy as np
from msgspec.structs import replace

from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, suggest
from lmsnet_node.memory import Memory, Remembering
from lmsnet_node.settings import Data
from lmsnet_node.settings.data import GROUPED, column_key
from lmsnet_node.settings.plan import LIVE_SAMPLES_PER_ROUND
from lmsnet_node.sources.gate import IMPOSSIBLE, PRIMING_CHANGES, STUCK, WILD, Gate
from lmsnet_node.sources.recorded import Recorded
from lmsnet_node.sources.samples import Samples

LINES_BEFORE_WARNING, LINES_BEFORE_HEADER = 5, 100
WARNINGS = 5


class Rows:
    """Turns lines into readings, the target first. The header is the first line that names the target."""

    def __init__(self, data: Data, warn: Callable[[str], None]) -> None:
        self._data, self._warn = data, warn
        self._names = data.columns()
        self._words, self._numbers = data.missing_words(), data.missing_numbers()
        self._ranges = [data.valid_range(name) for name in self._names]
        self._header: list[str] = []
        self._above_header: list[str] = []
        self._positions: list[int] = []
        self._delimiter = ","
        self._line = self._warnings = self._lines_above = 0

    def parse(self, line: str) -> list[float] | None:
        """None unless the line is a time step."""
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
        return [self._number(cells[at], i) for i, at in enumerate(self._positions)]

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
        return value if isfinite(value) and low <= value <= high and value not in self._numbers else nan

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


class Live(Remembering):
    """A round takes whatever has arrived, so a slow sensor holds nobody up. Memory is bounded by the queue."""

    def __init__(self, data: Data, guard: bool, warn: Callable[[str], None]) -> None:
        self.has_ended = False
        self._model, self._lead, self._guard = data.model(), data.longest_lag, guard
        self._queue: Queue[list[float] | BadInput | None] = Queue(4 * LIVE_SAMPLES_PER_ROUND)
        self._nothing = Samples(np.empty((0, self._model.taps)), np.empty(0))
        self._past = np.empty((0, len(data.columns())))  # the readings that lags still need
        self._verdicts = np.empty(self._past.shape, np.int8)
        self._first_readings: Array | None = self._past  # until the gate has its bearings
        self._gate, self._is_start = Gate(self._past), True
        self._names, self._warn = data.columns(), warn
        self._steps = self._stretches = 0
        self._last_verdicts = np.zeros(len(self._names), np.int8)

    def save(self) -> Memory:
        """The gate, so that a sensor's power-on value is caught after a restart."""
        return self._gate.save() if self._first_readings is None else {}

    def load(self, memory: Memory) -> None:
        if memory:
            self._gate.load(memory)
            self._first_readings = None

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
        return self._samples(np.array(rows)) if rows else self._nothing

    def _samples(self, readings: Array) -> Samples:
        window = np.concatenate([self._past, readings])
        verdicts = self._judge(readings)[-len(window) :] if self._guard else np.zeros(window.shape, np.int8)
        done = max(len(window) - self._lead, 0)
        self._past, self._verdicts = window[done:], verdicts[done:]
        if not done:
            return self._nothing
        piece = Recorded(window, self._model, done, verdicts, self._is_start)
        self._is_start &= not piece.admitted.any()
        return replace(piece.take(0), gaps=0)  # a live filter forgets per sample

    def _judge(self, readings: Array) -> Array:
        """The verdicts on earlier readings and on these. The first few are judged again as more come."""
        if self._first_readings is None:
            verdicts = np.concatenate([self._verdicts, self._gate.judge(readings)])
        else:
            first = np.concatenate([self._first_readings, readings])
            self._gate, self._first_readings = Gate(first), first if len(first) < PRIMING_CHANGES else None
            verdicts = self._gate.judge(first)
        # Without hindsight a glitch cannot be told from a sudden change, so no wild reading is scored.
        verdicts[verdicts == WILD] = IMPOSSIBLE
        self._tell_refusals(readings, verdicts[-len(readings) :])
        return verdicts

    def _tell_refusals(self, readings: Array, verdicts: Array) -> None:
        """Each stretch of refused readings once, and ever more rarely, since the node may run for months."""
        earlier = np.concatenate([self._last_verdicts[None], verdicts[:-1]])
        for row, column in np.argwhere((verdicts > 0) & (verdicts != earlier)).tolist():
            self._stretches += 1
            if self._stretches <= 2 * WARNINGS or self._stretches.bit_count() == 1:
                why = "stuck at" if verdicts[row, column] == STUCK else "wild:"
                self._warn(
                    f"step {self._steps + row + 1:,} of standard input: {self._names[column]} is {why} "
                    f"{readings[row, column]:g}; rows that use it are not learnt"
                )
        self._steps, self._last_verdicts = self._steps + len(readings), verdicts[-1]


def _lines(stream: TextIO) -> Iterator[str]:
    """An overlong line is cut short, and the rest of it skipped."""
    is_start = True
    while piece := stream.readline(limits.LINE_BYTES):
        if is_start:
            yield piece
        is_start = piece.endswith("\n")
