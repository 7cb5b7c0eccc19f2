"""Reads TOML into typed tables, and words what is wrong with it."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.parsing.decoding import decode
from lmsnet_node.settings.method import Method, further_keys
from lmsnet_node.settings.table import Table

T = TypeVar("T", bound=Table)
LARGEST_FILE = 4 * 2**20
_adapter: Any = cache(TypeAdapter)  # building one takes far longer than using it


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
    """`tables` gives the type of each sub-table, for suggestions."""
    try:
        return _adapter(kind).validate_python(raw)
    except ValidationError as error:
        problems = error.errors()
        # A misspelt key also makes the right one missing, and is the better thing to report.
        problem = next((p for p in problems if p["type"] == "unexpected_keyword_argument"), problems[0])
        raise BadInput(f"{origin}: {_explain(problem, kind, tables)}") from None


def keys_of(table: type[Table]) -> list[str]:
    return list(table.defaults())


def _explain(problem: ErrorDetails, kind: type[Table], tables: Mapping[str, type[Table]]) -> str:
    path, place = list(problem["loc"]), ""
    if path and path[0] in tables and (len(path) > 1 or problem["type"] == "value_error"):
        name = str(path.pop(0))
        kind = tables[name]
        place = f"[[{name}]] {int(path.pop(0)) + 1}: " if path and isinstance(path[0], int) else f"[{name}]: "
    key = str(path[0]) if path else "this"
    match problem["type"]:
        case "value_error":
            return place + str(problem["ctx"]["error"])
        case "unexpected_keyword_argument":
            homes = [name for name, table in tables.items() if key in keys_of(table)]
            hint = (
                f"it belongs in [{homes[0]}]"
                if homes
                else suggest(key, keys_of(kind) + sorted(further_keys()) * (kind is Method))
            )
            return f"{place}unknown key {key!r}; {hint}"
        case "missing":
            return f"{place}the key {key} is missing"
        case "list_type" if key in tables:
            return f"write [[{key}]] with double brackets, once for each {key}"
    wanted = problem["msg"].replace("Input should", "it must").replace("a valid ", "a ").split(",")[0]
    return f"{place}{key} is {repr(problem['input'])[:80]}; {wanted.replace('a integer', 'a whole number')}"
