"""The source of a live node's samples: a queue of readings, which the node's rounds take and then answer."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from math import isnan, nan
from typing import NamedTuple

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed, StateDict, require_names
from lmsnet_node.errors import BadInput, RareWarnings
from lmsnet_node.graph import NodeId
from lmsnet_node.live.clock import UNKNOWN, Clock
from lmsnet_node.live.forecast import Answer, Forecaster, Step
from lmsnet_node.live.lines import Reading
from lmsnet_node.live.rows import LiveRows, Row
from lmsnet_node.live.sensor import SensorWatch
from lmsnet_node.parsing.steps import is_same_step
from lmsnet_node.settings import Data
from lmsnet_node.settings.plan import LIVE_SAMPLES_PER_ROUND
from lmsnet_node.sources.samples import Coverage, Samples

LONGEST_QUEUE = 256  # readings
BEHIND_READINGS = 2000  # in a row that had to wait, after which a round takes many


class PendingStep(NamedTuple):
    """A time step that has been taken, and not yet answered."""

    time: object  # as the output is to show it
    row: Row
    reply: Callable[[Step], None] | None
    steps_skipped: int  # just before it; they are too far into a gap to get a line of their own


class Live(Checkpointed):
    """Queues a sensor's readings, and gives them to the node's rounds as samples.

    Any thread may `put` a reading. A round calls `take`, which returns whatever has come, so a slow sensor holds
    nobody up. When the round has learnt from those samples it calls `answer`, which returns what to say of each.
    """

    def __init__(self, node: NodeId, data: Data, guard: bool, by_reading: bool) -> None:
        """`by_reading` gives each reading a round of its own, as long as the node keeps up."""
        self._node = node
        self._data = data
        self._by_reading = by_reading
        self._warnings: list[str] = []
        self._warn = RareWarnings(self._warnings.append, time.monotonic)
        self.on_arrival: Callable[[], None] = lambda: None  # wakes the driver
        self.sensor = SensorWatch()
        self.clock = Clock(data, self._warn)
        self._rows = LiveRows(data, guard, self._warn)
        self._forecaster = Forecaster(node, data)

        # Between `put` and `take`. Each reading comes with its arrival by the wall clock and by the monotonic one.
        self._queue: deque[tuple[Reading | BadInput, float, float]] = deque()
        self._room = threading.Semaphore(LONGEST_QUEUE)
        self._is_closed = False
        self._is_abandoned = False
        self._rounds_behind = 0  # in a row that have found more than one reading waiting

        # Between `take` and `answer`.
        self._round = 0
        self._unanswered: list[PendingStep] = []
        self._left_out: list[Answer] = []
        self._weights: Array | None = None  # at the last answer
        self._saved_step: float | None = None  # the time between the readings that a resumed model has learnt

    def put(self, reading: Reading | BadInput) -> None:
        """Queue a reading, and wait if the queue is full. An error is raised by the round that takes it."""
        self._room.acquire()
        if self._is_abandoned:
            self._room.release()  # for the next thread that waits
            return
        if isinstance(reading, Reading) and not isnan(reading.values[0]):
            self.sensor.saw_reading()
        self._queue.append((reading, time.time(), time.monotonic()))
        self.on_arrival()

    def follow(self, readings: Iterable[Reading]) -> None:
        """Start a thread that puts all these readings, and then closes the source."""

        def put_all() -> None:
            try:
                for reading in readings:
                    self.put(reading)
            except BadInput as error:
                self.put(error)
            except OSError as error:  # as when a serial adapter is pulled out
                self.put(BadInput(f"the input cannot be read any more: {error.strerror or error}"))
            finally:
                self.close()

        threading.Thread(target=put_all, daemon=True).start()

    def close(self) -> None:
        """Say that nothing more will be put."""
        self._is_closed = True
        self.on_arrival()

    def abandon(self) -> None:
        """Say that nothing more will be taken, so that no thread waits for room."""
        self._is_abandoned = True
        self._room.release()

    @property
    def is_waiting(self) -> bool:
        """Whether any reading waits to be taken."""
        return bool(self._queue)

    @property
    def has_ended(self) -> bool:
        return self._is_closed and not self._queue

    def take(self, round_: int) -> Samples:
        """Return the samples of the readings that wait, which may be none. It never blocks."""
        self._rounds_behind = self._rounds_behind + 1 if len(self._queue) > 1 else 0
        keeps_up = self._rounds_behind < BEHIND_READINGS
        readings_left = 1 if self._by_reading and keeps_up else LIVE_SAMPLES_PER_ROUND
        taken: list[PendingStep] = []
        while self._queue and readings_left and len(taken) < LIVE_SAMPLES_PER_ROUND:
            reading, wall_time, arrived_at = self._queue[0]
            if isinstance(reading, BadInput):
                if taken:
                    break  # the readings before it are learnt and answered first
                raise reading
            self._queue.popleft()
            self._room.release()
            readings_left -= 1
            taken += self._steps_up_to(reading, round_, wall_time, arrived_at)
        self._unanswered += taken
        self._round = round_
        return self._rows.samples([(pending.row, pending.steps_skipped) for pending in taken])

    def _steps_up_to(self, reading: Reading, round_: int, wall_time: float, arrived_at: float) -> list[PendingStep]:
        """Return the empty steps of any gap before a reading, and then its own step.

        A reading that the clock leaves out, such as a repeated message, has no step, and is answered as refused.
        """
        steps_since_last, stamp, step_length, last_time = self.clock.place(reading, wall_time, arrived_at)
        self.sensor.stalled = self.clock.stalled
        self._notice_another_pace()
        if steps_since_last == 0:
            self._leave_out(reading, stamp.written, round_)
            return []
        missing = steps_since_last - 1
        filled = 0 if steps_since_last == UNKNOWN else min(missing, self._data.fill_steps or 10)
        steps = []
        for count in range(1, filled + 1):
            gap_time = stamp.spell(last_time + count * step_length)
            empty_row = Row([nan] * len(reading.values))
            steps.append(PendingStep(gap_time, empty_row, reply=None, steps_skipped=0))
        steps.append(PendingStep(stamp.written, Row(reading.values), reading.reply, steps_skipped=missing - filled))
        return steps

    def _leave_out(self, reading: Reading, written_time: object, round_: int) -> None:
        target = reading.values[0]
        step = Step(
            node=self._node,
            time=written_time,
            round=round_,
            target=None if isnan(target) else target,
            prediction=None,
            error=None,
            forecast=None,
            score=None,
            anomaly=None,
            refused=True,
        )
        self._left_out.append(Answer(step, reading.reply, is_left_out=True))

    def _notice_another_pace(self) -> None:
        """Warn once if a resumed node's readings come at another pace. Without `data.step`, only they can show it."""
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
            answers += self._answer_pending_steps(errors, weights())
        warnings = self._warnings.copy()
        self._warnings.clear()
        return answers, warnings

    def _answer_pending_steps(self, errors: Array, new_weights: Array | None) -> Iterator[Answer]:
        pending_steps = self._unanswered
        self._unanswered = []
        old_weights = self._weights
        self._weights = new_weights
        for at, (written_time, row, reply, steps_skipped) in enumerate(pending_steps):
            if steps_skipped:
                self._forecaster.skip(steps_skipped)
            error = nan
            if row.sample is not None and row.is_predictable:
                error = float(errors[row.sample])
            # The new weights are hindsight for a forecast if they have learnt a later row, and for a prediction
            # also if they have learnt this one. Of the rows that are learnt, only the very first has no error.
            has_later_sample = any(later.row.sample is not None for later in pending_steps[at + 1 :])
            is_first_learnt = row.sample is not None and not row.is_predictable and not row.is_refused
            forecast_with = old_weights if has_later_sample else new_weights
            predict_with = old_weights if is_first_learnt else forecast_with
            step = self._forecaster.step(
                written_time, self._round, row, error, predict_with=predict_with, forecast_with=forecast_with
            )
            self.sensor.saw_step(step)
            yield Answer(step, reply)

    @property
    def coverage(self) -> Coverage:
        return self._rows.coverage

    def save(self) -> StateDict:
        """Return what a restarted node needs to catch a power-on value, and to keep the lags that still hold."""
        memory = {"rows": self._rows.save(), "scale": self._forecaster.scale.save(), "sensor": self.sensor.save()}
        timeline = self.clock.save()
        if timeline and not self._unanswered:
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
