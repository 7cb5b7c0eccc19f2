"""Predictions for new data from a run's saved weights, with no network."""

import csv
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from lmsnet.basics.text import cell_text
from lmsnet.basics.validation import validate
from lmsnet.data.reading import read_recording
from lmsnet.data.recording import Recording
from lmsnet.data.refusals import describe_refusals, refusal_notes
from lmsnet.results.result import MethodResult
from lmsnet.workflows.publishing import Result
from lmsnet_node.arrays import Array, decibels, power
from lmsnet_node.errors import require, require_choice
from lmsnet_node.runtime.files import FORMAT
from lmsnet_node.settings import Data, Signal
from lmsnet_node.sources.gate import IMPOSSIBLE, VERDICT_NAMES
from lmsnet_node.sources.recorded import Recorded

STEPS_AT_ONCE = 4096


class Predictor:
    def __init__(self, result: Result, name: str | None, path: Path, overrides: dict[str, Any]) -> None:
        """Uses the first co-operating method that has weights, unless one is named."""
        trained = {name: method for name, method in result.items() if np.isfinite(method.weights).any()}
        require(trained, f"{result.folder} holds no learnt weights; apply needs a run or a simulation")
        if name:
            require_choice("method", name, trained)
        ranked = sorted(trained.values(), key=lambda method: not method.plan.method.co_operates)
        self.method: MethodResult = trained[name] if name else ranked[0]
        signal = self.method.plan.signal
        data = _signal_columns(signal) if signal else Data(**result.run_folder.manifest["data"])
        if self.method.plan.model.step and data.step is None:  # lags must span the same time as in training
            data = replace(data, step=self.method.plan.model.step)
        require("files" not in overrides, "--set names data.files, and apply takes its file as an argument; remove it")
        data = validate(Data, data.given() | overrides | {"files": str(path)}, "--set", {})
        recording = read_recording(data, Path(), for_recall=True)
        self.recording: Recording = recording if signal else recording.seen_by(self.method.plan.method)
        require(
            self.recording.model.taps == self.method.plan.model.taps,
            f"these settings give {self.recording.model.taps} inputs, and the model has {self.method.plan.model.taps}",
        )

    def _weights(self, sensor: str, chosen: str | None, say: Callable[[str], None]) -> Array:
        weights, names = self.method.weights, self.method.entry.sensors
        is_known = np.isfinite(weights.sum(axis=1))
        if self.method.plan.revision == 1 and (
            self.method.plan.method.blend or not self.method.plan.method.co_operates
        ):
            is_known &= [node["mse_db"] is not None for node in self.method.summary["nodes"].values()]
        nodes = {str(k): k for k in range(len(names))} if chosen else {}
        nodes |= {name: k for k, name in enumerate(names)}
        if chosen:
            require_choice("--node", chosen, [name for name, k in nodes.items() if is_known[k]])
        if (node := nodes.get(chosen or sensor)) is not None and is_known[node]:
            return weights[node]
        say(f"the run has no model of {sensor}, so it gets the mean of all nodes' weights; --node picks one")
        return weights[is_known].mean(axis=0)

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
        models = [self._weights(sensor, chosen, say) for sensor in recording.names]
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
        return {"format": FORMAT, "method": self.method.name, "sensors": summary}


def _signal_columns(signal: Signal) -> Data:
    """What a file must hold for a model that was trained on a synthetic signal."""
    taps = signal.length
    if signal.kind == "prediction":
        return Data(target="value", inputs={"value": list(range(1, taps + 1))}, intercept=False)
    if signal.delay_line or signal.kind == "equalisation":
        return Data(target="d", inputs={"x": list(range(taps))}, intercept=False)
    return Data(target="d", inputs={f"u{tap}": [0] for tap in range(taps)}, intercept=False)
