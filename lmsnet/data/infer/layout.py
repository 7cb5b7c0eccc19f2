"""How the rows of unknown files fall into sensors: by a column, by file, or by several files joined."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from lmsnet.data.infer.columns import Columns
from lmsnet.data.sensors import joined_names
from lmsnet.data.sheets import Sheet
from lmsnet.data.times import read_times
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, setting
from lmsnet_node.parsing.headers import column_key, names_a_sensor
from lmsnet_node.parsing.turns import turns_of
from lmsnet_node.settings import Data

QUANTITY = (
    r"(param(eter)?|var(iable)?|quantity|measure(ment)?|metric|field|pollutant|element|species)(id|name|code|type)?"
)
UNIT = r"units?|uom|unitofmeasure(ment)?"
ANY_READING = (
    r"(raw|mean|avg|sample|data)?(val(ue)?|reading|measure(ment)?|result|state|data|payload|concentration)|v|y"
)
MANY_REPEATS = 0.1  # of the rows


def find_layout(
    sheets: dict[str, Sheet], columns: Columns, data: Data, remark: Callable[[str], None]
) -> dict[str, Any]:
    """The keys `sensor` or `join`, if either is needed."""
    times = [time.values for time in read_times(list(sheets.values()), data)] if data.time else []
    layout = Layout(sheets, columns, times, data)
    layout.require_one_quantity()
    sensor = data.sensor if data.sensor is not None else layout.named_sensor_column()
    if sensor is None:
        sensor = layout.column_that_parts_repeats() or layout.column_that_takes_turns(remark)
    if sensor:
        layout.require_no_finer_column([sensor] if isinstance(sensor, str) else sensor)
        return {"sensor": sensor}
    return layout.by_files() if data.sensor is None and data.join is None else {}


def repeat_share(times: Array, *codes: Array) -> float:
    """The share of rows whose time and labels an earlier row has too."""
    if (np.diff(times) > 0).all():
        return 0.0
    keys = [times, *codes]
    order = np.lexsort(keys[::-1])
    return float(np.all([np.diff(key[order]) == 0 for key in keys], axis=0).mean())


class Layout:
    def __init__(self, sheets: dict[str, Sheet], columns: Columns, times: list[Array], data: Data) -> None:
        self._sheets, self._columns, self._times, self._data = sheets, Columns(columns.sheets), times, data
        self._sheet, self._name = self._columns.sheet, self._columns.sheet.name
        self._own_times = times[[s is self._sheet for s in sheets.values()].index(True)] if times else None
        self._is_target_named = not re.fullmatch(ANY_READING, re.sub(r"\W", "", column_key(data.target_column)))
        others = self._columns.others([*data.used_columns(), *data.time_columns, *data.where])
        self._labels = {name: self._sheet.labels(name) for name in others if self._could_be_labels(name)}

    def _could_be_labels(self, name: str) -> bool:
        """Text or whole numbers, with a few rows for each."""
        columns = self._columns
        if not all(sheet.has(name) for sheet in columns.sheets) or (
            columns.is_numeric(name) and not columns.is_whole(name)
        ):
            return False
        count = len(columns.head.text(name).unique())
        return count <= min(limits.NODES, max(len(self._sheet) / 3, 1))

    def _values(self, name: str) -> list[str]:
        return sorted({label for sheet in self._sheets.values() for label in sheet.labels(name)[1]} - {""})

    def _repeats(self, *names: str) -> float:
        if self._own_times is None:
            return 0.0
        return repeat_share(self._own_times, *((self._labels.get(n) or self._sheet.labels(n))[0] for n in names))

    def _keep_one(self, name: str) -> str:
        values = self._values(name)
        return " or ".join(setting(f"where.{name}", value) for value in values[:8]) + " ..." * (len(values) > 8)

    def require_one_quantity(self) -> None:
        for pattern in (UNIT,) if self._is_target_named else (QUANTITY, UNIT):
            for name in self._labels:
                is_such = (
                    re.fullmatch(pattern, re.sub(r"[\W]", "", column_key(name)))
                    and name not in self._data.sensor_columns
                )
                if is_such and len(self._values(name)) > 1 and not (pattern == UNIT and self._columns.is_numeric(name)):
                    raise BadInput(
                        f"{self._name}: {self._data.target_column} holds different quantities, which {name} tells "
                        f"apart; keep one with {self._keep_one(name)}"
                    )

    def _text_first(self, names: Iterable[str], finest_first: bool) -> list[str]:
        sign = -1 if finest_first else 1
        return sorted(names, key=lambda name: (sign * len(self._labels[name][1]), self._columns.is_numeric(name)))

    def _parting(self, names: Iterable[str], *sensor: str) -> list[str]:
        """Those that tell apart rows which have the same time, the coarsest first."""
        if (share := self._repeats(*sensor)) < MANY_REPEATS:
            return []
        return [name for name in self._text_first(names, False) if self._repeats(*sensor, name) < share / 4]

    def named_sensor_column(self) -> str | None:
        """A bare word such as "sensor" also heads readings, so its numbers must be used about equally often."""
        named = [name for name, (codes, _) in self._labels.items() if names_a_sensor(name) and _has_rival(codes)]
        named = [name for name in named if "" not in self._labels[name][1]] or named
        if parting := self._parting(named):
            return parting[0]
        for name in self._text_first(named, finest_first=True):
            counts = np.bincount(self._labels[name][0])
            if not self._columns.is_numeric(name) or column_key(name).endswith("id") or counts.min() > counts.max() / 4:
                return name
        return None

    def column_that_parts_repeats(self) -> str | None:
        for name in self._parting(self._labels):
            is_text = not self._columns.is_numeric(name)
            if is_text and self._is_target_named and not re.fullmatch(QUANTITY, column_key(name)):
                return name
            if is_text or not self._data.repeats:
                merged = "" if is_text else f"; if it counts readings of one sensor, {setting('repeats', 'mean')}"
                raise BadInput(
                    f"{self._name} has several rows for each time, which {name} tells apart. If it names sensors, use "
                    f"{setting('sensor', name)}; if quantities, keep one with {self._keep_one(name)}{merged}"
                )
        return None

    def require_no_finer_column(self, sensor: list[str]) -> None:
        for name in self._parting(self._labels, *sensor):
            if not (self._data.repeats and self._columns.is_numeric(name)):
                raise BadInput(
                    f"{self._name} has several rows for each {', '.join(sensor)} and time, which {name} tells apart. "
                    f"If it helps to name sensors, use {setting('sensor', [name, *sensor])}; "
                    f"else keep one kind with {self._keep_one(name)}"
                )

    def column_that_takes_turns(self, remark: Callable[[str], None]) -> str | None:
        values = self._columns.numbers(self._data.target_column)
        for name in self._text_first(self._labels, finest_first=False):
            codes = self._labels[name][0][: len(values)]
            if codes.max() == 0 or (self._data.repeats and self._parting([name])):
                continue
            is_text = not self._columns.is_numeric(name)
            turns = turns_of(codes, values, is_text)
            as_sensors = setting("sensor", name)
            if turns.are_sensors and self._is_target_named:
                return name
            if turns.may_be_sensors and is_text:
                raise BadInput(
                    f"{self._name}: the values of {name} take turns. If they are sensors, use {as_sensors}; if "
                    f"quantities, keep one with {self._keep_one(name)}; "
                    f"if all rows are one series, {setting('sensor', '')}"
                )
            if turns.are_cyclic:
                remark(f"{name} takes turns, but the rows run on as one series; if it names sensors, use {as_sensors}")
        return None

    def by_files(self) -> dict[str, Any]:
        """Files of one sensor follow each other in time."""
        sheets = list(self._sheets.values())
        constant = [name for name in self._labels if all(len(sheet.labels(name)[1]) == 1 for sheet in sheets)]
        ids = {name: [sheet.labels(name)[1][0].casefold() for sheet in sheets] for name in constant}
        ids = {name: labels for name, labels in ids.items() if all(labels) and not self._overlap(labels)}
        named = sorted(filter(names_a_sensor, ids), key=lambda n: (-len(set(ids[n])), self._columns.is_numeric(n)))
        if (
            named
            and (len(set(ids[named[0]])) < len(sheets) or self._data.where)
            and (self._times or len(set(ids[named[0]])) > 1)
        ):
            return {"sensor": named[0]}
        if named or len(sheets) == 1 or not self._times:
            return {}
        undated = joined_names(list(self._sheets), "dates")
        if len(set(undated)) < len(sheets) and not self._overlap(undated):
            return {"join": "dates"}
        joining = [name for name, labels in ids.items() if 1 < len(set(labels)) < len(sheets)]
        if self._overlap(["all"] * len(sheets)) and not joining:
            return {}
        if joining:
            as_one = f"those with one {joining[0]} are one sensor, use {setting('sensor', joining[0])}"
        else:
            as_one = f"they are one sensor, use {setting('join', 'all')}"
        raise BadInput(
            f"{sheets[0].name} and other files follow each other in time. If {as_one}; "
            f"if each is its own, {setting('join', 'none')}"
        )

    def _overlap(self, sensors: Sequence[str]) -> bool:
        """Whether two files that would be one sensor share more than a little of their time."""
        spans: dict[str, list[list[float]]] = defaultdict(list)
        for sensor, times in zip(sensors, self._times, strict=False):
            spans[sensor] += [np.quantile(times, [0.1, 0.9]).tolist()] if len(times) else []
        return any(later[0] <= earlier[1] for each in spans.values() for earlier, later in pairwise(sorted(each)))


def _has_rival(codes: Array) -> bool:
    """Return whether more than a stray row or two have another label than the most usual one."""
    return bool(len(codes) - np.bincount(codes).max() > min(2, len(codes) // 10))
