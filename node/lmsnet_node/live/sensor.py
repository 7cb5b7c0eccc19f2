"""Whether a live node's sensor is well."""

from collections import deque
from time import monotonic

import numpy as np

from lmsnet_node.checkpoint import Checkpointed, StateDict, require_names
from lmsnet_node.live.forecast import Step

OK, WAITING, SILENT, REFUSED = "ok", "waiting", "silent", "refused"
MISSED_READINGS, SHORTEST_SILENCE_S = 5, 5.0
FIRST_READING_S, SECOND_READING_S = 60.0, 7200.0  # how long each may take, while the sensor's pace is not known
RECENT_STEPS = 200
STALLED_READINGS = 16  # in a row; more than a radio repeats a message
REFUSED_READINGS = 8  # in a row; more than one wild reading costs


class SensorWatch(Checkpointed):
    def __init__(self) -> None:
        self.trouble = ""  # of the reader, until the next reading
        self.steps: deque[Step] = deque(maxlen=RECENT_STEPS)
        self._started_at = monotonic()
        self._read_at: float | None = None
        self._intervals: deque[float] = deque(maxlen=32)
        self._refused = self.stalled = 0  # readings in a row that the gate, or the clock, has left out

    def saw_reading(self) -> None:
        now = monotonic()
        if self._read_at is not None and not self.trouble:
            self._intervals.append(now - self._read_at)
        self._read_at, self.trouble = now, ""

    def saw_step(self, step: Step) -> None:
        self.steps.append(step)
        if step.target is not None:
            self._refused = (self._refused + 1) * step.refused

    @property
    def usual_s(self) -> float | None:
        """Between two readings. Some sensors send in bursts, so it is one of the longer intervals."""
        intervals = sorted(self._intervals.copy())
        return intervals[-1 - len(intervals) // 16] if intervals else None

    @property
    def silent_s(self) -> float:
        return monotonic() - (self._started_at if self._read_at is None else self._read_at)

    @property
    def patience_s(self) -> float:
        if (usual := self.usual_s) is not None:
            return max(MISSED_READINGS * usual, SHORTEST_SILENCE_S)
        return FIRST_READING_S if self._read_at is None else SECOND_READING_S

    def state(self) -> tuple[str, str]:
        """And why, unless it is well."""
        if self.trouble or self.silent_s > self.patience_s:
            return SILENT, self.trouble or f"no reading for {self.silent_s:,.0f} s"
        if self._refused >= REFUSED_READINGS:
            return REFUSED, f"its last {self._refused:,} readings are wild or stuck; see data.may_be_flat"
        if self.stalled >= STALLED_READINGS:
            return REFUSED, f"the time of its last {self.stalled:,} readings stands still, or is no time"
        return (WAITING, "no reading yet") if self._read_at is None else (OK, "")

    def save(self) -> StateDict:
        return {"intervals": np.array(self._intervals.copy()).round(3)}

    def load(self, memory: StateDict) -> None:
        require_names(memory, ["intervals"], optional=(), owner=self)
        self._intervals.extendleft(memory["intervals"].tolist())
