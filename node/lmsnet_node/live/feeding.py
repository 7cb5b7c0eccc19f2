"""Readings that a program hands to its node."""

import threading
from collections.abc import Callable
from typing import Any

from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.live.forecast import Step
from lmsnet_node.live.lines import Readings
from lmsnet_node.live.source import Live
from lmsnet_node.parsing.records import flattened, header_of
from lmsnet_node.settings import Data


class Feeder:
    """Any thread may `feed`. What is wrong with a call is raised there, and does not end the node."""

    def __init__(self, data: Data | None, live: Live | None, warn: Callable[[str], None]) -> None:
        self._live = live
        self._lock = threading.Lock()
        if data:
            self._readings = Readings(data, warn, "a reading")
            self._has_where = bool(data.where)

    def feed(self, values: Any, time: Any, reply: Callable[[Step | None], None]) -> None:
        if self._live is None:
            raise BadInput("this node has a recording or a synthetic signal; to feed it, give it a target and no data")
        names = self._readings.names
        if not hasattr(values, "items"):
            is_one = isinstance(values, str) or not hasattr(values, "__len__")
            require(is_one, "feed takes one time step: a number, or a dict by column")
            require(values is None or len(names) == 1, f"this node needs {', '.join(names)}; feed it a dict of those")
            values = dict.fromkeys(names, values)
        record = dict(flattened(values))
        with self._lock:
            reading = self._readings.reading(header := header_of(tuple(record)), list(record.values()), "a reading")
            if reading is None:
                is_known = self._has_where or any(map(header.matches, names))
                require(
                    is_known,
                    f"the reading has no {names[0]!r} (give None if it is missing); {suggest(names[0], record)}",
                )
                reply(None)
                return
            if time is not None:
                reading = reading._replace(time_cells=[time], time_names=["time"], is_timed=True)
            self._live.clock.require_time(reading)
            self._live.put(reading._replace(reply=reply))
