"""Looks at unknown files, and works out the [data] table that reads them.

It guesses only on strong evidence. Where two readings are plausible it stops, and gives the setting for each.
"""

from typing import Any, NamedTuple

import numpy as np

from lmsnet.basics.validation import validate
from lmsnet.data.sensors import select
from lmsnet.data.sheets import Sheet
from lmsnet.data.survey.columns import Columns, find_target, require_wide
from lmsnet.data.survey.layout import MANY_REPEATS, find_layout, repeat_share
from lmsnet.data.survey.markers import find_markers
from lmsnet.data.survey.time_columns import find_time
from lmsnet.data.times import read_times
from lmsnet_node.errors import require, setting
from lmsnet_node.settings import Data
from lmsnet_node.settings.data import WIDE_COLUMN


class Survey(NamedTuple):
    table: dict[str, Any]  # without `files`
    spare: list[str]  # other columns of readings
    remarks: list[str]


def survey(sheets: dict[str, Sheet], target: str | None, given: dict[str, Any]) -> Survey:
    """What is `given` is not guessed."""
    table: dict[str, Any] = {}
    remarks: list[str] = []

    def settings() -> Data:
        """As they stand so far."""
        return validate(Data, {"target": WIDE_COLUMN} | table | given | {"hold": None}, "--set", {})

    sheets = select(sheets, settings())
    columns = Columns(list(sheets.values()))
    require(len(columns.sheet) > 1, f"{columns.sheet.name} has fewer than two rows of data")
    given = dict(given)
    target = given.pop("target", target)
    if not given.get("wide") and (target or columns.sheet.has(WIDE_COLUMN)):
        table["target"] = find_target(columns, target or WIDE_COLUMN)
    if "time" not in given and (time := find_time(columns, table.get("target"), settings(), remarks.append)):
        table["time"] = time
    readings = columns.readings(but=[*settings().time_columns, *settings().where])
    if given.get("wide") or "target" not in table:
        if not given.get("wide"):
            times = read_times([columns.sheet], settings())[0].values if settings().time else np.arange(2)
            is_long = "wide" in given or bool(given.get("sensor")) or repeat_share(times) >= MANY_REPEATS
            require_wide(columns, list(readings), is_long)
        others = columns.others([*readings, *settings().time_columns, *settings().where])
        table |= {"wide": True, "ignore": [name for name in columns.sheet.header.named() if name in others]}
    else:
        table |= find_layout(sheets, columns, settings(), remarks.append)
    data = settings()
    spare = [] if data.wide else [n for n in columns.others([data.target_column, data.sensor or ""]) if n in readings]
    if "missing" not in given:
        table["missing"] = find_markers(list(sheets.values()), data, spare)
    is_one_series = len(sheets) == 1 and not data.sensor
    if alike := [name for name in spare if is_one_series and columns.are_alike([data.target_column, name])]:
        remarks.append(f"if other columns, such as {alike[0]}, are sensors too, use {setting('wide', True)}")
    return Survey({key: value for key, value in table.items() if value} | given, spare, remarks)
