"""A sheet: one table of a file, as named columns of cells, and those columns as numbers."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput
from lmsnet_node.parsing.headers import Header
from lmsnet_node.parsing.numbers import NEIGHBOURING_ROWS, SEVERAL, Notation, as_label, is_few, read_cell
from lmsnet_node.parsing.tables import ROWS_ABOVE_HEADER

Text = Any  # an Arrow array of strings, with no nulls


@dataclass
class Sheet:
    name: str  # in messages
    header: Header
    cells: list[Text | Array]  # per column: text, or numbers from a binary file
    lines: Array  # each row's line in the file
    damaged: list[int] = field(default_factory=list)  # lines of which something counts as missing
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

    def joined(self, names: Sequence[str], separator: str) -> Text:
        columns = list(map(self.text, names))
        return pc.binary_join_element_wise(*columns, separator) if len(columns) > 1 else columns[0]

    def labels(self, *names: str) -> tuple[Array, list[str]]:
        """Each row's index into these columns' distinct labels. Of several ways to write one, the most usual stands."""
        codes, spellings = distinct(self.joined(names, "/"))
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


def plain_numbers(cells: Text | Array, missing: Collection[str]) -> Array | None:
    """Return None unless every cell is missing, or a number as Python writes it."""
    if isinstance(cells, np.ndarray):
        return cells
    with suppress(pa.ArrowInvalid):
        return pc.cast(cells, pa.float64()).to_numpy()
    with suppress(pa.ArrowInvalid):
        is_missing = pc.is_in(pc.utf8_lower(cells), pa.array(list(missing), pa.string()))
        return pc.cast(pc.if_else(is_missing, "nan", cells), pa.float64()).to_numpy()
    return None


def lenient_numbers(cells: Text | Array) -> Array:
    """Read by whichever decimal sign fits more cells, with NaN for the rest. Labels such as 1A and 2B have no unit."""
    if (plain := plain_numbers(cells, ("", "na"))) is not None:
        return plain.real
    codes, spellings = distinct(cells)
    parsed = list(map(read_cell, spellings))
    has_units = len({cell.unit for cell in parsed if cell.unit}) * SEVERAL < len(parsed)
    readings = np.array([cell[:2] if has_units or not cell.unit else (np.nan, np.nan) for cell in parsed]).T
    return max(readings, key=lambda values: np.isfinite(values).sum())[codes]


def to_numbers(sheet: Sheet, missing: Mapping[str, Collection[str]], decimal: str | None) -> list[Array]:
    """Return the columns that `missing` names, with NaN for the words that it gives each."""
    heads = [cells[:NEIGHBOURING_ROWS] for cells in sheet.cells if not isinstance(cells, np.ndarray)]
    has_commas = decimal == "," or any(matching(head, r"\d,\d").any() for head in heads)
    neighbours = Counter(read_cell(cell).shows for head in heads if has_commas for cell in head.to_pylist())
    columns = []
    for name, words in missing.items():
        # Beside decimal commas even a plain 1.234 is in doubt.
        plain = plain_numbers(sheet[name], words) if not has_commas or isinstance(sheet[name], np.ndarray) else None
        columns.append(_cell_by_cell(sheet, name, words, Notation(decimal, neighbours)) if plain is None else plain)
    return columns


def _cell_by_cell(sheet: Sheet, name: str, missing: Collection[str], notation: Notation) -> Array:
    codes, spellings = distinct(sheet[name])
    is_missing = np.array([spelling.strip('"').casefold() in missing for spelling in spellings], bool)
    cells = [read_cell("" if skipped else spelling) for spelling, skipped in zip(spellings, is_missing, strict=True)]
    for cell, count in zip(cells, np.bincount(codes).tolist(), strict=True):
        notation.see(cell, count)
    notation.settle(f"{sheet.name}: {name}")
    values = np.array([notation.value(cell) for cell in cells], float)
    odd = np.flatnonzero((np.isnan(values) & ~is_missing)[codes])
    first_number = np.isfinite(values[codes[:ROWS_ABOVE_HEADER]]).argmax()  # a banner may come before it
    if len(odd) and (notation.sign is None or not is_few(int((odd >= first_number).sum()), len(sheet))):
        raise BadInput(f"{sheet.place(odd[0])}: {name} {notation.complaint(spellings[codes[odd[0]]])}")
    sheet.damaged += sheet.lines[odd].tolist()
    return values[codes]
