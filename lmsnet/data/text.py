"""Reads a text file as a sheet. Any file can go line by line, as a stream does. A table takes Arrow's faster way."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, islice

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
from lmsnet_node.parsing.tables import ROWS_ABOVE_HEADER, SAMPLE_ROWS, SPACE, Row, Table, split_line
from lmsnet_node.settings import Data

BLANKS = " \t\xa0\u2007\u2009\u202f\u3000"
LINES_PER_ROW = 20  # beyond which a quote was never closed
BLOCK_BYTES = 2**21  # that Arrow parses at a time
HEAD_LINES = 2 * (ROWS_ABOVE_HEADER + SAMPLE_ROWS)  # that settle the form; every other line may be empty
JSON_LIST = re.compile(rb'\s*\[\s*\{\s*"')  # [{"
RUN_OF_BLANKS = re.compile(rb" [ \t]+|\t[ \t]*")  # several spaces, or a tab
OUTER_SPACE = re.compile(rb"(?m)^ | (?=\r?$)")  # a space at either end of a line


def read_text(name: str, file: io.BytesIO, wanted: Sequence[str], data: Data) -> Sheet:
    """Return the sheet of a file in UTF-8. `wanted` are the columns by which its header is known."""
    content = file.getvalue()
    if JSON_LIST.match(content):
        return as_sheet(name, _listed_objects(name, content), data)
    lines = io.TextIOWrapper(file, "utf-8", newline="")
    head = list(islice(lines, HEAD_LINES))
    records = Records(name, data)
    records.settle(head, wanted)
    if table := records.table:
        bytes_above = len("".join(head[: table.lines]).encode())
        sheet = read_table(name, memoryview(content)[bytes_above:], table, has_quotes=b'"' in content)
        if sheet is not None:
            return sheet
    lines.seek(0)
    return as_sheet(name, chain.from_iterable(map(records.read, lines)), data)


def _listed_objects(name: str, content: bytes) -> list[Record]:
    """Return a record for each object of a file that is one JSON list."""
    try:
        objects = [dict(flattened(each)) for each in decode_json(NOT_JSON.sub(":null", content.decode()))]
    except (msgspec.DecodeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{name} is not a whole list of JSON objects ({error}); write one object on each line") from None
    return [Record(header_of(tuple(each)), list(each.values()), line) for line, each in enumerate(objects, 1)]


def as_sheet(name: str, records: Iterable[Record], data: Data) -> Sheet:
    """Return records as one sheet. Those about something else are left out, if any has a column that is used."""
    cells: dict[Header, list[object]] = defaultdict(list)  # of all its records, one after another
    lines: dict[Header, list[int]] = defaultdict(list)
    damaged = []
    for header, row, line, is_damaged in records:
        cells[header] += row
        lines[header].append(line)
        if is_damaged:
            damaged.append(line)
    require(lines, f"{name} has no line that can be read as a row; check data.format, or leave the file out")
    headers = [header for header in lines if header.matches_any(data.used_columns())]
    if not any(set(lines[header]).difference(damaged) for header in headers):
        headers = list(lines)  # so that a message can list the columns that there are
    all_lines = np.sort(np.concatenate([lines[header] for header in headers]))
    columns: dict[str, Array] = defaultdict(lambda: np.full(len(all_lines), "", object))
    for header in headers:
        # A wanted column goes by the name that was asked for, since records may nest it or spell it differently.
        asked = {header.position(wanted, name): wanted for wanted in data.wanted_columns if header.has_one(wanted)}
        rows = all_lines.searchsorted(lines[header])
        for at, column in enumerate(header.names):
            its_cells = cells[header][at :: len(header.names)]
            columns[asked.get(at, column)][rows] = list(map(cell_text, its_cells))
            require_range(f"the number of cells in {name}", len(columns) * len(all_lines), 1, limits.RECORDED_VALUES)
    return Sheet(name, Header(columns), [pa.array(each, pa.string()) for each in columns.values()], all_lines, damaged)


def read_table(name: str, body: memoryview, table: Table, has_quotes: bool) -> Sheet | None:
    """Return the sheet of a table's body, as Arrow reads it. Only the rows that may need mending pass through Python.

    Return None if there is a stray quote, or a line that may be a header. The file must then go line by line.
    A row's *place* counts all rows, though Arrow's columns hold only the *even* ones, which have the usual width.
    """
    try:
        columns, uneven = _parse(body, table)
    except pa.ArrowInvalid:
        return None
    count = len(columns[0]) + len(uneven)
    even_places = np.delete(np.arange(count, dtype=np.int32), list(uneven))
    breaks = np.zeros(count, np.int32)  # of lines, within each row
    if has_quotes:
        breaks[even_places] = sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
        is_unclosed = breaks.any() and (breaks.max() > LINES_PER_ROW or bytes(body).count(b'"') % 2)
        if is_unclosed or any("\n" in line.rstrip() for line in uneven.values()):
            return None
    lines = table.lines + 1 + np.arange(count, dtype=np.int32) + breaks.cumsum(dtype=np.int32) - breaks

    is_suspect = _are_suspect(columns, table)
    suspects = zip(*(column.filter(is_suspect).to_pylist() for column in columns), strict=True)
    rows = {place: split_line(line, table.delimiter) for place, line in uneven.items()}
    rows |= dict(zip(even_places[is_suspect].tolist(), map(list, suspects), strict=True))
    rows = {place: row for place, row in sorted(rows.items()) if not table.is_remark(row)}
    if any(table.later_header(table.delimiter.join(row)) for row in rows.values()):
        return None
    mended = _mend(name, rows, table, lines)
    damaged = [int(lines[place]) for place, cells in mended.items() if table.is_damaged(rows[place], cells)]

    width = len(table.header.names)
    columns = columns[:width] + [pa.repeat("", len(even_places))] * (width - len(columns))
    if uneven or is_suspect.any():
        # The mended rows are appended to each column. `order` finds each place's row there, and is -1 for a remark.
        order = np.full(count, -1)
        order[even_places[~is_suspect]] = np.flatnonzero(~is_suspect)
        order[list(mended)] = len(even_places) + np.arange(len(mended))
        lines = lines[order >= 0]
        order = order[order >= 0]
        for at, column in enumerate(columns):
            appended = pa.array([cells[at] for cells in mended.values()], pa.string())
            columns[at] = pa.concat_arrays([column, appended]).take(order)
    return Sheet(name, table.header, columns, lines, damaged)


def _mend(name: str, rows: dict[int, Row], table: Table, lines: Array) -> dict[int, Row]:
    """Return the cells of some odd rows, by their place. Raise BadInput if more than a few rows are too long."""
    too_long = [place for place, row in rows.items() if table.is_too_long(row) and not row[0][:1].isalpha()]
    if not is_few(len(too_long), len(lines)):  # those that begin with a letter may be messages
        raise BadInput(
            f"{name}, line {lines[too_long[0]]} has more fields than the header; quote values that contain the "
            "separator, such as numbers with a decimal comma, or name every field in data.columns"
        )
    are_short_rows_usual = not is_few(sum(map(table.is_short, rows.values())), len(lines))
    return {place: table.cells(row, are_short_rows_usual) for place, row in rows.items()}


def _parse(body: bytes | memoryview, table: Table) -> tuple[list[Text], dict[int, str]]:
    """Return the columns of the rows that have the usual number of fields, and the other rows by their place."""
    uneven = {}
    if table.delimiter == SPACE:
        body = OUTER_SPACE.sub(b"", RUN_OF_BLANKS.sub(b" ", body))

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    names = [str(at) for at in range(table.width)]
    options = {"newlines_in_values": True, "ignore_empty_lines": False, "invalid_row_handler": set_aside}
    columns = pyarrow.csv.read_csv(
        pa.BufferReader(body if len(body) else b"\n"),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=table.delimiter, **options),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
    ).columns
    return [pc.utf8_trim(columns.pop(0), BLANKS).combine_chunks() for _ in names], uneven  # each is freed as it goes


def _are_suspect(columns: list[Text], table: Table) -> Array:
    """Return a mask of the rows that have the usual number of fields, but may be something other than data."""
    # An empty row, or a message, has nothing after its first cell.
    is_suspect = np.ones(len(columns[0]), bool)
    for column in columns[1:] or columns:
        if is_suspect.any():
            is_suspect &= pc.binary_length(column).to_numpy() == 0
    # A comment begins with #, and a repeated header with the words that stand at the top.
    is_suspect |= as_mask(pc.starts_with(columns[0], "#"))
    words_above = pa.array(sorted({cell for row in table.above for cell in row} - {""}), pa.string())
    for column in columns[:2]:
        is_suspect |= as_mask(pc.is_in(column, words_above))
    # A row that is too long has something beyond the header's last column.
    for column in columns[len(table.header.names) :]:
        is_suspect |= pc.binary_length(column).to_numpy() > 0
    return is_suspect
