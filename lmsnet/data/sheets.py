"""A sheet: one table of a file, as named columns of cells, and those columns as numbers."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput
from lmsnet_node.parsing.headers import Header
from lmsnet_node.parsing.numbers import NEIGHBOURING_ROWS, SEVERAL, Notation, as_label, is_few, read_cell
from lmsnet_node.parsing.tables import ROWS_ABOVE_HEADER

Text: TypeAlias = pa.StringArray  # with no nulls


@dataclass
class Sheet:
    """One table of a file: its header, its cells column by column, and where each row came from."""

    name: str  # in messages
    header: Header
    cells: list[Text | Array]  # per column: text, or numbers from a binary file
    lines: Array  # each row's line in the file
    damaged: list[int] = field(default_factory=list)  # lines of which something counts as missing
    rate_hz: int | None = None  # of a sound file

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, name: str) -> bool:
        return bool(self.header.matches(name))

    def position(self, name: str) -> int:
        return self.header.position(name, self.name)

    def __getitem__(self, name: str) -> Text | Array:
        return self.cells[self.position(name)]

    def text(self, name: str) -> Text:
        """Return a column as text, even if the file has it as numbers."""
        cells = self[name]
        return pc.cast(pa.array(cells.real), pa.string()) if isinstance(cells, np.ndarray) else cells

    def joined(self, names: Sequence[str], separator: str) -> Text:
        """Return the cells of several columns as one text for each row."""
        columns = list(map(self.text, names))
        return pc.binary_join_element_wise(*columns, separator) if len(columns) > 1 else columns[0]

    def labels(self, *names: str) -> tuple[Array, list[str]]:
        """Return each row's index into the distinct labels of these columns, and those labels.

        Of several ways to write one label, the most usual stands.
        """
        codes, spellings = distinct(self.joined(names, "/"))
        usual_first = np.argsort(-np.bincount(codes, minlength=len(spellings)), kind="stable").tolist()
        labels: list[str] = []
        index_by_key: dict[str, int] = {}
        merged = np.empty(len(spellings), np.int32)
        for code in usual_first:
            label = as_label(spellings[code])
            if label.casefold() not in index_by_key:
                index_by_key[label.casefold()] = len(labels)
                labels.append(label)
            merged[code] = index_by_key[label.casefold()]
        return merged[codes], labels

    def add_empty(self, name: str) -> None:
        """Add a column in which every reading is missing."""
        self.header = Header([*self.header.names, name])
        self.cells.append(np.full(len(self), np.nan))

    def place(self, row: int) -> str:
        """Return where a row is, for a message."""
        return f"{self.name}, line {self.lines[row]}"

    def mark_damaged(self, rows: Array) -> None:
        self.damaged += self.lines[rows].tolist()

    def keep(self, rows: Array) -> None:
        """Keep only the rows that this mask selects."""
        if not rows.all():
            mask = pa.array(rows)
            self.cells = [cells[rows] if isinstance(cells, np.ndarray) else cells.filter(mask) for cells in self.cells]
            self.lines = self.lines[rows]

    def first_rows(self, count: int) -> "Sheet":
        return Sheet(self.name, self.header, [cells[:count] for cells in self.cells], self.lines[:count])


def distinct(text: Text) -> tuple[Array, list[str]]:
    """Return each cell's index into the distinct cells, and those. Readings repeat, so each is parsed only once."""
    encoded = pc.dictionary_encode(text)
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def as_mask(condition: pa.BooleanArray) -> Array:
    return condition.to_numpy(zero_copy_only=False)


def matching(text: Text, pattern: str) -> Array:
    """Return a mask of the cells in which a regular expression is found."""
    return as_mask(pc.match_substring_regex(text, pattern))


def plain_numbers(cells: Text | Array, missing: Collection[str]) -> Array | None:
    """Return a column by Arrow's fast way, or None unless each cell is missing, or a number as Python writes it."""
    if isinstance(cells, np.ndarray):
        return cells
    with suppress(pa.ArrowInvalid):
        return pc.cast(cells, pa.float64()).to_numpy()
    with suppress(pa.ArrowInvalid):
        is_missing = pc.is_in(pc.utf8_lower(cells), pa.array(list(missing), pa.string()))
        return pc.cast(pc.if_else(is_missing, "nan", cells), pa.float64()).to_numpy()
    return None


def lenient_numbers(cells: Text | Array) -> Array:
    """Return a column as read with whichever decimal sign fits more cells, with NaN for the rest."""
    plain = plain_numbers(cells, ("", "na"))
    if plain is not None:
        return plain.real
    codes, spellings = distinct(cells)
    parsed = list(map(read_cell, spellings))
    # A real unit is shared by several readings, unlike the letters of labels such as 1A and 2B.
    units = {cell.unit for cell in parsed if cell.unit}
    if len(units) * SEVERAL >= len(parsed):
        parsed = [read_cell("") if cell.unit else cell for cell in parsed]
    with_point = np.array([cell.with_point for cell in parsed])
    with_comma = np.array([cell.with_comma for cell in parsed])
    return max(with_point, with_comma, key=lambda values: np.isfinite(values).sum())[codes]


def to_numbers(sheet: Sheet, missing: Mapping[str, Collection[str]], decimal: str | None) -> list[Array]:
    """Return the columns that `missing` names, with NaN for the words that it gives each."""
    heads = [cells[:NEIGHBOURING_ROWS] for cells in sheet.cells if not isinstance(cells, np.ndarray)]
    has_commas = decimal == "," or any(matching(head, r"\d,\d").any() for head in heads)  # 20,5 or 1,234
    neighbours: Counter[str] = Counter()
    if has_commas:
        neighbours.update(read_cell(cell).shows for head in heads for cell in head.to_pylist())
    columns = []
    for name, words in missing.items():
        # Beside decimal commas even a plain 1.234 is in doubt.
        may_be_plain = not has_commas or isinstance(sheet[name], np.ndarray)
        numbers = plain_numbers(sheet[name], words) if may_be_plain else None
        if numbers is None:
            numbers = _cell_by_cell(sheet, name, words, Notation(decimal, neighbours))
        columns.append(numbers)
    return columns


def _cell_by_cell(sheet: Sheet, name: str, missing: Collection[str], notation: Notation) -> Array:
    """Return a column as a stream would read it. A few odd cells are missing readings, and more raise BadInput."""
    codes, spellings = distinct(sheet[name])
    is_missing = np.array([spelling.strip('"').casefold() in missing for spelling in spellings], bool)
    cells = [read_cell("" if skipped else spelling) for spelling, skipped in zip(spellings, is_missing, strict=True)]
    for cell, count in zip(cells, np.bincount(codes).tolist(), strict=True):
        notation.see(cell, count)
    notation.settle(f"{sheet.name}: {name}")
    values = np.array([notation.value(cell) for cell in cells], float)
    odd = np.flatnonzero((np.isnan(values) & ~is_missing)[codes])
    first_number = np.isfinite(values[codes[:ROWS_ABOVE_HEADER]]).argmax()  # a banner may come before it
    odd_among_numbers = int((odd >= first_number).sum())
    if len(odd) and (notation.sign is None or not is_few(odd_among_numbers, len(sheet))):
        raise BadInput(f"{sheet.place(odd[0])}: {name} {notation.complaint(spellings[codes[odd[0]]])}")
    sheet.mark_damaged(odd)
    return values[codes]
