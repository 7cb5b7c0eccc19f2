"""From a [data] table to a recording: finds the files and opens them."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from lmsnet.data.recording import Recording
from lmsnet.data.sensors import assemble
from lmsnet.data.sheets import open_sheet
from lmsnet_node import limits
from lmsnet_node.errors import require, require_range, suggest
from lmsnet_node.settings import Data
from lmsnet_node.settings.data import column_key

NOT_DATA = r"\.|readme|licen[cs]e|thumbs\.db|.*\.(md|toml|pdf)$"  # in a folder that is named as a whole


def find_files(patterns: str | Sequence[str] | None, folder: Path) -> list[Path]:
    require(patterns, 'data.files is missing; name the recordings, such as files = "logs/*.csv"')
    paths: list[Path] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns or []:
        exact = folder / Path(pattern).expanduser()
        if exact.is_dir():
            found = [path for path in exact.iterdir() if not re.match(NOT_DATA, path.name, re.I)]
        else:
            matches = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
            found = [exact] if exact.exists() else [folder / match for match in matches]
        found = sorted(filter(Path.is_file, found))
        require(found, f"no file matches {pattern!r} in {folder}; paths are relative to the experiment file")
        paths += found
    return list(dict.fromkeys(paths))


def read_recording(data: Data, folder: Path, for_recall: bool = False) -> Recording:
    """For recall, the target column may be absent unless it is also an input."""
    paths = find_files(data.files, folder)
    if not (data.sensor or data.wide):
        require_range("the number of files, one per sensor,", len(paths), 1, limits.NODES)
    require(
        not data.wide or len(data.columns()) == 1,
        f"a wide file has one reading per sensor, so inputs can only name {data.target_column!r}",
    )
    used = [column_key(name) for name in data.columns()]
    for name in data.valid:
        require(
            column_key(name) in used, f"data.valid names {name!r}, which is not used; {suggest(name, data.columns())}"
        )
    wanted = [*data.time_columns, *([] if data.wide else data.columns()), *filter(None, [data.sensor])]
    spares_target = for_recall and not data.wide and all(column for column, _ in data.lag_indices())
    sheets = [open_sheet(path, wanted, data.wide or spares_target, data.encoding) for path in paths]
    for sheet in sheets:
        if spares_target and not sheet.has(data.target_column):
            sheet.add_empty(data.target_column)
    rates = {sheet.rate_hz for sheet in sheets} - {None}
    require(len(rates) < 2, f"the sound files have different rates ({sorted(map(str, rates))}); resample them to one")
    recording = assemble(dict(zip(_file_names(paths), sheets, strict=True)), data)
    return recording if for_recall else recording.require_rows()


def _file_names(paths: list[Path]) -> list[str]:
    """As short as will tell the files apart."""
    choices = ([p.stem for p in paths], [f"{p.parent.name}/{p.stem}" for p in paths], list(map(str, paths)))
    return next(names for names in choices if len(set(names)) == len(names))
