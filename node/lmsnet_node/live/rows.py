"""Live time steps to samples: lags, and the gate's verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan, nan

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import Checkpointed, Misfit, StateDict, require_names
from lmsnet_node.errors import RareWarnings
from lmsnet_node.guard.readings import IMPOSSIBLE, PRIMING_CHANGES, SOUND, STUCK, WILD
from lmsnet_node.guard.sensor_gate import SensorGate
from lmsnet_node.settings import Data
from lmsnet_node.sources.samples import Coverage, Samples


@dataclass(slots=True)
class Row:
    """One time step's readings, and what `LiveRows` has made of them."""

    values: Sequence[float]
    sound: Sequence[float] = ()  # the same, with NaN for what is wild
    verdict: int = SOUND  # on its target
    sample: int | None = None  # its place among the round's samples, if it has all its numbers
    is_refused: bool = False  # for a reading of its own, or in its lags
    is_predictable: bool = False  # by the filter's own error: it is learnt, and is not the first


class LiveRows(Checkpointed):
    """Keeps the readings that lags need, and turns each new time step into a judged sample."""

    def __init__(self, data: Data, guard: bool, warn: RareWarnings) -> None:
        self._names, self._guard, self._warn = data.used_columns(), guard, warn
        self._may_be_flat = data.may_be_flat
        self._columns, self._lags = np.array(data.lag_indices()).T
        self._intercept, self._lead = data.intercept, data.longest_lag
        self._nothing = Samples(np.empty((0, len(self._lags) + data.intercept)), np.empty(0))
        self._past = np.full((self._lead, len(self._names)), nan)  # the readings that lags still need
        self._verdicts = np.zeros(self._past.shape, np.int8)
        self._first_readings: Array | None = self._past[:0]  # until the gate has its bearings
        self._gate = SensorGate(self._past[:0], self._may_be_flat)
        self._has_learnt = False
        self.coverage = Coverage()
        self._last_verdicts = np.zeros(len(self._names), np.int8)

    @property
    def sound_past(self) -> Array:
        return np.where(self._verdicts == SOUND, self._past, nan)

    def samples(self, steps: Sequence[tuple[Row, int]]) -> Samples:
        """Each row comes with the number of empty steps before it. A live filter forgets per sample, not per step."""
        if not steps:
            return self._nothing
        places = np.cumsum([1 + min(skipped, self._lead) for _, skipped in steps]) - 1
        readings = np.full((places[-1] + 1, len(self._names)), nan)
        readings[places] = [row.values for row, _ in steps]
        elapsed = np.ones(len(readings))
        elapsed[places] += [max(skipped - self._lead, 0) for _, skipped in steps]
        window = np.concatenate([self._past, readings])
        verdicts = self._judged(readings, elapsed)
        self._past, self._verdicts = window[len(readings) :], verdicts[len(readings) :]

        at = (places + self._lead)[:, None] - np.append(self._lags, 0), np.append(self._columns, 0)
        numbers, worst = window[at], verdicts[at].max(axis=1)
        is_complete = ~np.isnan(numbers).any(axis=1)
        is_scored = self._mark([row for row, _ in steps], is_complete.tolist(), worst.tolist(), verdicts[at[0][:, -1]])
        numbers, refused = numbers[is_complete], worst[is_complete] != SOUND
        u = np.column_stack([np.ones(len(numbers)), numbers[:, :-1]]) if self._intercept else numbers[:, :-1]
        return Samples(u, numbers[:, -1], refused=refused if refused.any() else None, scored=np.array(is_scored, bool))

    def _mark(self, rows: list[Row], is_complete: list[bool], worst: list[int], own: Array) -> list[bool]:
        """Returns which samples are scored: none that is impossible, nor any up to the first that is learnt."""
        is_scored: list[bool] = []
        for row, has_all, verdict, verdicts in zip(rows, is_complete, worst, own.tolist(), strict=True):
            row.sound = [x if each <= STUCK else nan for x, each in zip(row.values, verdicts, strict=True)]
            row.verdict = verdicts[0]
            row.is_refused = verdict != SOUND and (has_all or any(verdicts))
            if (self._has_learnt or verdict == IMPOSSIBLE) and not isnan(row.values[0]):
                self.coverage.count(is_scored=has_all and verdict != IMPOSSIBLE)
            if has_all:
                row.sample, row.is_predictable = len(is_scored), self._has_learnt and verdict == SOUND
                is_scored.append(self._has_learnt and verdict != IMPOSSIBLE)
                self._has_learnt |= verdict == SOUND
        return is_scored

    def _judged(self, readings: Array, elapsed: Array) -> Array:
        """The verdicts on the past readings and on these. The first few are judged again as more come."""
        verdicts = np.concatenate([self._verdicts, np.zeros(readings.shape, np.int8)])
        if not self._guard:
            return verdicts
        if self._first_readings is None:
            verdicts[self._lead :] = self._gate.judge(readings, elapsed)
        elif len(self._first_readings) or not np.isnan(readings).all():
            first = np.concatenate([self._first_readings, readings])
            self._gate = SensorGate(first, self._may_be_flat)
            self._first_readings = first if len(first) < PRIMING_CHANGES + self._lead else None
            verdicts[-len(first) :] = self._gate.judge(first)[-len(verdicts) :]
        # Without hindsight a glitch cannot be told from a sudden change, so no wild reading is scored.
        verdicts[verdicts == WILD] = IMPOSSIBLE
        self._tell_refusals(readings, verdicts[self._lead :])
        return verdicts

    def _tell_refusals(self, readings: Array, verdicts: Array) -> None:
        """Each stretch of refused readings once."""
        if verdicts.any():
            earlier = np.concatenate([self._last_verdicts[None], verdicts[:-1]])
            for row, column in np.argwhere((verdicts > 0) & (verdicts != earlier)).tolist():
                why = "stuck at" if verdicts[row, column] == STUCK else "wild:"
                name = self._names[column]
                value = readings[row, column]
                self._warn(f"{name} is {why} {value:g}; rows that use it are not learnt", kind=f"{name} {why}")
        self._last_verdicts = verdicts[-1]

    def save(self) -> StateDict:
        sound = self.sound_past
        memory = {
            "past": {"readings": np.nan_to_num(sound), "is_known": ~np.isnan(sound)},  # since JSON has no NaN
            "has_learnt": np.array(self._has_learnt),
            "coverage": self.coverage.save(),
        }
        has_bearings = self._guard and self._first_readings is None
        return memory | {"gate": self._gate.save()} if has_bearings else memory

    def load(self, memory: StateDict) -> None:
        require_names(memory, ("past", "has_learnt", "coverage", "gate"), optional=("coverage", "gate"), owner=self)
        past = np.where(memory["past"]["is_known"], memory["past"]["readings"], nan)
        if past.size != self._past.size:
            raise Misfit(f"it holds {past.size} past readings, where {self._past.size} are needed")
        self._past = past.reshape(self._past.shape)
        self._has_learnt = bool(memory["has_learnt"])
        if "coverage" in memory:
            self.coverage.load(memory["coverage"])
        if "gate" in memory:
            self._gate.load(memory["gate"])
            self._first_readings = None
