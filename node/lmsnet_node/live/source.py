"""Samples from live readings as they come, whether as lines or from a program."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from math import isnan, nan
from typing import Any, NamedTuple

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed, StateDict, require_names
from lmsnet_node.errors import BadInput, RareWarnings, require, suggest
from lmsnet_node.graph import NodeId
from lmsnet_node.live.clock import UNKNOWN, Clock
from lmsnet_node.live.forecast import Answer, Forecaster, Step
from lmsnet_node.live.lines import Reading, Readings
from lmsnet_node.live.rows import LiveRows, Row
from lmsnet_node.live.sensor import SensorWatch
from lmsnet_node.parsing.records import flattened, header_of
from lmsnet_node.parsing.steps import is_same_step
from lmsnet_node.settings import Data
from lmsnet_node.settings.plan import LIVE_SAMPLES_PER_ROUND
from lmsnet_node.sources.samples import Coverage, Samples

LONGEST_QUEUE = 256
BEHIND_READINGS = 2000  # in a row that had to wait, after which a round takes many


class Moment(NamedTuple):
    """A time step that has been taken, and not yet answered."""

    time: Any
    row: Row
    reply: Callable[[Step], None] | None
    steps_skipped: int  # just before it, too far into a gap to be told of


class Live(Checkpointed):
    """Any thread may `put`. A round takes what has come, so a slow sensor holds nobody up, and then `answer`s it."""

    def __init__(self, node: NodeId, data: Data, guard: bool, by_reading: bool) -> None:
        """`by_reading` gives each reading a round of its own, as long as the node keeps up."""
        self.on_arrival: Callable[[], None] = lambda: None
        self.sensor = SensorWatch()
        self._node = node
        self._data = data
        self._by_reading = by_reading
        self._warnings: list[str] = []
        self._warn = RareWarnings(self._warnings.append, time.monotonic)
        self._left_out: list[Answer] = []
        self._rows, self._forecaster = LiveRows(data, guard, self._warn), Forecaster(node, data)
        self.clock = Clock(data, self._warn)
        self._queue: deque[tuple[Reading | BadInput, float, float]] = deque()
        self._room = threading.Semaphore(LONGEST_QUEUE)
        self._is_closed = self._is_abandoned = False
        self._behind = self._round = 0
        self._unanswered: list[Moment] = []
        self._weights: Array | None = None  # at the last answer
        self._saved_step: float | None = None  # the time between the readings that a resumed model has learnt

    def put(self, reading: Reading | BadInput) -> None:
        """Waits while the queue is full. An error is raised by the round that takes it."""
        self._room.acquire()
        if self._is_abandoned:
            self._room.release()  # for the next thread that waits
            return
        if isinstance(reading, Reading) and not isnan(reading.values[0]):
            self.sensor.saw_reading()
        self._queue.append((reading, time.time(), time.monotonic()))
        self.on_arrival()

    def follow(self, readings: Iterable[Reading]) -> None:
        """Puts them all from a thread of its own, and then closes."""

        def put_all() -> None:
            try:
                for reading in readings:
                    self.put(reading)
            except BadInput as error:
                self.put(error)
            finally:
                self.close()

        threading.Thread(target=put_all, daemon=True).start()

    def close(self) -> None:
        """No more will be put."""
        self._is_closed = True
        self.on_arrival()

    def abandon(self) -> None:
        """Say that nothing more will be taken, so that no thread waits for room."""
        self._is_abandoned = True
        self._room.release()

    @property
    def is_waiting(self) -> bool:
        return bool(self._queue)

    @property
    def has_ended(self) -> bool:
        return self._is_closed and not self._queue

    def take(self, round_: int) -> Samples:
        self._behind = self._behind + 1 if len(self._queue) > 1 else 0
        most = 1 if self._by_reading and self._behind < BEHIND_READINGS else LIVE_SAMPLES_PER_ROUND
        moments: list[Moment] = []
        while self._queue and most and len(moments) < LIVE_SAMPLES_PER_ROUND:
            (reading, *arrival), most = self._queue.popleft(), most - 1
            self._room.release()
            if isinstance(reading, BadInput):
                raise reading
            moments += self._moments_to(reading, round_, *arrival)
        self._unanswered, self._round = self._unanswered + moments, round_
        return self._rows.samples([(moment.row, moment.steps_skipped) for moment in moments])

    def _moments_to(self, reading: Reading, round_: int, wall_time: float, now: float) -> list[Moment]:
        """The steps of any gap before it, and its own."""
        steps, stamp, step_length, before = self.clock.place(reading, wall_time, now)
        self.sensor.stalled = self.clock.stalled
        self._notice_another_step()
        if not steps:
            target = None if isnan(reading.values[0]) else reading.values[0]
            step = Step(self._node, stamp.written, round_, target, None, None, None, None, None, True)
            self._left_out.append(Answer(step, reading.reply, is_left_out=True))
            return []
        told = 0 if steps == UNKNOWN else min(steps - 1, self._data.fill_steps)
        times = (stamp.spell(before + (at + 1) * step_length) for at in range(told))
        gap = [Moment(each, Row([nan] * len(reading.values)), None, 0) for each in times]
        return [*gap, Moment(stamp.written, Row(reading.values), reading.reply, steps - 1 - told)]

    def _notice_another_step(self) -> None:
        """Without `step`, only the readings can show that a resumed node now runs at another pace."""
        saved = self._saved_step
        step = self.clock.step
        if saved and step and not is_same_step(saved, step):
            self._saved_step = None
            self._forecaster.scale.forget()
            self._warn(
                f"the saved model learnt readings {saved:g} s apart, and these are {step:g} s apart; "
                "it adapts to them, or add --fresh to start anew"
            )

    def answer(self, errors: Array, weights: Callable[[], Array | None]) -> tuple[list[Answer], list[str]]:
        """Return the answers to the readings that have been taken, and any warnings about those.

        `errors` are those of their samples, and `weights` gives the weights that followed.
        """
        answers = self._left_out
        self._left_out = []
        if self._unanswered:
            answers += self._answers_to_moments(errors, weights())
        warnings = self._warnings.copy()
        self._warnings.clear()
        return answers, warnings

    def _answers_to_moments(self, errors: Array, weights: Array | None) -> Iterator[Answer]:
        moments, self._unanswered, before, self._weights = self._unanswered, [], self._weights, weights
        for at, (written, row, reply, skipped) in enumerate(moments):
            if skipped:
                self._forecaster.skip(skipped)
            # Weights that have learnt a later reading would be hindsight.
            is_latest = not any(later.row.sample is not None for later in moments[at + 1 :])
            error = nan if row.sample is None or not row.is_predictable else float(errors[row.sample])
            is_first = row.sample is not None and not row.is_predictable and not row.is_refused
            known = (weights if is_latest and not is_first else before), (weights if is_latest else before)
            step = self._forecaster.step(written, self._round, row, error, *known)
            self.sensor.saw_step(step)
            yield Answer(step, reply)

    @property
    def coverage(self) -> Coverage:
        return self._rows.coverage

    def save(self) -> StateDict:
        """The source is saved so that after a restart a power-on value is caught, and lags that still hold are kept."""
        memory = {"rows": self._rows.save(), "scale": self._forecaster.scale.save(), "sensor": self.sensor.save()}
        if (timeline := self.clock.save()) and not self._unanswered:
            memory["timeline"] = timeline
        return memory

    def load(self, memory: StateDict) -> None:
        require_names(memory, ("rows", "scale", "sensor", "timeline"), optional=["timeline"], owner=self)
        self._rows.load(memory["rows"])
        self._forecaster.scale.load(memory["scale"])
        self.sensor.load(memory["sensor"])
        if "timeline" in memory:
            self.clock.load(memory["timeline"])
            self._forecaster.resume(self._rows.sound_past)
            self._saved_step = self.clock.step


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
