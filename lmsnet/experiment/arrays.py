"""Numpy arrays, Series and DataFrames in place of data files."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lmsnet.data.recording import Recording
from lmsnet.data.sensors import assemble
from lmsnet.data.sheets import Sheet, Text
from lmsnet.experiment.definition import Experiment
from lmsnet_node.arrays import Array
from lmsnet_node.errors import require
from lmsnet_node.parsing.headers import Header
from lmsnet_node.settings.data import WIDE_COLUMN

FORMS = "give (u, d) with shapes (nodes, steps, taps) and (nodes, steps), or one series or dict of columns per sensor"
TRUTHS = "its shape must be (taps,), (nodes, taps) or (nodes, steps, taps)"
INDEX = "(index)"


def from_arrays(experiment: Experiment, arrays: Any) -> tuple[Experiment, Recording]:
    """Also returns the experiment with a [data] table that describes the arrays."""
    if isinstance(arrays, tuple):
        require(len(arrays) in (2, 3) and len(arrays[0]) == len(arrays[1]), f"data is a tuple of another form; {FORMS}")
        u, d, *truths = arrays
        truths = [[truth] * len(u) if np.ndim(truth[0]) == 0 else truth for truth in truths]
        require(
            all(len(truth) == len(u) for truth in truths),
            f"the truth is not one for each of the {len(u)} nodes; {TRUTHS}",
        )
        arrays = list(zip(u, d, *truths, strict=True))
    sensors = dict(arrays.items() if isinstance(arrays, Mapping | pd.DataFrame) else enumerate(arrays))
    require(sensors, f"data is empty; {FORMS}")
    sheets = {str(name): _sheet(str(name), sensor) for name, sensor in sensors.items()}
    first = next(iter(sheets.values())).header.names
    defaults: dict[str, Any] = {"target": first[0]} | ({"time": INDEX} if INDEX in first else {})
    if has_ready_regressors := isinstance(next(iter(sensors.values())), tuple):
        defaults |= {"inputs": {name: [0] for name in first[1:]}, "intercept": False}
    experiment = deepcopy(experiment)
    experiment.raw["data"] = defaults | experiment.raw.get("data", {})
    data = experiment.tables().data
    assert data
    recording = replace(assemble(sheets, data).require_rows(), has_ready_regressors=has_ready_regressors)
    return experiment, _with_truths(recording, {str(k): v for k, v in sensors.items()})


def _with_truths(recording: Recording, sensors: Mapping[str, Any]) -> Recording:
    given = {name: sensor for name, sensor in sensors.items() if isinstance(sensor, tuple) and len(sensor) == 3}
    if not given:
        return recording
    truths, model = [], recording.model
    for name in recording.names:
        require(name in given, f"sensor {name} has no truth; give one for every sensor, or for none")
        u, _, truth = map(np.asarray, given[name])
        require(
            truth.shape in (u.shape, u.shape[1:]), f"sensor {name} has u {u.shape} and a truth {truth.shape}; {TRUTHS}"
        )
        require(np.isfinite(truth).all(), f"the truth of sensor {name} holds NaN or infinity; give numbers")
        require(
            model.lagged == [[tap + 1, 0] for tap in range(u.shape[1])] and not model.intercept,
            "the truth is that of u as it is; remove data.inputs and data.intercept",
        )
        truths.append(np.atleast_2d(truth).astype(np.result_type(truth, float)))
    return replace(recording, truths=truths, model=replace(model, has_truth=True))


def _sheet(name: str, sensor: Any) -> Sheet:
    if isinstance(sensor, tuple):
        require(len(sensor) in (2, 3), f"sensor {name} is a tuple of {len(sensor)}; {FORMS}")
        u, d = (np.asarray(part) for part in sensor[:2])
        require(u.ndim == 2 and d.shape == u.shape[:1], f"sensor {name} has u {u.shape} and d {d.shape}; {FORMS}")
        columns = {"d": d} | {f"u{tap}": u[:, tap] for tap in range(u.shape[1])}
    elif isinstance(sensor, Mapping | pd.DataFrame):
        columns = {str(key): values for key, values in sensor.items()}
    else:
        columns = {WIDE_COLUMN: sensor}
    if isinstance(getattr(sensor, "index", None), pd.DatetimeIndex):
        columns[INDEX] = sensor.index
    shapes = {np.shape(values) for values in columns.values()}
    require(len(shapes) == 1 and len(min(shapes)) == 1, f"sensor {name} is not made of equally long vectors; {FORMS}")
    return Sheet(
        f"sensor {name}", Header(columns), list(map(_cells, columns.values())), np.arange(1, min(shapes)[0] + 1)
    )


def _cells(values: Any) -> Text | Array:
    """Numbers, or else text as a file would have it."""
    array = np.asarray(values)
    if array.dtype.kind in "biufc":
        return array.astype(np.result_type(array, float))
    return pa.array(["" if pd.isna(value) else str(value).strip() for value in array], pa.string())
