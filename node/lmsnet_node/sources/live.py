"""Samples from live lines as they come. Each line is one time step."""

import threading
from collections.abc import Callable
from io import BufferedReader
from queue import Queue

import numpy as np
from msgspec.structs import replace

from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput
from lmsnet_node.memory import Checkpointed, Memory
from lmsnet_node.settings import Data
from lmsnet_node.settings.plan import LIVE_SAMPLES_PER_ROUND
from lmsnet_node.sources.gate import IMPOSSIBLE, PRIMING_CHANGES, STUCK, WILD, Gate
from lmsnet_node.sources.lines import Lines, RareWarnings
from lmsnet_node.sources.recorded import Recorded
from lmsnet_node.sources.samples import Samples


class Live(Checkpointed):
    """A round takes whatever has arrived, so a slow sensor holds nobody up. Memory is bounded by the queue."""

    def __init__(self, data: Data, guard: bool, warn: Callable[[str], None]) -> None:
        self.has_ended = False
        self._model, self._lead, self._guard = data.model(), data.longest_lag, guard
        self._queue: Queue[list[float] | BadInput | None] = Queue(4 * LIVE_SAMPLES_PER_ROUND)
        self._nothing = Samples(np.empty((0, self._model.taps)), np.empty(0))
        self._past = np.empty((0, len(data.used_columns())))  # the readings that lags still need
        self._verdicts = np.empty(self._past.shape, np.int8)
        self._first_readings: Array | None = self._past  # until the gate has its bearings
        self._gate, self._is_start = Gate(self._past), True
        self._names, self._warn = data.used_columns(), RareWarnings(warn)
        self._steps = 0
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

    def follow(self, stream: BufferedReader, lines: Lines) -> None:
        def read() -> None:
            try:
                for readings in lines.read(stream):
                    self.put(readings)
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
        return replace(piece.take(0), gaps=None)  # a live filter forgets per sample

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
        """Each stretch of refused readings once."""
        earlier = np.concatenate([self._last_verdicts[None], verdicts[:-1]])
        for row, column in np.argwhere((verdicts > 0) & (verdicts != earlier)).tolist():
            why = "stuck at" if verdicts[row, column] == STUCK else "wild:"
            self._warn(
                f"step {self._steps + row + 1:,} of standard input: {self._names[column]} is {why} "
                f"{readings[row, column]:g}; rows that use it are not learnt"
            )
        self._steps, self._last_verdicts = self._steps + len(readings), verdicts[-1]
