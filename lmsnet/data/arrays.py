"""Numpy arrays in place of data files."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from lmsnet.data.recording import Account, Recording, account_for_steps
from lmsnet.experiment.definition import Experiment
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.settings.data import WIDE_COLUMN, Data

FORMS = "give (u, d) with shapes (nodes, steps, taps) and (nodes, steps), or one series or dict of columns per sensor"


def from_arrays(experiment: Experiment, arrays: Any) -> tuple[Experiment, Recording]:
    """Also returns the experiment with a [data] table that describes the arrays."""
    if isinstance(arrays, tuple):
        require(len(arrays) == 2 and len(arrays[0]) == len(arrays[1]), f"data is a tuple of another form; {FORMS}")
        arrays = list(zip(*arrays, strict=True))
    named = arrays.items() if isinstance(arrays, Mapping) else enumerate(arrays)
    sensors = {str(name): _as_columns(str(name), sensor) for name, sensor in named}
    require(sensors, f"data is empty; {FORMS}")
    first = next(iter(sensors.values()))
    defaults: dict[str, Any] = {"target": next(iter(first))}
    if any(isinstance(sensor, tuple) for sensor in (arrays.values() if isinstance(arrays, Mapping) else arrays)):
        defaults |= {"inputs": {name: [0] for name in list(first)[1:]}, "intercept": False}
    experiment = deepcopy(experiment)
    experiment.raw["data"] = defaults | experiment.raw.get("data", {})
    data = experiment.tables().data
    assert data

    names = sorted(sensors) if isinstance(arrays, Mapping) else list(sensors)
    tables = [_stack(name, sensors[name], data) for name in names]
    is_complex = any(np.iscomplexobj(table) for table in tables)
    model = replace(data.model(), complex=is_complex)
    recording = Recording(names, [table.astype(model.dtype) for table in tables], model, [])
    for node, columns in enumerate(recording.columns):
        recording.accounts.append(Account(len(columns)))
        is_invalid = blank_out(columns, data)
        account_for_steps(recording.accounts[-1], recording.source(node), np.ones(len(columns), bool), is_invalid)
    return experiment, recording.require_rows()


def blank_out(columns: Array, data: Data) -> Array:
    """Make missing what the [data] table says is. Returns which rows had a reading out of range."""
    columns[np.isin(columns, data.missing_numbers()) | np.isinf(columns)] = np.nan
    low, high = np.array([data.valid_range(name) for name in data.columns()]).T
    is_invalid = (columns.real < low) | (columns.real > high)
    columns[is_invalid] = np.nan
    return is_invalid.any(axis=1)


def _as_columns(name: str, sensor: Any) -> Mapping[str, Any]:
    if isinstance(sensor, tuple):
        u, d = (np.asarray(part) for part in sensor)
        require(u.ndim == 2 and d.shape == u.shape[:1], f"sensor {name} has u {u.shape} and d {d.shape}; {FORMS}")
        return {"d": d} | {f"u{tap}": u[:, tap] for tap in range(u.shape[1])}
    return {str(key): sensor[key] for key in sensor} if hasattr(sensor, "keys") else {WIDE_COLUMN: sensor}


def _stack(name: str, columns: Mapping[str, Any], data: Data) -> Array:
    for column in data.columns():
        require(column in columns, f"sensor {name} has no column {column!r}; {suggest(column, columns)}")
    parts = [np.asarray(columns[column]) for column in data.columns()]
    if any(part.shape != parts[0].shape or part.ndim != 1 or part.dtype.kind not in "biufc" for part in parts):
        raise BadInput(f"sensor {name} has columns that are not equally long vectors of numbers; {FORMS}")
    return np.column_stack(parts)
