"""Reads TOML into typed tables, and words what is wrong with it."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, fields
from math import isfinite
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from lmsnet.basics.decoding import decode
from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.settings.method import Method, further_keys
from lmsnet_node.table import Table

T = TypeVar("T", bound=Table)
LARGEST_FILE = 4 * 2**20
KIND_NAMES = {
    float: "a number",
    int: "a whole number",
    bool: "true or false",
    str: "text",
    list: "a list",
    dict: "a table",
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        require(path.stat().st_size <= LARGEST_FILE, f"{path} is over 4 MB; is it data rather than settings?")
        text = decode(path.read_bytes())
        require(text is not None, f"{path} is not text; give a TOML file, such as lmsnet init writes")
        return tomllib.loads(text or "")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f'{path} is not valid TOML: {error}; text needs quotes, as in key = "value"') from None
    except RecursionError:
        raise BadInput(f"{path} nests lists too deeply; settings need at most two levels") from None


def validate(kind: type[T], raw: Mapping[str, Any], origin: str, tables: Mapping[str, type[Table]]) -> T:
    """`tables` gives the type of each sub-table."""
    try:
        return _table(kind, raw, tables)
    except BadInput as error:
        raise BadInput(f"{origin}: {error}") from None


def keys_of(table: type[Table]) -> list[str]:
    return list(table.defaults())


def _table(kind: type[T], raw: Mapping[str, Any], tables: Mapping[str, type[Table]]) -> T:
    declared, values = {key.name: key for key in fields(kind)}, {}
    # First, since a misspelt key also makes the right one missing.
    for key in (key for key in raw if key not in declared):
        homes = [name for name, table in tables.items() if key in keys_of(table)]
        known = keys_of(kind) + sorted(further_keys()) * (kind is Method)
        raise BadInput(f"unknown key {key!r}; {f'it belongs in [{homes[0]}]' if homes else suggest(str(key), known)}")
    for key, field in declared.items():
        require(key in raw or (field.default, field.default_factory) != (MISSING, MISSING), f"the key {key} is missing")
        if key in raw and key in tables and kind not in tables.values():
            values[key] = _sub_tables(key, raw[key], get_origin(field.type) is list, tables)
        elif key in raw:
            values[key] = _value(key, raw[key], field.type)
    return kind(**values)


def _sub_tables(key: str, given: Any, is_listed: bool, tables: Mapping[str, type[Table]]) -> Any:
    require(isinstance(given, list) or not is_listed, f"write [[{key}]] with double brackets, once for each {key}")
    made = []
    for number, raw in enumerate(given if is_listed else [given], 1):
        place = f"[[{key}]] {number}" if is_listed else f"[{key}]"
        require(isinstance(raw, Mapping), f"{key} is {repr(raw)[:80]}; it must be a table, as under {place}")
        try:
            made.append(_table(tables[key], raw, tables))
        except BadInput as error:
            raise BadInput(f"{place}: {error}") from None
    return made if is_listed else made[0]


def _value(key: str, value: Any, kind: Any) -> Any:
    """As the first of its types that it has, or else that it can be read as, such as 4.0 for a whole number."""
    choices = get_args(kind) if isinstance(kind, UnionType) else (kind,)
    for is_strict, choice in ((is_strict, choice) for is_strict in (True, False) for choice in choices):
        with suppress(msgspec.ValidationError):
            if is_strict or choice is not NoneType:
                converted = msgspec.convert(value, choice, strict=is_strict)
                require(
                    key == "options" or _is_finite(converted),
                    f"{key} is {repr(value)[:80]}; it must be a finite number",
                )
                return converted
    wanted = dict.fromkeys(_kind_name(choice) for choice in choices if choice is not NoneType)
    raise BadInput(f"{key} is {repr(value)[:80]}; it must be {', or '.join(wanted)}")


def _kind_name(kind: Any) -> str:
    if isinstance(kind, UnionType):
        return " or ".join(map(_kind_name, get_args(kind)))
    name, entry = KIND_NAMES.get(get_origin(kind) or kind, "anything"), get_args(kind)[-1:]
    return f"{name} in which each is {_kind_name(entry[0])}" if entry and entry[0] is not Any else name


def _is_finite(value: Any) -> bool:
    if isinstance(value, list | dict):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or isfinite(value)
