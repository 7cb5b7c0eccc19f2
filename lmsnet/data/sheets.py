"""A sheet: one table of a file, as named columns of cells."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmsnet_node.arrays import Array
from lmsnet_node.parsing.headers import Header
from lmsnet_node.parsing.numbers import as_label

Text = Any  # an Arrow array of strings, with no nulls
MOST_DAMAGED = 0.02  # more odd rows than this are the file's way, not accidents


@dataclass
class Sheet:
    name: str  # in messages
    header: Header
    cells: list[Text | Array]  # per column: text, or numbers from a binary file
    lines: Array  # each row's line in the file
    damaged: list[int] = field(default_factory=list)  # lines that were run together, or lack their sensor
    torn: dict[int, list[int]] = field(default_factory=dict)  # per column, the lines that were cut short in it
    rate_hz: int | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, name: str) -> bool:
        return bool(self.header.matches(name))

    def position(self, name: str) -> int:
        return self.header.position(name, self.name)

    def __getitem__(self, name: str) -> Text | Array:
        return self.cells[self.position(name)]

    def text(self, name: str) -> Text:
        cells = self[name]
        return pc.cast(pa.array(cells.real), pa.string()) if isinstance(cells, np.ndarray) else cells

    def labels(self, name: str) -> tuple[Array, list[str]]:
        """Each row's index into the column's distinct labels. Of several ways to write one, the most usual stands."""
        codes, spellings = distinct(self.text(name))
        usual_first = np.argsort(-np.bincount(codes, minlength=len(spellings)), kind="stable").tolist()
        labels: dict[str, tuple[int, str]] = {}
        merged = np.empty(len(spellings), np.int32)
        for code in usual_first:
            label = as_label(spellings[code])
            merged[code] = labels.setdefault(label.casefold(), (len(labels), label))[0]
        return merged[codes], [label for _, label in labels.values()]

    def add_empty(self, name: str) -> None:
        self.header = Header([*self.header.names, name])
        self.cells.append(np.full(len(self), np.nan))

    def place(self, row: int) -> str:
        return f"{self.name}, line {self.lines[row]}"

    def keep(self, rows: Array) -> None:
        """`rows` is a mask."""
        if not rows.all():
            mask = pa.array(rows)
            self.cells = [cells[rows] if isinstance(cells, np.ndarray) else cells.filter(mask) for cells in self.cells]
            self.lines = self.lines[rows]

    def first_rows(self, count: int) -> "Sheet":
        return Sheet(self.name, self.header, [cells[:count] for cells in self.cells], self.lines[:count])


def distinct(text: Text) -> tuple[Array, list[str]]:
    """Each cell's index into the distinct cells. Readings repeat, so this lets each be parsed once."""
    encoded = pc.dictionary_encode(text)
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def as_mask(condition: Any) -> Array:
    return condition.to_numpy(zero_copy_only=False)


def matching(text: Text, pattern: str) -> Array:
    return as_mask(pc.match_substring_regex(text, pattern))
