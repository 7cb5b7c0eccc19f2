"""Predictions for new data from saved weights, with no network."""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmsnet.basics.text import cell_text
from lmsnet.data.recording import describe_refusals, refusal_notes
from lmsnet.workflows.trained import TrainedNode, TrainedRun
from lmsnet_node.arrays import Array, decibels, power
from lmsnet_node.errors import require
from lmsnet_node.guard.readings import IMPOSSIBLE, VERDICT_NAMES
from lmsnet_node.runtime.files import FORMAT
from lmsnet_node.sources.coverage import Coverage
from lmsnet_node.sources.recorded import Recorded

NUMBERS_AT_ONCE, DIGITS = 2**18, 10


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
