"""Turns lines into records. They are the rows of a table, or each names its own fields, perhaps after an MQTT topic."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import msgspec

from lmsnet_node.errors import BadInput
from lmsnet_node.parsing.headers import TAG, Header
from lmsnet_node.parsing.numbers import SEVERAL, is_few, is_number, read_cell
from lmsnet_node.parsing.tables import DELIMITERS, NO_DELIMITER, ROWS_ABOVE_HEADER, Row, Table, find_table, split_line
from lmsnet_node.settings import Data

Fields = Mapping[str, object]
DEEPEST = 8  # levels of a nested object
TARGET_KEY = TAG + "target_key"  # an added column: the full name of the target's key, which may tell sensors apart

# `mosquitto_sub -v` puts the topic before each message. It may hold spaces, so the message decides where it ends.
TOPIC_AND_JSON = re.compile(r"([^{,;]{1,200}?) (\{.*)")  # lab/the attic {"temp": 20.5}
IN_TOPIC = r"(?:[^,;\t=:]|:(?! ))"  # any character but those that part fields
TOPIC = rf"(?>(?:[A-Za-z$]{IN_TOPIC}{{0,99}}?)??/){IN_TOPIC}{{0,200}}?"  # lab/the attic, /attic, $SYS/load
MESSAGE = r"\S*[=,;:].*|[-+\d][\d.]* \D\S*|\S+"  # "temp=20.5 hum=50", "20.5 °C" or "20.5"
TOPIC_AND_MESSAGE = re.compile(rf"({TOPIC}) ({MESSAGE})")

# A terminal or a log may put the time before that, and how severe the message is.
STAMP_DATE = r"(?:[A-Z][a-z]{2} +){0,2}(?:\d[\w/.-]{0,10}[ T]{1,2})?"  # "Mon Mar 11 ", "2024-03-11T" or nothing
STAMP_CLOCK = r"\d\d?:\d\d(?:[:.,+-]?\d)*+Z?(?: [AP]M| UTC| [+-]\d{4})*"  # 12:30:05,120+01:00, 9:30 PM
SEVERITY = r"\[?(?:DEBUG|INFO|WARN|WARNING|ERROR)\b[\]:\s-]*"  # "[INFO] ", "ERROR: "
# Its groups are the time and the arrow of Arduino's serial monitor: "[2024-03-11 12:30] INFO ", "12:30:05.120 -> ".
LOG_PREFIX = re.compile(rf"(?:\[?({STAMP_DATE}{STAMP_CLOCK})\]?( *->)?[\s,;|-]*)?(?:{SEVERITY})?")
COLOUR = re.compile(r"\x1b\[[\d;]*m")  # a terminal's ESC[0;32m

# A key may have several words only after a separator, since a word after a number may be its unit.
AFTER_SEPARATOR = r"(?:^|(?<=[,;|\t])|(?<=[,;| ] ))"
WORDS_KEY = AFTER_SEPARATOR + r"[A-Za-z_][\w.]{0,30}(?: [\w.]{1,30}){1,3}(?= ?=| ?:(?!\d))"  # Soil temp
ONE_WORD_KEY = r"(?<![^\s,;|])[A-Za-z_][\w.]{0,99}"  # dht.temp_c
KEY = re.compile(rf"({WORDS_KEY}|{ONE_WORD_KEY}) ?[:=] ?")  # "temp=", "Soil temp: "

INFLUX_WORD = r"(?:\\.|[^\s,=\\])++"  # back\ room
INFLUX_PAIR = re.compile(rf"""({INFLUX_WORD})=("(?:\\.|[^"\\])*+"|{INFLUX_WORD})""")  # co2=600i, note="a, b"
INFLUX = re.compile(  # air,room=hall co2=600i,temp=20.5 1710160200000000000
    rf"(?P<measurement>{INFLUX_WORD})(?P<tags>(?:,{INFLUX_WORD}={INFLUX_WORD})*+)"
    rf" (?P<values>(?:,?{INFLUX_PAIR.pattern})++)(?: (?P<time>\d+))?"
)
INFLUX_INTEGER_SUFFIX = re.compile(r"(?<=\d)[iu]$")  # the i of 600i
INFLUX_ESCAPE = re.compile(r"\\(.)")  # the "\ " of back\ room
INFLUX_TRUTHS = {"t": "1", "true": "1", "f": "0", "false": "0"}

NOT_JSON = re.compile(r":\s*-?(?:NaN|nan|Infinity)\b")  # ": NaN", which programs write though JSON forbids it
decode_json = msgspec.json.Decoder(float_hook=str).decode  # decimals stay text, to be read as any other cell is

header_of = lru_cache(64)(Header)  # most lines have the keys of the line before


def flattened(record: Mapping[Any, object], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    """Yield each value with its key. The keys of a nested object are joined with a dot."""
    for key, value in record.items():
        nested: Any = value  # whatever has `items`, as a row of pandas does
        if hasattr(nested, "items") and depth < DEEPEST:
            yield from flattened(nested, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


def cell_text(cell: object) -> str:
    """Return a record's cell as text. A truth value is 1 or 0, and null is empty."""
    if type(cell) is str:
        return cell.strip()
    if cell is None:
        return ""
    return str(int(cell) if type(cell) is bool else cell)


def json_fields(text: str) -> Fields | None:
    """Return the fields of a JSON object, or None if the text is not one."""
    if not text.startswith("{"):
        return None
    if "NaN" in text or "nan" in text or "Inf" in text:  # which spares most lines the pattern
        text = NOT_JSON.sub(":null", text)
    try:
        record = decode_json(text)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    may_be_nested = text.count("{") > 1
    return dict(flattened(record)) if may_be_nested else record


def influx_fields(text: str) -> Fields | None:
    """Return the fields of InfluxDB's line protocol. A line with neither a tag nor a time is left to `pair_fields`."""
    found = INFLUX.fullmatch(text)
    if not found or not (found["tags"] or found["time"]):
        return None
    tags = [("measurement", found["measurement"]), *INFLUX_PAIR.findall(found["tags"])]
    fields = {TAG + key: value for key, value in tags}
    for key, value in INFLUX_PAIR.findall(found["values"]):
        fields[key] = INFLUX_TRUTHS.get(value.lower()) or INFLUX_INTEGER_SUFFIX.sub("", value).strip('"')
    if found["time"]:
        fields["time"] = found["time"]
    return {INFLUX_ESCAPE.sub(r"\1", key): INFLUX_ESCAPE.sub(r"\1", value) for key, value in fields.items()}


def pair_fields(text: str) -> Fields | None:
    """Return the fields of `a=1,b=2`, `a: 1 b: 2` or `a=1&b=2`. The words of a key count as nested keys."""
    is_web_form = "&" in text and "=" in text and " " not in text
    if is_web_form:
        return dict(parse_qsl(text.rpartition("?")[2], keep_blank_values=True))
    if text.startswith("{"):  # JSON that is torn
        return None
    keys_and_values = KEY.split(text)[1:]
    fields = {}
    for key, piece in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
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
    header = Header(keys)
    found = header.matches(target)
    if len(found) != 1:
        return header, []
    return Header((*keys, TARGET_KEY)), [keys[found[0]].casefold()]


class Record(NamedTuple):
    """The cells of one line, under the names of their columns."""

    header: Header
    cells: Sequence[object]  # text, unless JSON has given a whole number, a truth value, a list or null
    line: int
    is_damaged: bool = False  # then some or all of its cells have been emptied


class Records:
    """Reads the lines of one file or stream.

    Their *form* is a `Table`, or None if each line names its own fields. A file calls `settle` with its first lines to
    choose the form. A stream cannot look ahead, so `read` chooses anew at each line until several agree.
    """

    def __init__(self, name: str, data: Data) -> None:
        self._name = name
        self._data = data
        self._formats = [FORMATS[data.format]] if data.format in FORMATS else list(FORMATS.values())
        self.table: Table | None = None
        self._head: list[str] | None = []  # the lines so far, until they have settled the form
        self._line = 0
        self._short_rows = 0
        self._proposed: Table | None = None  # by the last line, which looked like a header
        self._last: Record | None = None

    def settle(self, lines: Sequence[str], wanted: Sequence[str]) -> None:
        """Choose the form by a file's first lines. `wanted` are the columns by which a header is known."""
        self._head = None
        first_line = next((line for line in lines if line.strip()), "")
        may_be_bare = read_cell(first_line).is_number
        for by_target in (True, False):
            if self._choose_form(lines, wanted, may_be_bare, by_target):
                return
        self.table = self._any_table(lines, wanted)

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

    def of_message(self, topic: str, message: str) -> Record | None:
        """Return the record of a message from a broker, or None if it has no fields. It may have several lines."""
        self._line += 1
        lines = message.replace("\0", "").lstrip("\ufeff").strip().splitlines()
        fields = self._fields_under_topic(topic, " ".join(lines))
        if not fields:
            return None
        header, added = _with_target_key(tuple(fields), self._data.target_column)
        return Record(header, [*fields.values(), *added], self._line)

    def require_readings(self) -> None:
        """Raise BadInput if a stream's first lines neither give the target nor name their own fields."""
        wanted = self._data.wanted_columns
        if self._head is None or self._choose_form(self._head, wanted, may_be_bare=True, by_target=True):
            return
        has_numbers = self._choose_form(self._head, wanted, may_be_bare=False, by_target=False)
        if has_numbers and self.table is None:
            return  # these lines may be about other things, and the target's sensor may only be late
        self.table = self._any_table(self._head, wanted)
        self.table.header.position(self._data.target_column, self._name)

    def _any_table(self, lines: Sequence[str], wanted: Sequence[str]) -> Table:
        """Return what can be made of lines in which no form has found a number, so that a message can say why."""
        given = self._data.format
        if given in FORMATS:
            raise BadInput(f"no line of {self._name} is in the format {given}; correct or remove data.format")
        return find_table(self._name, lines, wanted, self._data.columns)

    def _is_understood(self, head: list[str], line: str) -> bool:
        """Return whether a stream's lines so far give a reading. Until several do, each is read as best it can be."""
        head.append(line + "\n")
        readings = self._choose_form(head, self._data.wanted_columns, may_be_bare=True, by_target=True)
        if readings >= SEVERAL or len(head) > ROWS_ABOVE_HEADER:
            self.require_readings()
            self._head = None
        return readings > 0

    def _choose_form(self, lines: Sequence[str], wanted: Sequence[str], may_be_bare: bool, by_target: bool) -> int:
        """Take the form in which most lines have a number, for the target or in any cell. Return how many have."""
        forms = self._possible_forms(lines, wanted, may_be_bare)
        counts = []
        for form in forms:
            body = lines[form.lines :] if form else lines
            counts.append(sum(self._has_number(form, line, by_target) for line in body))
        self.table = forms[counts.index(max(counts))]
        return max(counts)

    def _possible_forms(self, lines: Sequence[str], wanted: Sequence[str], may_be_bare: bool) -> list[Table | None]:
        """Return the forms that lines may have, the likeliest first. A *bare* line is only the target's number."""
        if self._data.format in FORMATS:
            return [None]
        forms: list[Table | None] = []
        for is_one_column in (False, True):  # in one column, commas are decimal signs
            with suppress(BadInput):
                forms.append(find_table(self._name, lines, wanted, self._data.columns, is_one_column))
        if self._data.format != "delimited":
            forms.insert(0 if self._data.columns else len(forms), None)  # `columns` may name what follows a topic
        if may_be_bare or not forms:
            forms.append(Table(NO_DELIMITER, Header([self._data.target_column]), width=1))
        return forms

    def _has_number(self, form: Table | None, line: str, by_target: bool) -> bool:
        cells: Sequence[object]
        if form is None:
            fields = self._fields(line.strip()) or {}
            header = header_of(tuple(fields))
            cells = list(fields.values())
        else:
            header = form.header
            cells = split_line(line.rstrip("\r\n"), form.delimiter)
            is_bare = form.width == 1 and not form.above and not self._data.columns
            may_be_two_fields = is_bare and "," in line and self._data.decimal != ","  # as "1,5" may
            if may_be_two_fields or not form.fits(cells):
                return False
        positions = header.matches(self._data.target_column) if by_target else range(len(cells))
        return any(read_cell(str(cells[at])).is_number for at in positions if at < len(cells))

    def _fields(self, line: str) -> Fields | None:
        """Return the fields that a line names, and the time that a log has put before them."""
        if line.startswith("{"):
            return self._message_fields(line)
        line = COLOUR.sub("", line)
        prefix = LOG_PREFIX.match(line)
        assert prefix  # all of it is optional
        time, arrow = prefix.groups()
        message = line[prefix.end() :]
        is_bare = arrow and is_number(message)
        fields = {self._data.target_column: message} if is_bare else self._message_fields(message)
        if time and fields and "time" not in map(str.lower, fields):
            return {"time": time, **fields}
        return fields

    def _message_fields(self, line: str) -> Fields | None:
        """Return the fields of a message in any format, and the topic that may stand before it."""
        topic = ""
        message = line
        if not line.startswith("{") and (found := TOPIC_AND_JSON.fullmatch(line) or TOPIC_AND_MESSAGE.fullmatch(line)):
            topic, message = found.groups()
        return self._fields_under_topic(topic, message)

    def _fields_under_topic(self, topic: str, message: str) -> Fields | None:
        """Return the fields of a message in any format, with its topic unless that is empty."""
        for read in self._formats:
            if fields := read(message):
                break
        if not topic:
            return fields
        if not fields and "{" not in message:  # then it is a bare number, or the row that data.columns names
            names = self._data.columns or [self._data.target_column]
            delimiter = next((each for each in DELIMITERS if each in message and len(names) > 1), NO_DELIMITER)
            fields = dict(zip(names, split_line(message, delimiter), strict=False))
        return {"topic": topic, **fields} if fields else None

    def _lost(self, line: int) -> Record:
        """Return the record of a line that cannot be read, which is a missing reading."""
        return Record(header_of((self._data.target_column,)), [""], line, is_damaged=True)

    def _delimited(self, table: Table, line: str, row: Row) -> Iterator[Record]:
        """Yield the record of a table's row. A line that may be a new header waits for the next to bear it out."""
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
        if table.is_short(row):
            self._short_rows += 1
        cells = table.cells(row, are_short_rows_usual=not is_few(self._short_rows, self._line))
        self._last = Record(table.header, cells, self._line, table.is_damaged(row, cells))
        yield self._last

    def _bears_out(self, table: Table, proposed: Table, line: str) -> bool:
        """Return whether the line after one that looked like a header fits that, and not the header so far."""
        new_row = split_line(line, proposed.delimiter)
        old_row = split_line(line, table.delimiter)
        if len(new_row) != proposed.width or not any(read_cell(cell).is_number for cell in new_row):
            return False
        is_reordered = sorted(proposed.header.names) == sorted(table.header.names)
        if is_reordered or not table.fits(old_row) or not self._last:
            return True
        # It fits both. Then a column that has moved must be nearer to its last reading in its new place.
        last = [read_cell(str(cell)).with_point for cell in self._last.cells]
        moves = ((old, new) for new, name in enumerate(proposed.header.names) for old in table.header.matches(name))
        return any(
            abs(read_cell(new_row[new]).with_point - last[old]) < abs(read_cell(old_row[old]).with_point - last[old])
            for old, new in moves
            if old < min(len(last), len(old_row))
        )
