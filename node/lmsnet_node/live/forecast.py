"""What a live node says of each time step: its prediction, the next forecast, and whether the reading is anomalous."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, isfinite, isnan, nan
from typing import Any, NamedTuple

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed, to_json
from lmsnet_node.graph import NodeId
from lmsnet_node.guard.readings import SOUND, STUCK
from lmsnet_node.live.rows import Row
from lmsnet_node.round.runner import RoundDone
from lmsnet_node.settings import Data

ERRORS_TO_JUDGE, ERRORS_REMEMBERED = 20, 200
DIGITS = {"prediction": 13, "error": 11, "forecast": 13, "score": 4}
LARGEST_COUNTED = 4.0  # usual sizes, so that an anomaly hardly raises the bar for the next


@dataclass(frozen=True)
class Step:
    """One time step. What is not known is None."""

    node: NodeId
    time: Any  # as the reading gave it, or else when it came
    round: int
    target: Any
    prediction: Any  # made before this reading; it stands in for one that is missing
    error: Any
    forecast: float | None  # of the next step
    score: float | None  # the size of the error, in units of its usual size
    anomaly: bool | None
    refused: bool  # the guard kept its row from being learnt

    def as_line(self) -> str:
        """Without the digits that are only rounding, as a year of lines goes to a small disk."""
        short = {key: float(f"{x:.{n}g}") for key, n in DIGITS.items() if isinstance(x := getattr(self, key), float)}
        return json.dumps(vars(self) | short, default=lambda number: to_json(np.array(number))) + "\n"


class Answer(NamedTuple):
    """What a live node has to say of one time step, and to whom."""

    step: Step
    reply: Callable[[Step], None] | None  # to the program that fed the reading
    is_left_out: bool = False  # as a repeated message is, so that only that program is told


class ErrorScale(Checkpointed):
    """The root of a running mean square. A coarse sensor's usual error is at least its finest change."""

    saved = ("count", "power", "finest")

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self.forget()

    def forget(self) -> None:
        """Start to learn the usual size anew."""
        self.count = 0
        self.power: Any = np.float64(0)
        self.finest: Any = np.float64(0)
        self._last = nan

    def judge(self, target: Any, error: Any, is_sound: bool) -> tuple[float | None, bool | None]:
        """The score, and whether it is over the limit."""
        change, self._last = abs(target - self._last), target
        size, usual = float(abs(error)), max(float(self.power) ** 0.5, float(self.finest) / 2, 1e-9 * abs(target))
        score = size / usual if self.count >= ERRORS_TO_JUDGE and usual else None
        if is_sound:
            if 0 < change < (self.finest or inf):
                self.finest = np.float64(change)
            self.count += 1
            counted = size if score is None else min(size, LARGEST_COUNTED * usual)
            # The first errors are those of a filter that knows nothing yet, so they fade fast.
            self.power = self.power + max(3 / (self.count + 2), 1 / ERRORS_REMEMBERED) * (counted**2 - self.power)
        return score, None if score is None else score > self._limit


class Forecaster:
    """Keeps the readings that lags need, with gaps filled in: the target by its prediction, an input by its last value.

    What it fills in serves forecasts only, and is never learnt.
    """

    def __init__(self, node: NodeId, data: Data) -> None:
        self._node, self._intercept, self._fill_steps = node, data.intercept, data.fill_steps
        self._lagged, self._columns = data.lag_indices(), len(data.used_columns())
        self._past: deque[list[float]] = deque(maxlen=data.longest_lag + 1)
        self._filled = [0] * self._columns  # how many steps in a row
        self._is_still = False
        self.scale = ErrorScale(data.anomaly_above)

    def skip(self, steps: int) -> None:
        """Steps that are too far into a gap to be filled in."""
        self._past.extend([[nan] * self._columns] * min(steps, self._past.maxlen or 0))
        self._filled, self._is_still = [self._fill_steps] * self._columns, False

    def resume(self, sound: Array) -> None:
        self._past.extend(sound.tolist())

    def step(self, time: Any, round_: int, row: Row, error: float, before: Array | None, after: Array | None) -> Step:
        """`error` is the filter's own, or NaN. The weights are from before and after the row was learnt."""
        target, filled, last = row.values[0], list(row.sound), self._past[-1] if self._past else [nan] * self._columns
        self._filled = [count + 1 if isnan(x) else 0 for count, x in zip(self._filled, filled, strict=True)]
        fills = [0 < count <= self._fill_steps for count in self._filled]
        filled[1:] = [last[at] if fills[at] else filled[at] for at in range(1, len(filled))]
        self._past.append(filled)
        # The model does not learn from a target that stands still, so that is its own best forecast.
        prediction = last[0] if self._is_still else self._predicted(before, ahead=0) if isnan(error) else target - error
        self._is_still = row.verdict == STUCK
        if fills[0]:
            filled[0] = prediction
        error, forecast = target - prediction, target if self._is_still else self._predicted(after, ahead=1)
        is_usual = row.verdict == SOUND or (self._is_still and self.scale.count < ERRORS_TO_JUDGE)
        score, anomaly = self.scale.judge(target, error, is_usual) if isfinite(error) else (None, None)
        anomaly = True if anomaly is None and row.verdict > STUCK else anomaly
        known = _known(target), _known(prediction), _known(error), _known(forecast)
        return Step(self._node, time, round_, *known, score, anomaly, row.is_refused)

    def _predicted(self, weights: Array | None, ahead: int) -> float:
        if weights is None or len(self._past) + ahead <= max(lag for _, lag in self._lagged):
            return nan
        u = [self._past[ahead - lag - 1][column] if lag >= ahead else nan for column, lag in self._lagged]
        return float(weights.dot([1.0] * self._intercept + u))


def _known(number: float) -> float | None:
    return number if isfinite(number) else None


class RoundSteps:
    """The steps of a recording or a synthetic signal: one for each sample, with no forecast."""

    def __init__(
        self, node: NodeId, data: Data | None, times: Callable[[int], list[str]] | None, on_step: Callable[[Step], None]
    ) -> None:
        """`times` gives those of a round's samples."""
        self._node, self._times, self._on_step = node, times, on_step
        self._scale = ErrorScale((data or Data).anomaly_above)

    def tell(self, rounds: Sequence[RoundDone]) -> None:
        for done in rounds:
            samples, times = done.samples, self._times(done.round) if self._times else None
            refused = np.zeros(len(samples.d), bool) if samples.refused is None else samples.refused
            predicted = samples.d - done.errors
            predicted = predicted if samples.predictions is None else np.where(refused, samples.predictions, predicted)
            rows = zip(samples.d.tolist(), predicted.tolist(), done.errors.tolist(), refused.tolist(), strict=True)
            for at, (target, prediction, error, is_refused) in enumerate(rows):
                time, judged = times[at] if times else None, self._scale.judge(target, error, not is_refused)
                self._on_step(Step(self._node, time, done.round, target, prediction, error, None, *judged, is_refused))
