"""What live lines and records have in common: their cells as numbers, their labels, and their time columns."""

from collections.abc import Callable, Sequence
from math import isfinite, isnan, nan
from typing import Any

from lmsnet_node.errors import BadInput, setting
from lmsnet_node.parsing.headers import Header, column_key, names_a_sensor
from lmsnet_node.parsing.numbers import SIGNS, as_label, choose_sign, read_as, tidy
from lmsnet_node.settings import Data

FIRST_STEPS = 100  # in which several sensors are looked for
USUAL_TIME_COLUMNS = (("timestamp",), ("datetime",), ("date", "time"), ("time",), ("ts",), ("date",))


def usual_time_columns(header: Header, used: Sequence[str]) -> list[int]:
    """For when none is named."""
    free = (names for names in USUAL_TIME_COLUMNS if set(map(column_key, used)).isdisjoint(names))
    return next(([header.matches(name)[0] for name in names] for names in free if all(map(header.matches, names))), [])


class Cells:
    """`warn` is told what is wrong with the present line."""

    def __init__(self, data: Data, warn: Callable[[str], None]) -> None:
        self._data, self.warn = data, warn
        self.names, self.labels = data.used_columns(), data.wanted_labels()
        self._markers = [(data.missing_words(name), data.missing_numbers(name)) for name in self.names]
        self._ranges = [data.valid_range(name) for name in self.names]
        self._signs_seen: set[str] = set()
        self._sensors_seen: dict[str, list[str]] = {}
        self.steps = 0

    def is_wanted(self, name: str, cell: Any) -> bool:
        return as_label(cell).casefold() in self.labels[name]

    def count_step(self, header: Header, cells: Sequence[Any], used: Sequence[int], place: str) -> None:
        """Labels that take turns show several sensors, unlike a row number that is called id."""
        self.steps += 1
        given = self._data.sensor
        for at in () if self.steps > FIRST_STEPS else header.matches(given) if given else range(len(header.names)):
            name = header.names[at]
            if at in used or not (given or names_a_sensor(name) or name == "topic"):
                continue
            seen = self._sensors_seen.setdefault(name, [label := as_label(cells[at])])
            if label != seen[-1] and (given or label in seen or name == "topic"):
                raise BadInput(
                    f"{place} has {name} {label}, after {seen[-1]}, and a node is one sensor; "
                    f"start one for each, with {setting(f'where.{name}', seen[0])} and so on"
                )
            seen.append(label)

    def numbers(self, cells: Sequence[Any]) -> list[float]:
        """Of the used columns, given as text, numbers or None."""
        signs = self._data.decimal or SIGNS
        texts = {at: tidy(cell) for at, cell in enumerate(cells) if isinstance(cell, str)}
        by_sign = {at: {sign: x for sign in signs if not isnan(x := read_as(text, sign))} for at, text in texts.items()}
        self._signs_seen.update(sign for found in by_sign.values() if len(found) == 1 for sign in found)
        return [
            self._checked(at, self._of_text(at, texts[at], by_sign[at]) if at in texts else self._of_value(at, cell))
            for at, cell in enumerate(cells)
        ]

    def _of_value(self, column: int, cell: Any) -> float:
        try:
            return nan if cell is None else float(cell)
        except (TypeError, ValueError, OverflowError):
            self.warn(f"has {str(cell)[:40]} for {self.names[column]}, which is not a number")
            return nan

    def _of_text(self, column: int, text: str, by_sign: dict[str, float]) -> float:
        name = self.names[column]
        if text.casefold() in self._markers[column][0]:
            return nan
        if not by_sign:
            self.warn(f"has {text!r} for {name}, which is not a number")
        elif sign := choose_sign(set(by_sign), self._signs_seen, "," in text):
            return by_sign[sign]
        else:
            both = f"{setting('decimal', ',')} for decimals, or {setting('decimal', '.')} for thousands"
            self.warn(f"has {text!r} for {name}, whose comma needs {both}")
        return nan

    def _checked(self, column: int, value: float) -> float:
        low, high = self._ranges[column]
        return value if isfinite(value) and low <= value <= high and value not in self._markers[column][1] else nan
