"""Finds and opens the files that an experiment names: its recordings, and its sensors' positions."""

import glob
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lmsnet.data.files import NOT_DATA, Opener
from lmsnet.data.recording import Recording
from lmsnet.data.sensors import assemble
from lmsnet.data.sheets import Sheet, to_numbers
from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.parsing.headers import column_key
from lmsnet_node.settings import Data

PAIRS = (("x", "y"), ("lon", "lat"), ("longitude", "latitude"))


def find_files(patterns: str | Sequence[str] | None, folder: Path) -> list[Path]:
    require(patterns, 'data.files is missing; name the recordings, such as files = "logs/*.csv"')
    paths: list[Path] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns or []:
        exact = folder / Path(pattern).expanduser()
        if exact.is_dir():
            found = [path for path in exact.iterdir() if not NOT_DATA.match(path.name)]
        else:
            matches = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
            found = [exact] if exact.exists() else [folder / match for match in matches]
        found = sorted(filter(Path.is_file, found))
        require(found, f"no file matches {pattern!r} in {folder}; paths are relative to the experiment file")
        paths += found
    return list(dict.fromkeys(paths))


def open_sheets(paths: Sequence[Path], wanted: Sequence[str], data: Data) -> dict[str, Sheet]:
    """By names that are as short as will tell them apart. The header is the row that names most of `wanted`."""
    sheets: dict[Path, Sheet] = {}
    for path in paths:
        sheets |= Opener(wanted, data).open(path)
    choices = ([p.stem for p in sheets], [f"{p.parent.name}/{p.stem}" for p in sheets], list(map(str, sheets)))
    return dict(zip(next(names for names in choices if len(set(names)) == len(names)), sheets.values(), strict=True))


def read_recording(data: Data, folder: Path, for_recall: bool = False) -> Recording:
    return as_recording(open_sheets(find_files(data.files, folder), data.wanted_columns, data), data, for_recall)


def as_recording(sheets: dict[str, Sheet], data: Data, for_recall: bool = False) -> Recording:
    """For recall, the target column may be absent unless it is also an input."""
    used = data.used_columns()
    require(
        not data.wide or len(used) == 1,
        f"a wide file has one reading per sensor, so inputs can only name {data.target_column!r}",
    )
    for name in data.valid:
        is_used = column_key(name) in map(column_key, used)
        require(is_used, f"data.valid names {name!r}, which is not used; {suggest(name, used)}")
    spares_target = for_recall and not data.wide and all(column for column, _ in data.lag_indices())
    for sheet in sheets.values():
        if spares_target and not sheet.has(data.target_column):
            sheet.add_empty(data.target_column)
    rates = {sheet.rate_hz for sheet in sheets.values()} - {None}
    require(len(rates) < 2, f"the sound files have different rates ({sorted(map(str, rates))}); resample them to one")
    recording = assemble(sheets, data)
    return recording if for_recall else recording.require_rows()


def read_positions(path: Path) -> dict[str, list[float]]:
    """Read a file that has a sensor's name in its first column, and then x and y, or latitude and longitude."""
    sheet, *_ = Opener([name for pair in PAIRS for name in pair], Data(wide=True)).open(path).values()
    pair = next((pair for pair in PAIRS if all(map(sheet.has, pair))), None)
    if pair is None:
        raise BadInput(f"{path.name} needs the columns x and y, or lat and lon, after the sensors' names")
    places = np.column_stack(to_numbers(sheet, dict.fromkeys(pair, ("",)), None))
    if pair != PAIRS[0]:
        places[:, 0] *= np.cos(np.radians(np.nanmean(places[:, 1])))  # degrees of longitude are shorter
    names = sheet.text(next(sheet.header.named())).to_pylist()
    return {
        str(name).strip(): place.tolist() for name, place in zip(names, places, strict=True) if np.isfinite(place).all()
    }
