"""Turns the values that a program passes to `Node.feed` into the readings of a live source."""

import threading
from collections.abc import Callable

from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.live.lines import Readings
from lmsnet_node.live.source import Live
from lmsnet_node.live.step import Step
from lmsnet_node.parsing.records import flattened, header_of
from lmsnet_node.settings import Data


class Feeder:
    """Checks each reading in the caller's own thread, so that a wrong call raises there and does not end the node.

    Any thread may `feed`. For a node that has no live source, every call raises BadInput.
    """

    def __init__(self, data: Data | None, live: Live | None, warn: Callable[[str], None]) -> None:
        self._live = live
        self._lock = threading.Lock()
        if data:
            self._readings = Readings(data, warn, "a reading")
            self._has_where = bool(data.where)

    def feed(self, values: object, time: object, reply: Callable[[Step | None], None]) -> None:
        """Queue one time step, whose `values` are a number, None, or anything with the `items` of a dict.

        `reply` is called later with the node's step, or at once with None if the reading is not this node's.
        """
        if self._live is None:
            raise BadInput("this node has a recording or a synthetic signal; to feed it, give it a target and no data")
        names = self._readings.names
        if hasattr(values, "items"):
            record = dict(flattened(dict(values.items())))
        else:
            is_one_value = isinstance(values, str) or not hasattr(values, "__len__")
            require(is_one_value, "feed takes one time step: a number, or a dict by column")
            require(values is None or len(names) == 1, f"this node needs {', '.join(names)}; feed it a dict of those")
            record = dict.fromkeys(names, values)
        with self._lock:
            header = header_of(tuple(record))
            reading = self._readings.reading(header, list(record.values()), "a reading")
            if reading is None:
                # With `where`, a record that has none of this node's columns may well be another sensor's.
                is_plausible = self._has_where or any(header.matches(name) for name in names)
                require(
                    is_plausible,
                    f"the reading has no {names[0]!r} (give None if it is missing); {suggest(names[0], record)}",
                )
                reply(None)
                return
            if time is not None:
                reading = reading._replace(time_cells=[time], time_names=["time"], is_timed=True)
            self._live.clock.require_time(reading)
            self._live.put(reading._replace(reply=reply))
