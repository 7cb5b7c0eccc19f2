"""Lines to records. They are the rows of a table, or each names its own fields, perhaps after an MQTT topic."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import msgspec

from lmsnet_node.errors import BadInput, require
from lmsnet_node.parsing.headers import TAG, Header
from lmsnet_node.parsing.numbers import SEVERAL, is_few, is_number, read_cell
from lmsnet_node.parsing.tables import DELIMITERS, NO_DELIMITER, ROWS_ABOVE_HEADER, Row, Table, find_table, split_line
from lmsnet_node.settings import Data

Fields = dict[str, Any]
DEEPEST = 8  # levels of a nested object
# `mosquitto_sub -v` puts the topic before each message. It may hold spaces, so the message decides where it ends.
TOPIC_AND_JSON = re.compile(r"([^{,;]{1,200}?) (\{.*)")
IN_TOPIC = r"(?:[^,;\t=:]|:(?! ))"
MESSAGE = r"\S*[=,;:].*|[-+\d][\d.]* \D\S*|\S+"
TOPIC_AND_MESSAGE = re.compile(rf"((?>(?:[A-Za-z$]{IN_TOPIC}{{0,99}}?)??/){IN_TOPIC}{{0,200}}?) ({MESSAGE})")
# A terminal or a log may put the time before that, and how severe the message is.
STAMP = r"(?:[A-Z][a-z]{2} +){0,2}(?:\d[\w/.-]{0,10}[ T]{1,2})?\d\d?:\d\d(?:[:.,+-]?\d)*+Z?(?: [AP]M| UTC| [+-]\d{4})*"
LOG_PREFIX = re.compile(rf"(?:\[?({STAMP})\]?( *->)?[\s,;|-]*)?(?:\[?(?:DEBUG|INFO|WARN|WARNING|ERROR)\b[\]:\s-]*)?")
COLOUR = re.compile(r"\x1b\[[\d;]*m")
# A key may have several words only after a separator, since a word after a number may be its unit.
WORDS = r"(?:^|(?<=[,;|\t])|(?<=[,;| ] ))[A-Za-z_][\w.]{0,30}(?: [\w.]{1,30}){1,3}(?= ?=| ?:(?!\d))"
KEY = re.compile(rf"({WORDS}|(?<![^\s,;|])[A-Za-z_][\w.]{{0,99}}) ?[:=] ?")
TARGET_KEY = TAG + "target_key"  # the full name of the key that has the target, which may tell sensors apart
NAME = r"(?:\\.|[^\s,=\\])++"
INFLUX_PAIR = re.compile(rf"""({NAME})=("(?:\\.|[^"\\])*+"|{NAME})""")
INFLUX = re.compile(rf"({NAME})((?:,{NAME}={NAME})*+) ((?:,?{INFLUX_PAIR.pattern})++)(?: (?P<time>\d+))?")
NOT_JSON = re.compile(r":\s*-?(?:NaN|nan|Infinity)\b")
INFLUX_TRUTHS = {"t": "1", "true": "1", "f": "0", "false": "0"}
decode_json = msgspec.json.Decoder(float_hook=str).decode

header_of = lru_cache(64)(Header)  # most lines have the keys of the line before


def flattened(record: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield each value with its key. The keys of a nested object are joined with a dot."""
    for key, value in record.items():
        if hasattr(value, "items") and depth < DEEPEST:
            yield from flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


def cell_text(cell: Any) -> str:
    """A truth value is 1 or 0, and null is empty."""
    return cell.strip() if type(cell) is str else "" if cell is None else str(+cell if type(cell) is bool else cell)


def json_fields(text: str) -> Fields | None:
    if not text.startswith("{"):
        return None
    try:
        record = decode_json(NOT_JSON.sub(":null", text) if "NaN" in text or "nan" in text or "Inf" in text else text)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return dict(flattened(record)) if text.count("{") > 1 else record


def influx_fields(text: str) -> Fields | None:
    """Read InfluxDB's line protocol. A line that has neither a tag nor a time is left to `pair_fields`."""
    found = INFLUX.fullmatch(text)
    if not found or not (found[2] or found["time"]):
        return None
    fields = {TAG + key: value for key, value in [("measurement", found[1]), *INFLUX_PAIR.findall(found[2])]}
    for key, value in INFLUX_PAIR.findall(found[3]):
        fields[key] = INFLUX_TRUTHS.get(value.lower()) or re.sub(r"(?<=\d)[iu]$", "", value).strip('"')
    if found["time"]:
        fields["time"] = found["time"]
    return {re.sub(r"\\(.)", r"\1", key): re.sub(r"\\(.)", r"\1", value) for key, value in fields.items()}


def pair_fields(text: str) -> Fields | None:
    """Read `a=1,b=2`, `a: 1 b: 2` or `a=1&b=2`. The words of a key count as nested keys."""
    if "&" in text and "=" in text and " " not in text:
        return dict(parse_qsl(text.rpartition("?")[2], keep_blank_values=True))
    pieces = [] if text.startswith("{") else KEY.split(text)[1:]
    fields = {}
    for key, piece in zip(pieces[::2], pieces[1::2], strict=True):
        value = piece.strip(" \t,;|")
        first_word = value.partition(" ")[0].rstrip(",;")  # words may follow, as those of the next key do
        has_more_words = read_cell(first_word).is_number and not read_cell(value).is_number
        fields[key.replace(" ", ".")] = first_word if has_more_words else value
    return fields or None


FORMATS: dict[str, Callable[[str], Fields | None]] = {
    "json": json_fields,
    "influx": influx_fields,
    "pairs": pair_fields,
}


@lru_cache(64)
def _with_target_key(keys: tuple[str, ...], target: str) -> tuple[Header, list[str]]:
    """Return the header for these keys, and the cell that it adds if one of them has the target."""
    found = Header(keys).matches(target)
    return (Header((*keys, TARGET_KEY)), [keys[found[0]].casefold()]) if len(found) == 1 else (Header(keys), [])


class Record(NamedTuple):
    header: Header
    cells: list[Any]  # text, unless JSON has given a whole number, a truth value, a list or null
    line: int
    is_damaged: bool = False  # then some or all of its cells have been emptied


class Records:
    """Reads the lines of one file or stream. A file calls `settle` with its first lines, and a stream cannot."""

    def __init__(self, name: str, data: Data) -> None:
        self._name = name
        self._data = data
        self._formats = [FORMATS[data.format]] if data.format in FORMATS else list(FORMATS.values())
        self.table: Table | None = None  # or else each line names its own fields
        self._head: list[str] | None = []  # the lines so far, until they have settled that
        self._line = self._short_rows = 0
        self._proposed: Table | None = None  # by the last line, which looked like a header
        self._last: Record | None = None

    def settle(self, lines: Sequence[str], wanted: Sequence[str]) -> None:
        """`wanted` are the columns by which a header is known."""
        self._head = None
        starts_bare = next((read_cell(line).is_number for line in lines if line.strip()), False)
        if not self._choose(lines, wanted, starts_bare) and not self._choose(lines, wanted, starts_bare, False):
            self.table = self._any_table(lines, wanted)

    def _any_table(self, lines: Sequence[str], wanted: Sequence[str]) -> Table:
        """Return what can be made of lines in which no form has found a number, so that a message can say why."""
        form = self._data.format
        require(form not in FORMATS, f"no line of {self._name} is in the format {form}; correct or remove data.format")
        return find_table(self._name, lines, wanted, self._data.columns)

    def read(self, line: str) -> Sequence[Record]:
        """Return a line's record, if it has one. A line that looked like a header and was none comes with the next."""
        self._line += 1
        line = line.replace("\0", "").lstrip("\ufeff").rstrip("\r\n")
        if self._head is not None and not self._is_understood(self._head, line):
            return ()
        if self.table is None:
            if fields := self._fields(line.strip()):
                header, added = _with_target_key(tuple(fields), self._data.target_column)
                return (Record(header, [*fields.values(), *added], self._line),)
            is_garbled = self._head is None and ("{" in line or self._data.target_column in line)
            return [self._lost(self._line)] if is_garbled else ()  # any other line is a mere message
        row = split_line(line, self.table.delimiter)
        is_data = self._line > self.table.lines and not self.table.is_remark(row)
        return list(self._delimited(self.table, line, row)) if is_data else ()

    def _is_understood(self, head: list[str], line: str) -> bool:
        """Return whether a stream's lines so far give a reading. Until several do, each is read as best it can be."""
        head.append(line + "\n")
        readings = self._choose(head, self._data.wanted_columns, may_be_bare=True)
        if readings >= SEVERAL or len(head) > ROWS_ABOVE_HEADER:
            self.require_readings()
            self._head = None
        return readings > 0

    def _choose(self, lines: Sequence[str], wanted: Sequence[str], may_be_bare: bool, by_target: bool = True) -> int:
        """Take the form in which most lines have a number, for the target or in any cell. Return how many have."""
        forms: list[Table | None] = []
        for is_one_column in () if self._data.format in FORMATS else (False, True):  # whose commas are decimal signs
            with suppress(BadInput):
                forms.append(find_table(self._name, lines, wanted, self._data.columns, is_one_column))
        if self._data.format != "delimited":
            forms.insert(0 if self._data.columns else len(forms), None)  # `columns` may name what follows a topic
        if self._data.format not in FORMATS and (may_be_bare or not forms):
            forms.append(Table(NO_DELIMITER, Header([self._data.target_column]), width=1))
        rows = [lines[form.lines if form else 0 :] for form in forms]
        counts = [
            sum(self._has_number(form, line, by_target) for line in own) for form, own in zip(forms, rows, strict=True)
        ]
        self.table = forms[counts.index(max(counts))]
        return max(counts)

    def _has_number(self, table: Table | None, line: str, by_target: bool) -> bool:
        if table is None:
            fields = self._fields(line.strip()) or {}
            header, cells = header_of(tuple(fields)), list(fields.values())
        else:
            header, cells = table.header, split_line(line.rstrip("\r\n"), table.delimiter)
            # Without a header, "1,5" may be two fields.
            may_be_two = not table.above and "," in line and table.width == 1 and self._data.decimal != ","
            if table.is_too_long(cells) or table.is_short(cells) or (may_be_two and not self._data.columns):
                return False
        places = header.matches(self._data.target_column) if by_target else range(len(cells))
        return any(read_cell(str(cells[at])).is_number for at in places if at < len(cells))

    def require_readings(self) -> None:
        """Raise BadInput if a stream's first lines neither give the target nor name their own fields."""
        head, wanted, target = self._head, self._data.wanted_columns, self._data.target_column
        if head is None or self._choose(head, wanted, may_be_bare=True):
            return
        if not self._choose(head, wanted, may_be_bare=False, by_target=False) or self.table:  # or its sensor is late
            self.table = self._any_table(head, wanted)
            self.table.header.position(target, self._name)

    def _fields(self, line: str) -> Fields | None:
        if line.startswith("{"):
            return self._message(line)
        line = COLOUR.sub("", line)
        prefix = LOG_PREFIX.match(line)
        assert prefix  # all of it is optional
        time, arrow = prefix.groups()
        message = line[prefix.end() :]
        fields = {self._data.target_column: message} if arrow and is_number(message) else self._message(message)
        return {"time": time} | fields if time and fields and "time" not in map(str.lower, fields) else fields

    def _message(self, line: str) -> Fields | None:
        found = None if line.startswith("{") else TOPIC_AND_JSON.fullmatch(line) or TOPIC_AND_MESSAGE.fullmatch(line)
        topic, message = found.groups() if found else ("", line)
        for read in self._formats:
            if fields := read(message):
                break
        if topic and not fields and "{" not in message:
            names = self._data.columns or [self._data.target_column]
            delimiter = next((each for each in DELIMITERS if each in message and len(names) > 1), NO_DELIMITER)
            fields = dict(zip(names, split_line(message, delimiter), strict=False))
        return {"topic": topic} | fields if topic and fields else fields

    def _lost(self, line: int) -> Record:
        return Record(header_of((self._data.target_column,)), [""], line, is_damaged=True)

    def _delimited(self, table: Table, line: str, row: Row) -> Iterator[Record]:
        if proposed := self._proposed:
            self._proposed = None
            if self._bears_out(table, proposed, line):
                table = self.table = proposed
                row = split_line(line, table.delimiter)
            else:
                yield self._lost(self._line - 1)
        if not self._data.columns and (proposed := table.later_header(line)):
            self._proposed = proposed
            return
        self._short_rows += table.is_short(row)
        cells = table.cells(row, not is_few(self._short_rows, self._line))
        self._last = Record(table.header, cells, self._line, table.is_damaged(row, cells))
        yield self._last

    def _bears_out(self, table: Table, proposed: Table, line: str) -> bool:
        """Return whether the line after one that looked like a header fits that, and not the header so far."""
        row, old_row = split_line(line, proposed.delimiter), split_line(line, table.delimiter)
        if len(row) != proposed.width or not any(read_cell(cell).is_number for cell in row):
            return False
        is_reordered = sorted(proposed.header.names) == sorted(table.header.names)
        if is_reordered or table.is_too_long(old_row) or table.is_short(old_row) or not self._last:
            return True
        # It fits both. Then a column that has moved must be nearer to its last reading in its new place.
        last = [read_cell(cell).with_point for cell in self._last.cells]
        moves = ((old, new) for new, name in enumerate(proposed.header.names) for old in table.header.matches(name))
        return any(
            abs(read_cell(row[new]).with_point - last[old]) < abs(read_cell(old_row[old]).with_point - last[old])
            for old, new in moves
            if old < min(len(last), len(old_row))
        )
