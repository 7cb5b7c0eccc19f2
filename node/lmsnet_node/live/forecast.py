"""What a live node says of each time step: its prediction, the next forecast, and whether the reading is anomalous."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, isfinite, isnan, nan
from typing import NamedTuple

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed, to_json
from lmsnet_node.graph import NodeId
from lmsnet_node.guard.readings import SOUND, STUCK
from lmsnet_node.live.rows import Row
from lmsnet_node.round.runner import RoundDone
from lmsnet_node.settings import Data

ERRORS_TO_JUDGE = 20  # that are needed before any is given a score
ERRORS_REMEMBERED = 200
DIGITS = {"prediction": 13, "error": 11, "forecast": 13, "score": 4}  # significant ones, in an output line
LARGEST_COUNTED = 4.0  # usual sizes, so that an anomaly hardly raises the bar for the next


@dataclass(frozen=True)
class Step:
    """What a node says of one time step. What is not known is None. Only complex signals give complex numbers."""

    node: NodeId
    time: object  # as the reading gave it, or else when it came
    round: int
    target: float | complex | None
    prediction: float | complex | None  # made before this reading; it stands in for one that is missing
    error: float | complex | None
    forecast: float | None  # of the next step
    score: float | None  # the size of the error, in units of its usual size
    anomaly: bool | None
    refused: bool  # the guard kept its row from being learnt

    def as_line(self) -> str:
        """Return the step as a line of JSON.

        Digits that are only rounding are left out, as a year of lines goes to a small disk.
        """
        fields = vars(self).copy()
        for name, digits in DIGITS.items():
            if isinstance(fields[name], float):
                fields[name] = float(f"{fields[name]:.{digits}g}")
        return json.dumps(fields, default=lambda number: to_json(np.array(number))) + "\n"


class Answer(NamedTuple):
    """What a live node has to say of one time step, and to whom."""

    step: Step
    reply: Callable[[Step], None] | None  # to the program that fed the reading
    is_left_out: bool = False  # as a repeated message is, so that only that program is told


class ErrorScale(Checkpointed):
    """Learns the usual size of a node's errors, and scores each new error against that.

    The usual size is the root of a running mean square. For a coarse sensor it is at least half of its finest change.
    """

    saved = ("count", "power", "finest")

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self.forget()

    def forget(self) -> None:
        """Start to learn the usual size anew."""
        self.count = 0  # of the errors that it has learnt from
        self.power = np.float64(0)  # their running mean square
        self.finest = np.float64(0)  # the smallest change of the target, or 0 until it has changed
        self._last_target: float | complex = nan

    def judge(
        self, target: float | complex, error: float | complex, is_sound: bool
    ) -> tuple[float | None, bool | None]:
        """Return an error's score and whether that is over the limit, or None for both while it is too early.

        If the reading `is_sound`, its error also goes into the usual size.
        """
        change = abs(target - self._last_target)
        self._last_target = target
        size = float(abs(error))
        usual = max(float(self.power) ** 0.5, float(self.finest) / 2, 1e-9 * abs(target))
        score = size / usual if self.count >= ERRORS_TO_JUDGE and usual else None
        if is_sound:
            if 0 < change < (self.finest or inf):
                self.finest = np.float64(change)
            self.count += 1
            counted = size if score is None else min(size, LARGEST_COUNTED * usual)
            # The first errors are those of a filter that knows nothing yet, so they fade fast.
            gain = max(3 / (self.count + 2), 1 / ERRORS_REMEMBERED)
            self.power = self.power + gain * (counted**2 - self.power)
        if score is None:
            return None, None
        return score, score > self._limit


class Forecaster:
    """Makes the `Step` of each row of a live sensor.

    It keeps the readings that lags need, with gaps filled in: the target by its prediction, and an input by its last
    value. What it fills in serves forecasts only, and is never learnt. In each row, column 0 is the target.
    """

    def __init__(self, node: NodeId, data: Data) -> None:
        self._node = node
        self._fill_steps = data.fill_steps or 10
        self._intercept = [1.0] if data.intercept else []  # how each regressor starts
        self._lagged = data.lag_indices()  # the column and the lag of each further tap
        self._longest_lag = data.longest_lag
        self._columns = len(data.used_columns())
        self._past: deque[list[float]] = deque(maxlen=data.longest_lag + 1)  # the latest row comes last
        self._steps_missing = [0] * self._columns  # in a row, for each column
        self._is_stuck = False  # the target of the latest row
        self.scale = ErrorScale(data.anomaly_above)

    def skip(self, steps: int) -> None:
        """Pass over steps that are too far into a gap to be filled in."""
        empty_row = [nan] * self._columns
        self._past.extend([empty_row] * min(steps, self._longest_lag + 1))
        self._steps_missing = [self._fill_steps] * self._columns
        self._is_stuck = False

    def resume(self, sound_past: Array) -> None:
        """Start from the saved readings, as (steps, columns)."""
        self._past.extend(sound_past.tolist())

    def step(
        self,
        time: object,
        round_: int,
        row: Row,
        filter_error: float,
        *,
        predict_with: Array | None,
        forecast_with: Array | None,
    ) -> Step:
        """Return the step of the next row.

        The prediction follows from `filter_error`. If that is NaN, it is made with the weights `predict_with`, which
        must not have learnt this row. The forecast is made with `forecast_with`, which may have.
        """
        target = row.values[0]
        previous = self._past[-1] if self._past else [nan] * self._columns

        # Fill in the inputs that are missing, for up to `fill_steps` in a row.
        current = list(row.sound)
        self._steps_missing = [
            steps + 1 if isnan(value) else 0 for steps, value in zip(self._steps_missing, current, strict=True)
        ]
        is_filled_in = [0 < steps <= self._fill_steps for steps in self._steps_missing]
        for column in range(1, self._columns):
            if is_filled_in[column]:
                current[column] = previous[column]
        self._past.append(current)

        # The model does not learn from a target that is stuck, so that is its own best prediction and forecast.
        if self._is_stuck:
            prediction = previous[0]
        elif isnan(filter_error):
            prediction = self._predict(predict_with, ahead=0)
        else:
            prediction = target - filter_error
        if is_filled_in[0]:
            current[0] = prediction  # in `_past` too, where the forecast finds it
        self._is_stuck = row.verdict == STUCK
        forecast = target if self._is_stuck else self._predict(forecast_with, ahead=1)

        error = target - prediction
        score = anomaly = None
        if isfinite(error):
            is_usual = row.verdict == SOUND or (self._is_stuck and self.scale.count < ERRORS_TO_JUDGE)
            score, anomaly = self.scale.judge(target, error, is_usual)
        if anomaly is None and row.verdict > STUCK:  # a wild reading is an anomaly even without a score
            anomaly = True
        return Step(
            self._node,
            time,
            round_,
            _if_finite(target),
            _if_finite(prediction),
            _if_finite(error),
            _if_finite(forecast),
            score,
            anomaly,
            row.is_refused,
        )

    def _predict(self, weights: Array | None, ahead: int) -> float:
        """Return the prediction for `ahead` steps after the latest row, or NaN if a number that it needs is unknown."""
        if weights is None or len(self._past) + ahead <= self._longest_lag:
            return nan
        u = [self._past[ahead - lag - 1][column] if lag >= ahead else nan for column, lag in self._lagged]
        return float(weights.dot(self._intercept + u))


def _if_finite(number: float) -> float | None:
    return number if isfinite(number) else None


class RoundSteps:
    """Makes the steps of a recording or a synthetic signal: one for each sample, with no forecast."""

    def __init__(
        self, node: NodeId, data: Data | None, times: Callable[[int], list[str]] | None, on_step: Callable[[Step], None]
    ) -> None:
        """`times` returns the times of a round's samples, if they have any."""
        self._node = node
        self._times = times
        self._on_step = on_step
        self._scale = ErrorScale(data.anomaly_above if data else Data.anomaly_above)

    def tell(self, rounds: Sequence[RoundDone]) -> None:
        """Call `on_step` for each sample of these rounds."""
        for done in rounds:
            samples = done.samples
            times = self._times(done.round) if self._times else None
            refused = np.zeros(len(samples.d), bool) if samples.refused is None else samples.refused
            predicted = samples.d - done.errors
            if samples.predictions is not None:
                predicted = np.where(refused, samples.predictions, predicted)
            rows = zip(samples.d.tolist(), predicted.tolist(), done.errors.tolist(), refused.tolist(), strict=True)
            for at, (target, prediction, error, is_refused) in enumerate(rows):
                time = times[at] if times else None
                forecast = None
                score, anomaly = self._scale.judge(target, error, not is_refused)
                self._on_step(
                    Step(self._node, time, done.round, target, prediction, error, forecast, score, anomaly, is_refused)
                )
