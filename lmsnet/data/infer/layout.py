"""How the rows of unknown files fall into sensors: by a column, by file, or by several files joined."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np

from lmsnet.data.infer.columns import Columns
from lmsnet.data.sensors import joined_names
from lmsnet.data.sheets import Sheet
from lmsnet.data.times import read_times
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, setting
from lmsnet_node.parsing.headers import bare_key, column_key, names_a_sensor
from lmsnet_node.parsing.turns import turns_of
from lmsnet_node.settings import Data

# The key of a column that says what a row measures: parameter, variablename
QUANTITY = (
    r"(param(eter)?|var(iable)?|quantity|measure(ment)?|metric|field|pollutant|element|species)(id|name|code|type)?"
)
UNIT = r"units?|uom|unitofmeasure(ment)?"  # the key of a column of units
# The key of a target that says nothing of what it measures: value, rawreading, state
ANY_READING = (
    r"(raw|mean|avg|sample|data)?(val(ue)?|reading|measure(ment)?|result|state|data|payload|concentration)|v|y"
)
MANY_REPEATS = 0.1  # of the rows, whose time an earlier row has too
ROWS_PER_LABEL = 3  # at least, on average
LISTED_LABELS = 8  # at most, in a message


def find_layout(sheets: dict[str, Sheet], data: Data, remark: Callable[[str], None]) -> dict[str, object]:
    """Return the key `sensor` or `join`, if either is needed. Raise BadInput if the rows allow several layouts."""
    times = [time.values for time in read_times(list(sheets.values()), data)] if data.time else []
    layout = Layout(sheets, times, data)
    layout.require_one_quantity()
    sensor = data.sensor if data.sensor is not None else layout.named_sensor_column()
    if sensor is None:
        sensor = layout.column_that_parts_repeats() or layout.column_that_takes_turns(remark)
    if sensor:
        layout.require_no_finer_column([sensor] if isinstance(sensor, str) else sensor)
        return {"sensor": sensor}
    return layout.by_files() if data.sensor is None and data.join is None else {}


def repeat_share(times: Array, *codes: Array) -> float:
    """Return the share of rows whose time and labels an earlier row has too."""
    if (np.diff(times) > 0).all():
        return 0.0
    keys = [times, *codes]
    order = np.lexsort(keys[::-1])
    return float(np.all([np.diff(key[order]) == 0 for key in keys], axis=0).mean())


class Layout:
    """The rules that find which column, or which files, tell sensors apart. `times` has those of each sheet, if any."""

    def __init__(self, sheets: dict[str, Sheet], times: list[Array], data: Data) -> None:
        self._sheets = sheets
        self._times = times
        self._data = data
        self._columns = Columns(list(sheets.values()))  # anew, since reading the times has dropped rows
        self._sheet = self._columns.sheet
        self._name = self._sheet.name
        pairs = zip(sheets.values(), times, strict=False)
        self._own_times = next((its_times for sheet, its_times in pairs if sheet is self._sheet), None)
        # Under a target such as "value", labels may be quantities. Under one such as "temp", they can only be sensors.
        self._target_names_a_quantity = not re.fullmatch(ANY_READING, bare_key(data.target_column))
        others = self._columns.others([*data.used_columns(), *data.time_columns, *data.where])
        self._codes: dict[str, Array] = {}  # for each column that could hold labels, each row's index into them
        self._labels: dict[str, list[str]] = {}
        for name in filter(self._could_be_labels, others):
            self._codes[name], self._labels[name] = self._sheet.labels(name)

    def _could_be_labels(self, name: str) -> bool:
        """Return whether every sheet has a column, and it holds text or whole numbers, with a few rows for each."""
        columns = self._columns
        if not all(sheet.has(name) for sheet in columns.sheets):
            return False
        if columns.is_numeric(name) and not columns.is_whole(name):
            return False
        count = len(columns.head.text(name).unique())
        return count <= min(limits.NODES, max(len(self._sheet) / ROWS_PER_LABEL, 1))

    def _labels_in_all_sheets(self, name: str) -> list[str]:
        return sorted({label for sheet in self._sheets.values() for label in sheet.labels(name)[1]} - {""})

    def _repeats(self, *names: str) -> float:
        """Return the share of rows whose time, and whose labels in these columns, an earlier row has too."""
        if self._own_times is None:
            return 0.0
        codes = (self._codes[name] if name in self._codes else self._sheet.labels(name)[0] for name in names)
        return repeat_share(self._own_times, *codes)

    def _keep_one(self, name: str) -> str:
        """Return the settings that would each keep the rows of one label, for a message."""
        labels = self._labels_in_all_sheets(name)
        choices = " or ".join(setting(f"where.{name}", label) for label in labels[:LISTED_LABELS])
        return f"{choices} ..." if len(labels) > LISTED_LABELS else choices

    def require_one_quantity(self) -> None:
        """Raise BadInput if a column such as "parameter" or "unit" says that the target holds several quantities."""
        names = [name for name in self._labels if name not in self._data.sensor_columns]
        quantities = [name for name in names if re.fullmatch(QUANTITY, bare_key(name))]
        # A "unit" that is a number is a device.
        units = [name for name in names if re.fullmatch(UNIT, bare_key(name)) and not self._columns.is_numeric(name)]
        telling = units if self._target_names_a_quantity else quantities + units
        for name in telling:
            if len(self._labels_in_all_sheets(name)) > 1:
                raise BadInput(
                    f"{self._name}: {self._data.target_column} holds different quantities, which {name} tells "
                    f"apart; keep one with {self._keep_one(name)}"
                )

    def _by_label_count(self, names: Iterable[str], finest_first: bool) -> list[str]:
        """Return columns in the order of how many labels they have. Text goes before numbers in a tie."""
        sign = -1 if finest_first else 1
        return sorted(names, key=lambda name: (sign * len(self._labels[name]), self._columns.is_numeric(name)))

    def _parting(self, names: Iterable[str], *sensor: str) -> list[str]:
        """Return the columns that tell apart three in four of a sensor's rows with one time, the coarsest first."""
        share = self._repeats(*sensor)
        if share < MANY_REPEATS:
            return []
        coarsest_first = self._by_label_count(names, finest_first=False)
        return [name for name in coarsest_first if self._repeats(*sensor, name) < share / 4]

    def named_sensor_column(self) -> str | None:
        """Return a column of labels whose name says that they are sensors, if there is one."""
        named = [name for name, codes in self._codes.items() if names_a_sensor(name) and _has_rival(codes)]
        always_filled = [name for name in named if "" not in self._labels[name]]
        named = always_filled or named
        if parting := self._parting(named):
            return parting[0]
        for name in self._by_label_count(named, finest_first=True):
            # A bare word such as "sensor" also heads readings, so its numbers must be used about equally often.
            counts = np.bincount(self._codes[name])
            is_evenly_used = counts.min() > counts.max() / 4
            if not self._columns.is_numeric(name) or column_key(name).endswith("id") or is_evenly_used:
                return name
        return None

    def column_that_parts_repeats(self) -> str | None:
        """Return a column that tells apart the rows of one time. Raise BadInput if it need not name sensors."""
        for name in self._parting(self._labels):
            is_text = not self._columns.is_numeric(name)
            if is_text and self._target_names_a_quantity and not re.fullmatch(QUANTITY, column_key(name)):
                return name
            if is_text or not self._data.repeats:
                merged = "" if is_text else f"; if it counts readings of one sensor, {setting('repeats', 'mean')}"
                raise BadInput(
                    f"{self._name} has several rows for each time, which {name} tells apart. If it names sensors, use "
                    f"{setting('sensor', name)}; if quantities, keep one with {self._keep_one(name)}{merged}"
                )
        return None

    def require_no_finer_column(self, sensor: list[str]) -> None:
        """Raise BadInput if another column tells apart the rows of one sensor and one time."""
        for name in self._parting(self._labels, *sensor):
            if not (self._data.repeats and self._columns.is_numeric(name)):
                raise BadInput(
                    f"{self._name} has several rows for each {', '.join(sensor)} and time, which {name} tells apart. "
                    f"If it helps to name sensors, use {setting('sensor', [name, *sensor])}; "
                    f"else keep one kind with {self._keep_one(name)}"
                )

    def column_that_takes_turns(self, remark: Callable[[str], None]) -> str | None:
        """Return a column whose labels take turns as sensors do. Raise BadInput if they only may be sensors."""
        values = self._columns.numbers(self._data.target_column)
        for name in self._by_label_count(self._labels, finest_first=False):
            codes = self._codes[name][: len(values)]
            if codes.max() == 0 or (self._data.repeats and self._parting([name])):
                continue
            is_text = not self._columns.is_numeric(name)
            turns = turns_of(codes, values, is_text)
            as_sensors = setting("sensor", name)
            if turns.are_sensors and self._target_names_a_quantity:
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

    def by_files(self) -> dict[str, object]:
        """Return the key that joins the files of one sensor, which follow each other in time, if there are such."""
        sheets = list(self._sheets.values())
        ids = self._ids_of_files()
        id_counts = {name: len(set(labels)) for name, labels in ids.items()}
        named = sorted(filter(names_a_sensor, ids), key=lambda name: (-id_counts[name], self._columns.is_numeric(name)))
        if named:
            count = id_counts[named[0]]
            adds_to_file_names = count < len(sheets) or self._data.where
            if adds_to_file_names and (self._times or count > 1):  # without times, one id shows nothing
                return {"sensor": named[0]}
        if named or len(sheets) == 1 or not self._times:
            return {}
        undated = joined_names(list(self._sheets), "dates")
        if len(set(undated)) < len(sheets) and not self._overlap(undated):
            return {"join": "dates"}
        joining = [name for name, count in id_counts.items() if 1 < count < len(sheets)]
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

    def _ids_of_files(self) -> dict[str, list[str]]:
        """Return each file's label in the columns that have one for a file, unless files with one label overlap."""
        sheets = self._sheets.values()
        constant = [name for name in self._labels if all(len(sheet.labels(name)[1]) == 1 for sheet in sheets)]
        ids = {}
        for name in constant:
            labels = [sheet.labels(name)[1][0].casefold() for sheet in sheets]
            if all(labels) and not self._overlap(labels):
                ids[name] = labels
        return ids

    def _overlap(self, sensors: Sequence[str]) -> bool:
        """Return whether two files that would be one sensor share time, beyond the tenth at either end of each."""
        spans: dict[str, list[list[float]]] = defaultdict(list)
        for sensor, times in zip(sensors, self._times, strict=False):
            if len(times):
                spans[sensor].append(np.quantile(times, [0.1, 0.9]).tolist())
        return any(later[0] <= earlier[1] for each in spans.values() for earlier, later in pairwise(sorted(each)))


def _has_rival(codes: Array) -> bool:
    """Return whether more than a stray row or two have another label than the most usual one."""
    return bool(len(codes) - np.bincount(codes).max() > min(2, len(codes) // 10))
