"""Numpy arrays, Series and DataFrames in place of data files."""

from collections.abc import Mapping
from copy import deepcopy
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
INDEX = "(index)"


def from_arrays(experiment: Experiment, arrays: Any) -> tuple[Experiment, Recording]:
    """Also returns the experiment with a [data] table that describes the arrays."""
    if isinstance(arrays, tuple):
        require(len(arrays) == 2 and len(arrays[0]) == len(arrays[1]), f"data is a tuple of another form; {FORMS}")
        arrays = list(zip(*arrays, strict=True))
    sensors = dict(arrays.items() if isinstance(arrays, Mapping | pd.DataFrame) else enumerate(arrays))
    require(sensors, f"data is empty; {FORMS}")
    sheets = {str(name): _sheet(str(name), sensor) for name, sensor in sensors.items()}
    first = next(iter(sheets.values())).header.names
    defaults: dict[str, Any] = {"target": first[0]} | ({"time": INDEX} if INDEX in first else {})
    if isinstance(next(iter(sensors.values())), tuple):
        defaults |= {"inputs": {name: [0] for name in first[1:]}, "intercept": False}
    experiment = deepcopy(experiment)
    experiment.raw["data"] = defaults | experiment.raw.get("data", {})
    data = experiment.tables().data
    assert data
    return experiment, assemble(sheets, data).require_rows()


def _sheet(name: str, sensor: Any) -> Sheet:
    if isinstance(sensor, tuple):
        u, d = (np.asarray(part) for part in sensor)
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
