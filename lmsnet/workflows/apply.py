"""Predictions for new data from saved weights, with no network."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from lmsnet.basics.text import cell_text
from lmsnet.data.refusals import describe_refusals, refusal_notes
from lmsnet.workflows.trained import TrainedNode, TrainedRun
from lmsnet_node.arrays import decibels, power
from lmsnet_node.errors import require
from lmsnet_node.runtime.files import FORMAT
from lmsnet_node.sources.gate import IMPOSSIBLE, VERDICT_NAMES
from lmsnet_node.sources.recorded import Recorded

STEPS_AT_ONCE = 4096


class Predictor:
    def __init__(self, trained: TrainedRun | TrainedNode, path: Path, overrides: dict[str, Any]) -> None:
        self._trained, self.recording = trained, trained.read(path, overrides)
        taps = self.recording.model.taps
        require(taps == trained.taps, f"these settings give {taps} inputs, and the model has {trained.taps}")

    def _source(self, node: int, say: Callable[[str], None]) -> Recorded:
        """A reading that cannot be a measurement counts as missing."""
        recording, columns = self.recording, self.recording.columns[node]
        if notes := [note for note in refusal_notes(recording, node) if note["why"] == VERDICT_NAMES[IMPOSSIBLE]]:
            assert recording.verdicts
            say(f"{recording.names[node]}: taken as missing: {describe_refusals(notes)}")
            columns = np.where(recording.verdicts[node] == IMPOSSIBLE, np.nan, columns)
        return Recorded(columns, recording.model)

    def write(self, out: TextIO, chosen: str | None, say: Callable[[str], None]) -> dict[str, Any]:
        """One row for each step that has all its inputs. Returns a summary."""
        recording, summary = self.recording, {}
        models = [self._trained.weights(sensor, chosen, say) for sensor in recording.names]
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(("sensor", "time", "target", "prediction", "error"))
        for node, (sensor, w) in enumerate(zip(recording.names, models, strict=True)):
            source, rows, scored, energy = self._source(node, say), 0, 0, 0.0
            for start in range(0, source.steps, STEPS_AT_ONCE):
                u, d = source.rows(start, start + STEPS_AT_ONCE)
                prediction = u @ w
                error = d - prediction
                for at in np.flatnonzero(np.isfinite(prediction)).tolist():
                    step = start + at + source.lead
                    numbers = ("" if np.isnan(x) else f"{x:.10g}" for x in (d[at], prediction[at], error[at]))
                    writer.writerow((cell_text(sensor), recording.times.label(step), *numbers))
                rows += int(np.isfinite(prediction).sum())
                scored += int(np.isfinite(error).sum())
                energy += float(np.nansum(power(error)))
            summary[sensor] = {"predictions": rows, "mse_db": decibels(energy / scored) if scored else None}
        require(
            any(entry["predictions"] for entry in summary.values()),
            f"no row has all its inputs; the model needs {recording.lead + 1} time steps in a row",
        )
        return {"format": FORMAT, "method": self._trained.name, "sensors": summary}
