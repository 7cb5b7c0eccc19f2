"""Reads delimited text. Arrow's reader does the bulk, and only odd rows pass through Python."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lmsnet.data.preamble import ROWS_ABOVE_HEADER, SAMPLE_ROWS, Preamble, Row, read_preamble
from lmsnet.data.sheets import MOST_DAMAGED, Sheet, Text, as_mask, matching
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput
from lmsnet_node.parsing.headers import SPACE, Header, is_comment, split_lines
from lmsnet_node.parsing.numbers import is_number

BLANKS = " \t\xa0\u2007\u2009\u202f\u3000"
LINES_PER_ROW = 20
BLOCK_BYTES = 2**21
ODD_ROWS_AT_ONCE = 10_000


def read_delimited(name: str, file: io.BytesIO, wanted: Sequence[str], columns: list[str] | None) -> Sheet:
    """`file` holds UTF-8. It is closed as soon as it is parsed, to free its memory."""
    with io.TextIOWrapper(file, "utf-8", newline="") as stream:
        first_lines = list(islice(stream, 2 * (ROWS_ABOVE_HEADER + SAMPLE_ROWS)))
        preamble = read_preamble(name, first_lines, wanted, columns)
        start, has_quotes = len("".join(first_lines[: preamble.lines]).encode()), b'"' in file.getvalue()
        even, odd = _parse(name, memoryview(file.getvalue())[start:], preamble)
    cells, fields = _as_columns(even, odd, preamble)
    lines = _line_numbers(name, cells, preamble.lines + 1, may_span_lines=has_quotes)
    sheet = Sheet(name, preamble.header, cells, lines)
    is_data = ~_find_remarks(sheet, fields, preamble)
    sheet.keep(is_data)
    _blank_damage(sheet, fields[is_data])
    return sheet


def _parse(name: str, body: Any, preamble: Preamble) -> tuple[list[pa.ChunkedArray], dict[int, Row]]:
    """The columns of the rows that have the usual number of fields, and the other rows by their place."""
    odd = {}
    if preamble.delimiter == SPACE:
        body = re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb" [ \t]+|\t[ \t]*", b" ", body))

    def set_aside(row: Any) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    names = [str(at) for at in range(preamble.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body if len(body) else b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=preamble.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
        return table.columns, {at: next(split_lines([text], preamble.delimiter), []) for at, text in odd.items()}
    except (pa.ArrowInvalid, csv.Error):
        raise BadInput(f"{name} has a row of several megabytes; look for an unclosed quote") from None


def _as_columns(even: list[pa.ChunkedArray], odd: dict[int, Row], preamble: Preamble) -> tuple[list[Text], Array]:
    """A column for each field of the header or of most rows, and each row's number of fields. It empties `even`."""
    width, count, rows = max(preamble.width, len(preamble.header.names)), len(even[0]), odd.values()
    places, fields = list(odd), np.full(count + len(odd), preamble.width, np.int32)
    fields[places] = [len(row) if "".join(row[width:]).strip() else min(len(row), width) for row in rows]
    is_odd = np.zeros(len(fields), bool)
    is_odd[places] = True
    order = np.where(is_odd, count + is_odd.cumsum(), (~is_odd).cumsum()) - 1 if odd else None
    even += [pa.chunked_array([pa.repeat("", count)]) for _ in range(width - preamble.width)]
    cells = []
    for at in range(width):
        extra = pa.array([row[at] if at < len(row) else "" for row in rows], pa.string())
        column = pa.concat_arrays([*pc.utf8_trim(even.pop(0), BLANKS).chunks, pc.utf8_trim(extra, BLANKS)])
        cells.append(column if order is None else column.take(order))
    return cells, fields


def _line_numbers(name: str, cells: list[Text], first: int, may_span_lines: bool) -> Array:
    lines = np.arange(first, first + len(cells[0]), dtype=np.int32)
    if not may_span_lines:
        return lines
    breaks: Any = sum(pc.count_substring(column, "\n").to_numpy() for column in cells)
    lines += breaks.cumsum(dtype=np.int32) - breaks
    if breaks.max(initial=0) > LINES_PER_ROW:
        row = (breaks > LINES_PER_ROW).argmax()
        raise BadInput(
            f"{name}, line {lines[row]}: one row runs on to line {lines[row] + breaks[row]}; look for an unclosed quote"
        )
    return lines


def _find_remarks(sheet: Sheet, fields: Array, preamble: Preamble) -> Array:
    """Empty rows, comments, footers, and the preamble where it comes again."""
    above = [[cell.strip() for cell in row] for row in preamble.rows]
    known = {_without_empty_end(row) for row in above}
    words = pa.array(sorted({cell for row in above for cell in row} - {""}), pa.string())
    rest_is_empty = np.ones(len(sheet), bool)
    for column in sheet.cells[1:]:
        if rest_is_empty.any():
            rest_is_empty &= pc.binary_length(column).to_numpy() == 0
    if len(sheet.cells) == 1:
        rest_is_empty = pc.binary_length(sheet.cells[0]).to_numpy() == 0
    is_suspect = rest_is_empty | as_mask(pc.starts_with(sheet.cells[0], "#"))
    for column in sheet.cells[:2]:
        is_suspect |= as_mask(pc.is_in(column, words))
    is_remark, suspects = np.zeros(len(sheet), bool), np.flatnonzero(is_suspect)
    for start in range(0, len(suspects), ODD_ROWS_AT_ONCE):
        part = suspects[start : start + ODD_ROWS_AT_ONCE]
        for at, *row in zip(part.tolist(), *(column.take(part).tolist() for column in sheet.cells), strict=True):
            is_remark[at] = _without_empty_end(row) in known or _is_remark(row[: fields[at]], fields[at], sheet.header)
            if not is_remark[at] and _is_another_header(row, sheet.header):
                raise BadInput(f"{sheet.place(at)} is a header with other columns; split the file there")
    return is_remark


def _without_empty_end(row: Row) -> tuple[str, ...]:
    return tuple(row[: max((at + 1 for at, cell in enumerate(row) if cell), default=0)])


def _is_remark(row: Row, fields: int, header: Header) -> bool:
    """Nothing, a comment, or words alone on a line, such as "EOF" or a footer. "NA" can be data."""
    width = len(header.names)
    if not any(row) or is_comment(row + [""] * (fields - len(row)), width):
        return True
    return width > 1 and row[0][:1].isalpha() and not any(row[1:]) and (fields == 1 or len(row[0]) > 4)


def _is_another_header(row: Row, header: Header) -> bool:
    return sum(bool(cell and not is_number(cell) and header.matches(cell)) for cell in row) > max(len(row) / 2, 1)


def _blank_damage(sheet: Sheet, fields: Array) -> None:
    """A logger that loses power tears a line, and the next may follow on it. Some programs just drop empty ends."""
    width, few = len(sheet.header.names), max(MOST_DAMAGED * len(sheet), min(2, len(sheet) // 10))
    too_long = fields > len(sheet.cells)
    for column in sheet.cells[width:]:
        too_long |= matching(column, ".")
    del sheet.cells[width:]
    if too_long.sum() > few:
        row = int(too_long.argmax())
        raise BadInput(
            f"{sheet.place(row)}: {fields[row]} fields under a header of {width}; "
            "quote values that contain the separator, such as numbers with a decimal comma, "
            "or name every field in data.columns"
        )
    sheet.damaged = sheet.lines[too_long].tolist()
    is_short = fields < min(width, np.median(fields) if len(fields) else 0)
    torn_in = np.where(is_short, fields - 1, -1) if 0 < (fields < width).sum() <= few else np.empty(0, int)
    for at in range(width) if sheet.damaged else np.unique(torn_in[torn_in >= 0]).tolist():
        is_torn = torn_in == at if len(torn_in) else np.zeros(len(sheet), bool)
        sheet.torn[at] = sheet.lines[is_torn].tolist()
        sheet.cells[at] = pc.if_else(pa.array(is_torn | too_long), "", sheet.cells[at])
