"""Reads a text file as a sheet. Any file can go line by line, as a stream does. A table takes Arrow's faster way."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lmsnet.data.sheets import Sheet, Text, as_mask
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.parsing.headers import Header
from lmsnet_node.parsing.numbers import is_few
from lmsnet_node.parsing.records import NOT_JSON, Record, Records, cell_text, decode_json, flattened, header_of
from lmsnet_node.parsing.tables import ROWS_ABOVE_HEADER, SAMPLE_ROWS, SPACE, Table, split_line
from lmsnet_node.settings import Data

BLANKS = " \t\xa0\u2007\u2009\u202f\u3000"
LINES_PER_ROW = 20  # beyond which a quote was never closed
BLOCK_BYTES = 2**21


def read_text(name: str, file: io.BytesIO, wanted: Sequence[str], data: Data) -> Sheet:
    """`file` holds UTF-8."""
    content = file.getvalue()
    if re.match(rb'\s*\[\s*\{\s*"', content):
        return as_sheet(name, _listed_objects(name, content), data)
    lines = io.TextIOWrapper(file, "utf-8", newline="")
    head = list(islice(lines, 2 * (ROWS_ABOVE_HEADER + SAMPLE_ROWS)))
    records = Records(name, data)
    records.settle(head, wanted)
    if table := records.table:
        body = memoryview(content)[len("".join(head[: table.lines]).encode()) :]
        if (sheet := read_table(name, body, table, has_quotes=b'"' in content)) is not None:
            return sheet
    lines.seek(0)
    return as_sheet(name, chain.from_iterable(map(records.read, lines)), data)


def _listed_objects(name: str, content: bytes) -> list[Record]:
    try:
        objects = [dict(flattened(each)) for each in decode_json(NOT_JSON.sub(":null", content.decode()))]
    except (msgspec.DecodeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{name} is not a whole list of JSON objects ({error}); write one object on each line") from None
    return [Record(header_of(tuple(each)), list(each.values()), line) for line, each in enumerate(objects, 1)]


def as_sheet(name: str, records: Iterable[Record], data: Data) -> Sheet:
    """Records that are about something else are left out, if any has a column that is used."""
    cells: dict[Header, list[Any]] = defaultdict(list)  # of all its records, one after another
    lines: dict[Header, list[int]] = defaultdict(list)
    damaged = []
    for header, row, line, is_damaged in records:
        cells[header] += row
        lines[header].append(line)
        if is_damaged:
            damaged.append(line)
    require(lines, f"{name} has no line that can be read as a row; check data.format, or leave the file out")
    telling = [header for header in lines if any(map(header.matches, data.used_columns()))]
    headers = telling if any(set(lines[header]).difference(damaged) for header in telling) else list(lines)
    all_lines = np.sort(np.concatenate([lines[header] for header in headers]))
    columns: dict[str, Array] = defaultdict(lambda: np.full(len(all_lines), "", object))
    for header in headers:
        # A wanted column goes by the name that was asked for, since records may nest it or spell it differently.
        asked = {found[0]: wanted for wanted in data.wanted_columns if len(found := header.matches(wanted)) == 1}
        rows = all_lines.searchsorted(lines[header])
        for at, column in enumerate(header.names):
            columns[asked.get(at, column)][rows] = list(map(cell_text, cells[header][at :: len(header.names)]))
            require_range(f"the number of cells in {name}", len(columns) * len(all_lines), 1, limits.RECORDED_VALUES)
    return Sheet(name, Header(columns), [pa.array(each, pa.string()) for each in columns.values()], all_lines, damaged)


def read_table(name: str, body: Any, table: Table, has_quotes: bool) -> Sheet | None:
    """Only odd rows pass through Python. Return None if there is a stray quote, or a line that may be a header."""
    try:
        columns, odd = _parse(body, table)
    except pa.ArrowInvalid:
        return None
    places = np.delete(np.arange(len(columns[0]) + len(odd), dtype=np.int32), list(odd))  # of the even rows
    spans = np.zeros(len(places) + len(odd), np.int32)  # the line breaks within each row
    if has_quotes:
        spans[places] = sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
        is_unclosed = spans.any() and (spans.max() > LINES_PER_ROW or bytes(body).count(b'"') % 2)
        if is_unclosed or any("\n" in line.rstrip() for line in odd.values()):
            return None
    lines = table.lines + 1 + np.arange(len(spans), dtype=np.int32) + spans.cumsum(dtype=np.int32) - spans

    is_suspect = _are_suspect(columns, table)
    suspects = zip(*(column.filter(is_suspect).to_pylist() for column in columns), strict=True)
    rows = {place: split_line(line, table.delimiter) for place, line in odd.items()}
    rows |= dict(zip(places[is_suspect].tolist(), map(list, suspects), strict=True))
    rows = {place: row for place, row in sorted(rows.items()) if not table.is_remark(row)}
    if any(table.later_header(table.delimiter.join(row)) for row in rows.values()):
        return None
    too_long = [place for place, row in rows.items() if table.is_too_long(row) and not row[0][:1].isalpha()]
    if not is_few(len(too_long), len(lines)):
        raise BadInput(
            f"{name}, line {lines[too_long[0]]} has more fields than the header; quote values that contain the "
            "separator, such as numbers with a decimal comma, or name every field in data.columns"
        )
    are_short_rows_usual = not is_few(sum(map(table.is_short, rows.values())), len(lines))
    mended = {place: table.cells(row, are_short_rows_usual) for place, row in rows.items()}
    damaged = [int(lines[place]) for place, cells in mended.items() if table.is_damaged(rows[place], cells)]

    width, count = len(table.header.names), len(places)
    columns = [*columns, *[pa.repeat("", count)] * (width - len(columns))][:width]
    if odd or is_suspect.any():
        order = np.full(len(lines), -1)
        order[places[~is_suspect]] = np.flatnonzero(~is_suspect)
        order[list(mended)] = count + np.arange(len(mended))
        lines, order = lines[order >= 0], order[order >= 0]
        for at, column in enumerate(columns):
            extra = pa.array([cells[at] for cells in mended.values()], pa.string())
            columns[at] = pa.concat_arrays([column, extra]).take(order)
    return Sheet(name, table.header, columns, lines, damaged)


def _parse(body: Any, table: Table) -> tuple[list[Text], dict[int, str]]:
    """Return the columns of the rows that have the usual number of fields, and the other rows by their place."""
    odd = {}
    if table.delimiter == SPACE:
        body = re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb" [ \t]+|\t[ \t]*", b" ", body))

    def set_aside(row: Any) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    names = [str(at) for at in range(table.width)]
    options = {"newlines_in_values": True, "ignore_empty_lines": False, "invalid_row_handler": set_aside}
    columns = pyarrow.csv.read_csv(
        pa.BufferReader(body if len(body) else b"\n"),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=table.delimiter, **options),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
    ).columns
    return [pc.utf8_trim(columns.pop(0), BLANKS).combine_chunks() for _ in names], odd  # each is freed as it goes


def _are_suspect(columns: list[Text], table: Table) -> Array:
    """Return which of the rows that have the usual number of fields may be something other than data."""
    is_bare = np.ones(len(columns[0]), bool)
    for column in columns[1:] or columns:
        if is_bare.any():
            is_bare &= pc.binary_length(column).to_numpy() == 0
    is_suspect = is_bare | as_mask(pc.starts_with(columns[0], "#"))
    words = pa.array(sorted({cell for row in table.above for cell in row} - {""}), pa.string())
    for column in columns[:2]:
        is_suspect |= as_mask(pc.is_in(column, words))
    for column in columns[len(table.header.names) :]:
        is_suspect |= pc.binary_length(column).to_numpy() > 0
    return is_suspect
