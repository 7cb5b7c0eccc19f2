"""What the gate refused of a recording, by sensor and column."""

import csv
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lmsnet.basics.text import cell_text, counted
from lmsnet.data.recording import Recording
from lmsnet_node.guard.readings import VERDICT_NAMES

REFUSED = "refused.csv"  # beside a run folder's samples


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
