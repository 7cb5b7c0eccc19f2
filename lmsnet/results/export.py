"""A result's numbers at full resolution, for pandas, a spreadsheet or MATLAB. Errors are in linear units."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lmsnet.basics.text import cell_text
from lmsnet.results.error_sums import METRICS
from lmsnet.results.result import PREDICTED, Analysis, MethodResult
from lmsnet_node.arrays import Array
from lmsnet_node.errors import require, require_choice
from lmsnet_node.runtime.files import write_whole

TABLES = ("curves", "nodes", "summary")
SUFFIXES = (".mat", ".csv", ".parquet")


def to_frame(result: Analysis, table: str) -> pd.DataFrame:
    require_choice("the table", table, TABLES)
    frames = [
        pd.DataFrame(_labels(method, len(next(iter(columns.values())))) | columns)
        for method in result.values()
        for columns in {"curves": _curves, "nodes": _node_curves, "summary": _figures}[table](method)
    ]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _labels(method: MethodResult, rows: int) -> dict[str, Any]:
    swept = {key: [value] * rows if isinstance(value, list | dict) else value for key, value in method.swept.items()}
    return {"name": method.name, "method": method.own_name} | swept


def _curves(method: MethodResult) -> list[dict[str, Any]]:
    return [
        (curves := _of_source(method, source)) | {"source": [source] * len(curves["round"])}
        for source in method.sources
    ]


def _of_source(method: MethodResult, source: str) -> dict[str, Array]:
    run = method.runs[source]
    rounds, errors = run.sums.finest(run.counted)
    axes = {
        name: method.axis(against, rounds, source) for name, against in (("bits_sent", "bits"), ("seconds", "seconds"))
    }
    return {"round": _whole(rounds)} | axes | dict(zip(METRICS, errors.T, strict=True))


def _whole(rounds: Array) -> Array:
    return rounds if (rounds % 1).any() else rounds.astype(int)


def _node_curves(method: MethodResult) -> list[dict[str, Any]]:
    return [
        {"round": _whole(method.rounds), "node": node, "sensor": name}
        | {metric: method.curve(metric, node) for metric in METRICS}
        for node, name in enumerate(method.entry.sensors)
    ]


def _scalars(method: MethodResult) -> dict[str, Any]:
    """`bits` is also a key that can be swept, so the figure has a longer name here."""
    summary = {"bits_sent" if key == "bits" else key: value for key, value in method.summary.items()}
    kept = {key: value for key, value in summary.items() if key not in ("application", "batch", "note")}
    kept |= summary["application"] or {}
    return {
        key: np.nan if value is None else value for key, value in kept.items() if not isinstance(value, list | dict)
    }


def _figures(method: MethodResult) -> list[dict[str, Any]]:
    return [{key: [value] for key, value in _scalars(method).items() if key not in method.swept}]


def write(result: Analysis, path: Path, table: str = "curves") -> None:
    """By the file's ending. A .mat file holds all tables."""
    suffix = path.suffix.lower()
    require(suffix in SUFFIXES, f"{path} has no ending that names a format; use {', '.join(SUFFIXES)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if suffix == ".mat":
        return write_mat(result, path)
    frame = to_frame(result, table)
    texts = [name for name, column in frame.items() if not pd.api.types.is_numeric_dtype(column)]
    for name in texts:
        frame[name] = frame[name].astype(str).astype("category").map(cell_text if suffix == ".csv" else str)
    write_whole(path, lambda file: (frame.to_csv if suffix == ".csv" else frame.to_parquet)(file, index=False))


def write_mat(result: Analysis, path: Path) -> None:
    """One struct array, `results`, with an element for each method."""
    from scipy.io import savemat

    methods = [_as_struct(method) for method in result.values()]
    names = list(dict.fromkeys(name for method in methods for name in method))
    results = np.empty(len(methods), [(name, object) for name in names])
    for at, method in enumerate(methods):
        results[at] = tuple(method.get(name, np.empty(0)) for name in names)
    write_whole(path, lambda file: savemat(file, {"results": results}, long_field_names=True, oned_as="column"))


def _as_struct(method: MethodResult) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": method.name, "method": method.own_name, "summary": _doubles(_scalars(method))}
    if method.swept:
        fields["swept"] = _doubles(
            {re.sub(r"^(?![a-zA-Z])|\W", "_", k, flags=re.A).lstrip("_")[:63]: v for k, v in method.swept.items()}
        )
    fields |= _doubles(_of_source(method, method.main))
    fields |= {source: _doubles(_of_source(method, source)) for source in method.sources if source != method.main}
    by_node = {m: np.column_stack([method.curve(m, k) for k in method.plan.layout.nodes]) for m in METRICS}
    fields["nodes"] = {"round": method.rounds, **by_node}
    if method.main != PREDICTED:
        fields["weights"] = method.weights
    if history := method.history:
        fields["history"] = _doubles({name: part for name, part in vars(history).items() if part is not None})
    return fields


def _doubles(values: dict[str, Any]) -> dict[str, Any]:
    """MATLAB's arithmetic on whole-number types rounds, which nobody expects of a result."""
    arrays = {key: np.asarray(value if not isinstance(value, dict) else str(value)) for key, value in values.items()}
    return {key: array.astype(float) if array.dtype.kind in "iu" else array for key, array in arrays.items()}
