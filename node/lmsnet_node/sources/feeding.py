"""Readings that a program hands to its node."""

import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

from lmsnet_node.errors import BadInput, RareWarnings, require, suggest
from lmsnet_node.settings import Data
from lmsnet_node.sources.cells import Cells
from lmsnet_node.sources.forecasts import Step
from lmsnet_node.sources.live import Live, Reading
from lmsnet_node.sources.records import Records, flattened


class Feeder:
    """Any thread may `feed`. What is wrong with a call is raised there, and does not end the node."""

    def __init__(self, data: Data | None, live: Live | None, warn: Callable[[str], None]) -> None:
        self._live = live
        self._lock = threading.Lock()
        rarely = RareWarnings(warn, monotonic)
        if data:
            self._cells = Cells(data, lambda problem: rarely(f"a reading {problem}; it counts as missing"))
            self._records = Records(data, self._cells)

    def feed(self, values: Any, time: Any, reply: Callable[[Step | None], None]) -> None:
        if self._live is None:
            raise BadInput("this node has a recording or a synthetic signal; to feed it, give it a target and no data")
        with self._lock:
            reading = self._of_record(dict(flattened(values))) if hasattr(values, "items") else self._of_number(values)
            if reading is None:
                reply(None)
                return
            reading = Reading(reading.values, reading.time_cells if time is None else [time], reply, time is not None)
            self._live.clock.require_time(reading)
            self._live.put(reading)

    def _of_record(self, record: dict[str, Any]) -> Reading | None:
        reading, target = self._records.reading(record, "a reading"), self._cells.names[0]
        if reading is None and not self._cells.labels:
            raise BadInput(f"the reading has no {target!r} (give None if it is missing); {suggest(target, record)}")
        return reading

    def _of_number(self, value: Any) -> Reading:
        names = self._cells.names
        require(
            isinstance(value, str) or not hasattr(value, "__len__"),
            "feed takes one time step: a number, or a dict by column",
        )
        require(value is None or len(names) == 1, f"this node needs {', '.join(names)}; feed it a dict of those")
        return Reading(self._cells.numbers([value] * len(names)))
