"""A result's numbers at full resolution, for pandas, a spreadsheet or MATLAB. Errors are in linear units."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from lmsnet.basics.text import cell_text
from lmsnet.results.error_sums import METRICS
from lmsnet.results.method_run import PREDICTED
from lmsnet.results.result import Analysis, MethodResult
from lmsnet_node.arrays import Array
from lmsnet_node.errors import require, require_choice
from lmsnet_node.runtime.files import write_whole

TABLES = ("curves", "nodes", "summary")
SUFFIXES = (".mat", ".csv", ".parquet")
LONGEST_MATLAB_NAME = 63


def to_frame(result: Analysis, table: str) -> pd.DataFrame:
    """Return one of TABLES in long form. Its first columns name the method and the point of any sweep."""
    require_choice("the table", table, TABLES)
    frames_of = {"curves": _curve_frames, "nodes": _node_frames, "summary": _summary_frames}[table]
    frames = [frame for method in result.values() for frame in frames_of(method)]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _labelled(method: MethodResult, rows: int, columns: Mapping[str, object]) -> pd.DataFrame:
    """Return these columns, after those that name the method and give its swept values."""
    labels: dict[str, object] = {"name": method.name, "method": method.own_name}
    for key, value in method.swept.items():
        # pandas repeats a single value by itself, but would take a list or a table for a whole column.
        labels[key] = [value] * rows if isinstance(value, list | dict) else value
    return pd.DataFrame({**labels, **columns})


def _curve_frames(method: MethodResult) -> list[pd.DataFrame]:
    """Return a frame of the network's curves for each source."""
    frames = []
    for source in method.sources:
        curves = _curves(method, source)
        frames.append(_labelled(method, len(curves["round"]), {**curves, "source": source}))
    return frames


def _node_frames(method: MethodResult) -> list[pd.DataFrame]:
    """Return a frame of curves for each node."""
    rounds = _as_integers_if_whole(method.rounds)
    frames = []
    for node, sensor in enumerate(method.entry.sensors):
        curves = {metric: method.curve(metric, node) for metric in METRICS}
        frames.append(_labelled(method, len(rounds), {"round": rounds, "node": node, "sensor": sensor, **curves}))
    return frames


def _summary_frames(method: MethodResult) -> list[pd.DataFrame]:
    """Return one frame, with one row."""
    columns = {key: [value] for key, value in _scalars(method).items() if key not in method.swept}
    return [_labelled(method, 1, columns)]


def _curves(method: MethodResult, source: str) -> dict[str, Array]:
    """Return the network's curves from one source, and the axes that they can be drawn against."""
    run = method.runs[source]
    rounds, errors = run.sums.finest(run.counted)
    return {
        "round": _as_integers_if_whole(rounds),
        "bits_sent": method.axis("bits", rounds, source),
        "seconds": method.axis("seconds", rounds, source),
        **dict(zip(METRICS, errors.T, strict=True)),
    }


def _as_integers_if_whole(rounds: Array) -> Array:
    return rounds if (rounds % 1).any() else rounds.astype(int)


def _scalars(method: MethodResult) -> dict[str, object]:
    """Return the single values of a method's summary and of its application, with NaN for None."""
    figures = {key: value for key, value in method.summary.items() if key not in ("application", "batch", "note")}
    figures |= method.summary["application"] or {}
    scalars: dict[str, object] = {}
    for key, value in figures.items():
        if not isinstance(value, list | dict):
            name = "bits_sent" if key == "bits" else key  # `bits` is also a key that can be swept
            scalars[name] = np.nan if value is None else value
    return scalars


def write(result: Analysis, path: Path, table: str = "curves") -> None:
    """Write a table in the format that the file's ending names. A .mat file holds all tables."""
    suffix = path.suffix.lower()
    require(suffix in SUFFIXES, f"{path} has no ending that names a format; use {', '.join(SUFFIXES)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if suffix == ".mat":
        write_mat(result, path)
        return
    frame = to_frame(result, table)
    as_text = cell_text if suffix == ".csv" else str
    text_columns = [name for name, column in frame.items() if not pd.api.types.is_numeric_dtype(column)]
    for name in text_columns:
        frame[name] = frame[name].astype(str).astype("category").map(as_text)
    write_frame = frame.to_csv if suffix == ".csv" else frame.to_parquet
    write_whole(path, lambda file: write_frame(file, index=False))


def write_mat(result: Analysis, path: Path) -> None:
    """Write a MATLAB file that holds one struct array, `results`, with an element for each method."""
    from scipy.io import savemat

    structs = [_as_struct(method) for method in result.values()]
    names = list(dict.fromkeys(name for struct in structs for name in struct))
    results = np.empty(len(structs), [(name, object) for name in names])
    for at, struct in enumerate(structs):
        results[at] = tuple(struct.get(name, np.empty(0)) for name in names)
    write_whole(path, lambda file: savemat(file, {"results": results}, long_field_names=True, oned_as="column"))


def _as_struct(method: MethodResult) -> dict[str, object]:
    """Return the fields of a method's element. The main source's curves are among them, and any other's in a struct."""
    struct: dict[str, object] = {"name": method.name, "method": method.own_name, "summary": _doubles(_scalars(method))}
    if method.swept:
        struct["swept"] = _doubles({_matlab_name(key): value for key, value in method.swept.items()})
    struct.update(_doubles(_curves(method, method.main)))
    for source in method.sources:
        if source != method.main:
            struct[source] = _doubles(_curves(method, source))
    nodes = method.plan.layout.nodes
    by_node = {metric: np.column_stack([method.curve(metric, node) for node in nodes]) for metric in METRICS}
    struct["nodes"] = {"round": method.rounds, **by_node}
    if method.main != PREDICTED:
        struct["weights"] = method.weights
    if method.history:
        struct["history"] = _doubles(method.history.arrays())
    return struct


def _matlab_name(key: str) -> str:
    return re.sub(r"\W", "_", key, flags=re.ASCII).lstrip("_")[:LONGEST_MATLAB_NAME]


def _doubles(values: Mapping[str, object]) -> dict[str, Array]:
    """Return the values as arrays, with whole numbers as doubles and tables as text.

    MATLAB's arithmetic on whole-number types rounds, which nobody expects of a result.
    """
    arrays = {key: np.asarray(str(value) if isinstance(value, dict) else value) for key, value in values.items()}
    return {key: array.astype(float) if array.dtype.kind in "iu" else array for key, array in arrays.items()}
