"""Every sensor's readings on the common time grid, and which of them the gate refused."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lmsnet.basics.text import cell_text, counted
from lmsnet.data.grid import Account, Grid
from lmsnet_node.arrays import Array, power
from lmsnet_node.errors import require
from lmsnet_node.faults.kinds import SensorFault, distort
from lmsnet_node.graph import NodeId
from lmsnet_node.guard.readings import SOUND, VERDICT_NAMES
from lmsnet_node.guard.sensor_gate import judge_recording
from lmsnet_node.settings import Fault, Method, Model, Run
from lmsnet_node.sources.recorded import Recorded
from lmsnet_node.streams import Seeds

REFUSED = "refused.csv"  # beside a run folder's samples


@dataclass(frozen=True)
class Recording:
    names: list[str]
    column_names: list[str]
    columns: list[Array]  # per sensor (time steps, columns), the target first
    model: Model
    accounts: list[Account]
    times: Grid
    remarks: list[str] = field(default_factory=list)
    verdicts: list[Array] | None = None  # the gate's, in the shape of `columns`
    truths: list[Array] | None = None  # per sensor (time steps or 1, taps)
    has_ready_regressors: bool = False  # which the user has prepared, so they are neither guarded nor scaled unasked

    @cached_property
    def guarded(self) -> "Recording":
        """This recording with the gate's verdicts."""
        judged = (judge_recording(columns, self.model.may_be_flat) for columns in self.columns)
        return self if self.verdicts else replace(self, verdicts=list(judged))

    def seen_by(self, method: Method) -> "Recording":
        return self.guarded if method.guard else self

    @property
    def lead(self) -> int:
        return max(lag for _, lag in self.model.lagged or [])

    @property
    def steps(self) -> int:
        """Those that have all their lags."""
        return max(map(len, self.columns)) - self.lead

    def rounds(self, per_round: int) -> int:
        return -(-self.steps // per_round)

    def source(self, node: int, per_round: int = 1) -> Recorded:
        verdicts, truth = (by_node[node] if by_node else None for by_node in (self.verdicts, self.truths))
        return Recorded(self.columns[node], self.model, per_round, verdicts, truth=truth)

    def times_of_round(self, source: Recorded, per_round: int, round_: int) -> list[str]:
        """Of the samples that one of its sources gives."""
        steps = round_ * per_round + np.flatnonzero(source.complete[round_ * per_round : (round_ + 1) * per_round])
        return [self.times.label(step + source.lead) for step in steps.tolist()]

    def against_optimum(self) -> "Recording":
        """With the weights that suit all sensors' inputs and truths best, in place of each one's own."""
        assert self.truths
        rows, moved = np.arange(max(map(len, self.truths))), 0
        correlations = [
            source.correlation(source.possible) for source in map(self.guarded.source, range(len(self.names)))
        ]
        for correlation, truth in zip(correlations, self.truths, strict=True):
            moved = moved + truth.take(rows, axis=0, mode="clip") @ correlation.T
        return replace(self, truths=[moved @ np.linalg.pinv(np.sum(correlations, axis=0)).T] * len(self.names))

    def require_rows(self) -> "Recording":
        reasons = {reason for account in self.accounts for reason in account.skipped}
        require(
            any(self.source(node).complete.any() for node in range(len(self.names))),
            f"no sensor has a usable row ({', '.join(sorted(reasons)) or 'too few rows'}); "
            "check data.inputs, data.valid and data.step, or set data.hold if a reading stands until the next row",
        )
        return self

    def with_faults(self, faults: Iterable[Fault], run: Run, sensors: Mapping[NodeId, int]) -> "Recording":
        """`sensors` gives each node's place in this recording. Faults of other nodes do nothing."""
        recording = self
        for fault in faults:
            if fault.is_a(SensorFault) and fault.target is not None and fault.target in sensors:
                recording = recording._with_fault(fault, run, sensors[fault.target])
        return recording

    def _with_fault(self, fault: Fault, run: Run, node: int) -> "Recording":
        """The fault strikes the target column, and so its lags too."""
        columns = self.columns[node].copy()
        readings = columns[self.lead :, 0]
        if fault.kind == "stuck" and fault.value is None:
            before = columns[: self.lead + fault.round * run.samples_per_round + 1, 0].real
            fault = replace(fault, value=float(np.append(0.0, before[np.isfinite(before)])[-1]))
        if len(readings):
            readings[:] = distort(readings, 0, run.samples_per_round, fault, Seeds(run.seed))
        return replace(self, columns=[columns if k == node else c for k, c in enumerate(self.columns)])

    def trained_steps(self, run: Run) -> int:
        return min(run.training_rounds * run.samples_per_round, self.steps) if run.training_rounds else self.steps

    def standardized(self, run: Run) -> Model:
        """With one scaling, pooled over the sound readings of all sensors, as far as they are trained on.

        Means are removed only if an intercept can restore them.
        """
        model, offsets, spreads = self.model, [], []
        trained = slice(self.lead + self.trained_steps(run))
        for column in range(self.columns[0].shape[1]):
            values = np.concatenate([sensor[trained, column] for sensor in self.columns])
            if self.verdicts:
                values = values[np.concatenate([sensor[trained, column] for sensor in self.verdicts]) == SOUND]
            values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
            offsets.append(float(values.mean().real) if model.intercept else 0.0)
            spread = float(np.sqrt(power(values - offsets[-1]).mean()))
            spreads.append(spread if spread > 1e-12 * abs(offsets[-1]) else 1.0)
        order = [column for column, _ in model.lagged or []] + [0]
        return replace(
            model,
            offsets=[0.0] * model.intercept + [offsets[column] for column in order],
            spreads=[1.0] * model.intercept + [spreads[column] for column in order],
        )

    def largest_input_power(self, model: Model, run: Run) -> float:
        """The largest eigenvalue of any sensor's input correlation, in the units that its filter sees."""
        offsets, spreads = (model.offsets or [0.0] * 2)[:-1], (model.spreads or [1.0] * 2)[:-1]
        largest = 0.0
        for node in range(len(self.names)):
            source = self.source(node)
            learnt = source.admitted[: self.trained_steps(run)]
            if count := int(learnt.sum()):
                correlation = source.correlation(learnt, offsets, spreads) / count
                largest = max(largest, float(np.linalg.eigvalsh(correlation).max()))
        return largest

    def sensor_notes(self) -> list[dict[str, Any]]:
        """Return for each sensor the rows that were read, used and skipped."""
        return [
            {"rows": each.rows, "used": each.rows - sum(each.skipped.values()), "skipped": each.skipped}
            for each in self.accounts
        ]


class Stretch(NamedTuple):
    """Readings in a row of one column, with one value and one verdict."""

    column: str
    why: str
    first: str  # time
    last: str
    readings: int
    value: float


def refused_stretches(recording: Recording, node: int, steps: int | None = None) -> Iterator[Stretch]:
    """Among the readings that the first `steps` use, or all."""
    if not recording.verdicts:
        return
    verdicts = recording.verdicts[node][: None if steps is None else recording.lead + steps]
    for column in np.flatnonzero(verdicts.any(axis=0)):
        present = np.flatnonzero(np.isfinite(recording.columns[node][: len(verdicts), column]))
        values, judged = recording.columns[node][present, column].real, verdicts[present, column]
        starts = np.flatnonzero(np.append(True, (values[1:] != values[:-1]) | (judged[1:] != judged[:-1])))
        for start, stop in np.column_stack([starts, [*starts[1:], len(present)]])[judged[starts] > 0].tolist():
            times = map(recording.times.label, present[[start, stop - 1]].tolist())
            name, why = recording.column_names[column], VERDICT_NAMES[judged[start]]
            yield Stretch(name, why, next(times), next(times), stop - start, float(values[start]))


def refusal_notes(recording: Recording, node: int, steps: int | None = None) -> list[dict[str, Any]]:
    """For each column and verdict: how many readings, from when to when, and the first one's value."""
    notes: dict[tuple[str, str], dict[str, Any]] = {}
    for stretch in refused_stretches(recording, node, steps):
        note = notes.setdefault((stretch.column, stretch.why), stretch._asdict() | {"readings": 0})
        note |= {"last": stretch.last, "readings": note["readings"] + stretch.readings}
    return list(notes.values())


def describe_refusals(notes: list[dict[str, Any]]) -> str:
    return "; ".join(
        f"{counted(note['readings'], note['why'] + ' reading')} of {note['column']} "
        f"({'' if note['readings'] == 1 else 'first '}{note['value']:g} at {note['first']})"
        for note in notes
    )


def refusals_csv(recording: Recording, steps: int) -> str:
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(("sensor", *Stretch._fields))
    for node, sensor in enumerate(recording.names):
        for stretch in refused_stretches(recording, node, steps):
            writer.writerow((cell_text(sensor), *stretch._replace(column=cell_text(stretch.column))))
    return table.getvalue()
