"""Predictions for new data from the saved weights of a run or of one node, with no network."""

import csv
import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmsnet.basics.text import cell_text
from lmsnet.basics.validation import validate
from lmsnet.data.files import find_files, open_sheets, read_recording
from lmsnet.data.recording import Recording, describe_refusals, refusal_notes
from lmsnet.store.node_folder import NodeFolder
from lmsnet.store.trust import reading
from lmsnet.workflows.publishing import Result
from lmsnet_node.arrays import Array, decibels, power
from lmsnet_node.checkpoint import from_json
from lmsnet_node.errors import require, require_choice
from lmsnet_node.guard.readings import IMPOSSIBLE, VERDICT_NAMES
from lmsnet_node.live.lines import usual_time_columns
from lmsnet_node.runtime.files import FORMAT
from lmsnet_node.settings import Data, Signal
from lmsnet_node.sources.recorded import Recorded
from lmsnet_node.sources.samples import Coverage

Say = Callable[[str], None]
SAME_STEP = 0.2  # how far a file's step may be from the one that a live node measured
NUMBERS_AT_ONCE, DIGITS = 2**18, 10


class TrainedRun:
    """The first co-operating method that has weights, unless one is named."""

    def __init__(self, result: Result, name: str | None) -> None:
        trained = {name: method for name, method in result.items() if np.isfinite(method.weights).any()}
        require(trained, f"{result.folder} holds no learnt weights; apply needs a run or a simulation")
        if name:
            require_choice("method", name, trained)
        ranked = sorted(trained.values(), key=lambda method: not method.plan.method.co_operates)
        self._method, self._manifest = trained[name] if name else ranked[0], result.run_folder.manifest
        self.name, self.taps = self._method.name, self._method.plan.model.taps

    def read(self, path: Path, overrides: dict[str, Any]) -> Recording:
        plan = self._method.plan
        data = _signal_columns(plan.signal) if plan.signal else Data(**self._manifest["data"])
        if plan.model.step and data.step is None:  # lags must span the same time as in training
            data = replace(data, step=plan.model.step)
        recording = read_recording(_overridden(data, overrides, path), Path(), for_recall=True)
        return recording if plan.signal else recording.seen_by(plan.method)

    def weights(self, sensor: str, chosen: str | None, say: Say) -> Array:
        plan, weights, names = self._method.plan, self._method.weights, self._method.entry.sensors
        is_known = np.isfinite(weights.sum(axis=1))
        if plan.revision == 1 and (plan.method.blend or not plan.method.co_operates):
            is_known &= [node["mse_db"] is not None for node in self._method.summary["nodes"].values()]
        nodes = {str(k): k for k in range(len(names))} if chosen else {}
        nodes |= {name: k for k, name in enumerate(names)}
        if chosen:
            require_choice("--node", chosen, [name for name, k in nodes.items() if is_known[k]])
        if (node := nodes.get(chosen or sensor)) is not None and is_known[node]:
            return weights[node]
        say(f"the run has no model of {sensor}, so it gets the mean of all nodes' weights; --node picks one")
        return weights[is_known].mean(axis=0)


class TrainedNode:
    """One model, for all sensors of the new data."""

    def __init__(self, folder: NodeFolder, name: str | None) -> None:
        self._folder, model = folder, folder.model or {}
        require(model.get("weights"), f"{folder.path} holds no learnt weights yet; let the node take some readings")
        with reading(folder.path):
            self._weights, self.name = from_json(model["weights"]) * 1.0, str(model["method"]["name"])
            self._is_live, self._is_guarded = model["settings"]["data"] == "live", model["method"].get("guard")
        self.taps = len(self._weights)
        require_choice("method", name or self.name, [self.name])

    def read(self, path: Path, overrides: dict[str, Any]) -> Recording:
        source, step = self._folder.source(), self._folder.step()
        if isinstance(source, Signal):
            return read_recording(_overridden(_signal_columns(source), overrides, path), Path(), for_recall=True)
        data = _overridden(self._fitted(source, path, overrides) if self._is_live else source, overrides, path)
        recording = read_recording(data, Path(), for_recall=True)
        found = recording.model.step
        if step and found and data.step is None and abs(found / step - 1) > SAME_STEP * self._is_live:
            recording = read_recording(replace(data, step=step), Path(), for_recall=True)
        return recording.guarded if self._is_guarded else recording

    def _fitted(self, data: Data, path: Path, overrides: dict[str, Any]) -> Data:
        """A file may lack the labels of the stream, and have a time column where the stream had none."""
        given = _overridden(data, overrides, path)
        sheet = next(iter(open_sheets(find_files(given.files, Path()), given.used_columns(), given).values()))
        usual = [sheet.header.names[at] for at in usual_time_columns(sheet.header, data.used_columns())]
        has_time = data.time and all(map(sheet.has, data.time_columns))
        where = {name: wanted for name, wanted in data.where.items() if sheet.has(name)}
        return replace(data, where=where, time=data.time if has_time else usual or None)

    def weights(self, sensor: str, chosen: str | None, say: Say) -> Array:
        require(not chosen, f"{self._folder.path} holds one node's model; leave --node out")
        return self._weights


def open_trained(path: Path, method: str | None) -> TrainedRun | TrainedNode:
    return TrainedNode(NodeFolder(path), method) if NodeFolder.is_one(path) else TrainedRun(Result.load(path), method)


def _overridden(data: Data, overrides: dict[str, Any], path: Path) -> Data:
    require("files" not in overrides, "--set names data.files, and apply takes its file as an argument; remove it")
    return validate(Data, data.given() | overrides | {"files": str(path)}, "--set", {})


def _signal_columns(signal: Signal) -> Data:
    """What a file must hold for a model that was trained on a synthetic signal."""
    taps = signal.length
    if signal.kind == "prediction":
        return Data(target="value", inputs={"value": list(range(1, taps + 1))}, intercept=False)
    if signal.delay_line or signal.kind == "equalisation":
        return Data(target="d", inputs={"x": list(range(taps))}, intercept=False)
    return Data(target="d", inputs={f"u{tap}": [0] for tap in range(taps)}, intercept=False)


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

    def write(self, out: TextIO | None, chosen: str | None, say: Callable[[str], None]) -> dict[str, Any]:
        """One row for each step that has all its inputs. Returns a summary."""
        recording, summary = self.recording, {}
        models = [self._trained.weights(sensor, chosen, say) for sensor in recording.names]
        if out:
            out.write("sensor,time,target,prediction,error\n")
        for node, (sensor, w) in enumerate(zip(recording.names, models, strict=True)):
            source, rows, scored, energy = self._source(node, say), 0, 0, 0.0
            for start in range(0, source.steps, at_once := max(NUMBERS_AT_ONCE // len(w), 1)):
                u, d = source.rows(start, start + at_once)
                kept = np.flatnonzero(np.isfinite(prediction := u @ w))
                d, prediction = d[kept], prediction[kept]
                error = d - prediction
                if out and len(kept):
                    times = recording.times.labels(start + kept + source.lead)
                    out.write(_as_lines(sensor, times, d, prediction, error))
                rows, scored = rows + len(kept), scored + int(np.isfinite(error).sum())
                energy += float(np.nansum(power(error)))
            with_target = int(np.isfinite(recording.columns[node][source.lead :, 0]).sum())
            summary[sensor] = {
                "predictions": rows,
                "mse_db": decibels(energy / scored) if scored else None,
                "left_out": Coverage(with_target, left_out=with_target - scored).notable_share,
            }
        require(
            any(entry["predictions"] for entry in summary.values()),
            f"no row has all its inputs; the model needs {recording.lead + 1} time steps in a row",
        )
        return {"format": FORMAT, "method": self._trained.name, "sensors": summary}


def _as_lines(sensor: str, times: Any, *columns: Array) -> str:
    """Arrow formats numbers some ten times faster than Python does."""
    csv.writer(name := io.StringIO(), lineterminator="").writerow([cell_text(sensor)])
    lines = pc.binary_join_element_wise(name.getvalue(), times, *map(_as_cells, columns), ",", null_handling="replace")
    return "\n".join(lines.to_pylist()) + "\n"


def _as_cells(x: Array) -> Any:
    if np.iscomplexobj(x):
        return pa.array([None if np.isnan(each) else f"{each:.{DIGITS}g}" for each in x], pa.string())
    with np.errstate(all="ignore"):
        places = DIGITS - 1 - np.floor(np.log10(abs(x)))
        power_of_ten = 10.0 ** abs(places)
        rounded = np.where(
            places >= 0, np.rint(x * power_of_ten) / power_of_ten, np.rint(x / power_of_ten) * power_of_ten
        )
    return pa.array(np.where(np.isfinite(rounded), rounded, x), from_pandas=True).cast(pa.string())
