"""One sensor's rows, before they are laid on the grid."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lmsnet.data.recording import Account
from lmsnet.data.sheets import Sheet
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, setting
from lmsnet_node.parsing.headers import names_a_sensor
from lmsnet_node.parsing.numbers import is_number
from lmsnet_node.parsing.times import show_time
from lmsnet_node.settings import Data


@dataclass
class Piece:
    """The rows that one sheet has for one sensor."""

    sheet: Sheet
    rows: Array
    times: Array | None
    values: Array  # (rows, columns)
    is_blank: Array  # the row has no reading at all, as when it notes an event
    is_invalid: Array  # a reading was outside its valid range


class Series:
    def __init__(self, name: str, pieces: list[Piece]) -> None:
        self.name, self._sources = name, [(piece.sheet, piece.rows) for piece in pieces]
        self.values, self.is_blank, self.is_invalid = (
            np.concatenate([getattr(piece, part) for piece in pieces]) for part in ("values", "is_blank", "is_invalid")
        )
        self.rows = np.arange(len(self.values), dtype=np.int32)  # as first read
        dated = [piece.times for piece in pieces if piece.times is not None]
        self.times: Array = np.concatenate(dated) if dated else self.rows
        self.account = Account(len(self.rows))

    @property
    def reading_times(self) -> Array:
        return self.times[~self.is_blank] if self.is_blank.any() else self.times

    def keep(self, rows: Array, reason: str) -> None:
        """`rows` is a mask or an ordering."""
        if rows.dtype != bool or not rows.all():
            before = len(self.times)
            self.times, self.values, self.rows = self.times[rows], self.values[rows], self.rows[rows]
            self.is_blank, self.is_invalid = self.is_blank[rows], self.is_invalid[rows]
            self.account.skip(reason, before - len(self.times))

    def source(self, index: int) -> tuple[Sheet, int]:
        """The sheet and the row that an entry came from."""
        row = int(self.rows[index])
        for sheet, rows in self._sources:
            if row < len(rows):
                return sheet, int(rows[row])
            row -= len(rows)
        raise IndexError(index)

    def place(self, index: int) -> str:
        sheet, row = self.source(index)
        return sheet.place(row)

    def sort_and_merge(self, data: Data, is_date: bool, is_local: bool) -> None:
        """Leaves one row for each time, in order."""
        if (np.diff(self.times) > 0).all():
            return
        self.keep(np.lexsort((self.is_blank, self.times)), "")
        is_repeat = np.diff(self.times, prepend=-np.inf) == 0
        if not is_repeat.any():
            return
        groups = pd.DataFrame(self.values).groupby(self.times)
        if data.repeats is None and (clashes := (groups.max() > groups.min()).any(axis=1)).any():
            first, *others = np.flatnonzero(self.times == clashes.idxmax()).tolist()
            second = next(at for at in others if not np.array_equal(self.values[first], self.values[at], True))
            advice = self._advice(first, second, clashes.mean(), data, is_local)
            raise BadInput(
                f"{self.place(first)} and {self.place(second)} give different readings of {self.name} at "
                f"{show_time(self.times[first], is_date)}. {advice}"
            )
        merged = groups.agg(data.repeats or "first").to_numpy()
        self.keep(~is_repeat, "repeated time")
        self.values = merged

    def _advice(self, first: int, second: int, share: float, data: Data, is_local: bool) -> str:
        """Merging is right only for readings of one thing, so it is not offered where there are signs of two."""
        (sheet, row), (other, other_row) = self.source(first), self.source(second)
        used = {at for name in (*data.time_columns, *data.used_columns()) for at in sheet.header.matches(name)}
        for at, name in enumerate(sheet.header.names if share > 0.1 else ()):
            if at in used or len(other.header.matches(name)) != 1 or len(sheet.header.matches(name)) != 1:
                continue
            ours, theirs = sheet.text(name)[row].as_py(), other.text(name)[other_row].as_py()
            if ours != theirs and (names_a_sensor(name) or not (is_number(ours) or is_number(theirs) or data.wide)):
                sensor = "" if data.sensor or data.wide else f", or if it names sensors, {setting('sensor', name)}"
                return f"They differ in {name}: keep one kind with {setting(f'where.{name}', ours)}{sensor}"
        if share > 0.5 and sheet is not other:
            return "These files seem to hold different sensors under one name; read them apart, or rename one"
        keep = f'{setting("repeats", "mean")}, or "first" or "last"'
        if share > 0.5:
            return f"Add any finer column to data.time. Only if one sensor read several times at once, use {keep}"
        zone = f"If the clocks went back, name the place, as in {setting('time_zone', 'Europe/Paris')}. " * is_local
        return f"{zone}To keep one reading, use {keep}"
