"""Sensor positions from a CSV file: a name in the first column, then x and y, or latitude and longitude."""

from pathlib import Path

import numpy as np

from lmsnet.data.containers import Opener
from lmsnet.data.numbers import to_numbers
from lmsnet_node.errors import BadInput

PAIRS = (("x", "y"), ("lon", "lat"), ("longitude", "latitude"))


def read_positions(path: Path) -> dict[str, list[float]]:
    sheet, *_ = Opener([name for pair in PAIRS for name in pair]).open(path).values()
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
