"""Writes a commented experiment file: a bundled example, or one that reads the user's files."""

import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w

from lmsnet import examples
from lmsnet.basics.text import counted
from lmsnet_node.errors import BadInput, require
from lmsnet_node.runtime.files import write_whole
from lmsnet_node.settings.data import DEFAULT_LAGS, WIDE_COLUMN, Data

if TYPE_CHECKING:
    from lmsnet.data.recording import Recording

COMMENTS = {
    "files": "relative to this file",
    "wide": "every column but the time is a sensor",
    "ignore": "these are not",
    "sensor": "the column that names the sensor",
    "time": "rows are laid on a regular grid of these times",
    "step": "of that grid",
    "target": "the reading to predict",
    "inputs": "column = lags, in steps; lag 0 is the same step",
    "join": "these files are one sensor",
    "where": "only such rows are read",
    "columns": "the file has no header",
    "hold": "whether a reading stands until the next row",
    "missing": "besides empty, NA and NaN",
}
ENDING = """
[network]
topology = "ring"  # or line, star, grid, complete, random, nearest

[[method]]
protocol = "alone"

[[method]]
protocol = "atc"  # diffusion; its default filter needs no tuning
"""


def _destination(out: Path | None, name: str) -> Path:
    """`out` is the file itself if it ends in .toml, and otherwise a folder."""
    path = out if out and out.suffix == ".toml" else (out or Path()) / name
    require(not path.exists(), f"{path} exists, and nothing is overwritten; name another with --out FILE.toml")
    return path


def _write(path: Path, content: str | bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise BadInput(f"cannot write {path}: {error.strerror}; choose another --out") from None


def from_example(name: str, out: Path | None) -> Path:
    source, path = examples.path(name), _destination(out, f"{name}.toml")
    if data_name := tomllib.loads(source.read_text(encoding="utf-8")).get("data", {}).get("files"):
        content, copy = source.with_name(data_name).read_bytes(), path.with_name(data_name)
        require(not copy.exists() or copy.read_bytes() == content, f"{copy} exists and differs; choose another --out")
        _write(copy, content)
    _write(path, source.read_bytes())
    return path


def from_files(
    patterns: Sequence[str], target: str | None, given: dict[str, Any], out: Path | None
) -> tuple[Path, str]:
    """Also returns what was found, in words. Nothing is written unless the files can be read."""
    from lmsnet.basics.validation import validate
    from lmsnet.data.files import as_recording, find_files, open_sheets
    from lmsnet.data.infer import survey

    path = _destination(out, "experiment.toml")
    paths = [found.absolute() for found in find_files(patterns, Path())]
    data = validate(Data, {"target": target or WIDE_COLUMN} | given | {"hold": None}, "--set", {})
    sheets = open_sheets(paths, [data.target_column, *data.time_columns], data)
    table, spare, remarks = survey(sheets, target, given)
    recording = as_recording(sheets, data := validate(Data, table, "--set", {}))

    grid = recording.times
    table = {"files": _pattern(paths, path.parent.absolute()), **table}
    if data.time and "step" not in table:
        # Written out, a step is taken on trust; left to be found, rows that do not fit it are caught.
        table["# step"] = grid.step_text if grid.is_date else float(grid.step_text)
    table.setdefault("inputs", {data.target_column: DEFAULT_LAGS})
    lines = ["[data]"] + [_line(key, value) for key, value in table.items()]
    if spare:
        lines.append(f"# Other numeric columns that could be inputs: {', '.join(map(repr, spare))}")
    lines.append("# " + _line("valid", {data.target_column: [0, 100]}) + "  # a reading outside counts as missing")
    _write(path, "\n".join(lines) + "\n" + ENDING)
    return path, "\n".join([_describe(data, recording), *recording.remarks, *remarks])


def _describe(data: Data, recording: "Recording") -> str:
    layout = "wide, a column per sensor" if data.wide else "a file per sensor"
    if data.sensor:
        layout = f"long, by {' and '.join(data.sensor_columns)}"
    elif data.join in ("all", "dates"):
        layout = "files joined"
    names = recording.names if len(recording.names) <= 6 else [*recording.names[:6], "..."]
    text = f"{counted(len(recording.names), 'sensor')} ({layout}): {', '.join(names)}"
    text += f"; {recording.times.steps:,} steps, {recording.model.grid}"
    if data.time:
        text += f", from {' and '.join(data.time_columns)}"
    if data.missing:
        markers = dict.fromkeys(marker for name in data.used_columns() for marker in data.markers(name))
        text += f"; missing values marked {', '.join(map(str, markers))}"
    return text


def _pattern(paths: list[Path], folder: Path) -> str | list[str]:
    """One glob if it matches these files and no other."""
    relative = [os.path.relpath(path.parent.resolve() / path.name, folder.resolve()) for path in paths]
    pattern, first = f"*{paths[0].suffix}", Path(relative[0])
    is_plain = not re.search(r"[*?\[]", str(first.parent)) and paths[0].suffix
    if len(paths) > 1 and is_plain and sorted(paths[0].parent.glob(pattern)) == sorted(paths):
        return str(first.with_name(pattern))
    return relative[0] if len(relative) == 1 else relative


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_inline(key)} = {_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip("\n")


def _line(key: str, value: Any) -> str:
    comment = COMMENTS.get(key.removeprefix("# "))
    return f"{key} = {_inline(value)}" + (f"  # {comment}" if comment else "")
