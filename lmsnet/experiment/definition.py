"""An experiment as the user gave it: loaded from a file or built in code, and changed key by key."""

import tomllib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from lmsnet import examples
from lmsnet.basics.validation import keys_of, read_toml, validate
from lmsnet.experiment.classes import CLASS_KEYS, is_own, name_of, title_of
from lmsnet.experiment.tables import TABLES, Tables
from lmsnet_node.catalog import settings_of, takes
from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.plugins.loading import find_class
from lmsnet_node.protocols import BASELINE, DEFAULT, PROTOCOLS
from lmsnet_node.settings.method import further_keys
from lmsnet_node.table import is_users

DEFAULT_METHODS = ({"protocol": BASELINE}, {"protocol": DEFAULT})
LISTS = ("method", "fault")
USUAL_HOMES = {"samples_per_round": "run", "options": "method"}  # of keys that two tables have
BY_COLUMN = ("inputs", "valid", "where")  # keys of [data]


class Experiment:
    """The tables of an experiment file, as keyword arguments:

    >>> Experiment(signal={"taps": 8}, method=[{"protocol": "atc", "mu": 0.02}])
    """

    def __init__(self, folder: str | PathLike[str] = ".", **tables: Any) -> None:
        """Paths in the tables are relative to `folder`."""
        self.folder, self.name, self.origin = Path(folder).absolute(), "experiment", "the experiment"
        self.raw: dict[str, Any] = plain(tables)

    @classmethod
    def load(cls, source: str | PathLike[str]) -> "Experiment":
        """From a TOML file, or by the name of a bundled example."""
        path = Path(source)
        if not path.is_file():
            names = examples.names()
            require(str(source) in names, f"{source} is neither a file nor an example; {suggest(str(source), names)}")
            path = examples.path(str(source))
        experiment = cls(path.parent)
        experiment.raw, experiment.name, experiment.origin = read_toml(path), path.stem, str(source)
        return experiment

    @property
    def code_folder(self) -> Path:
        """Where the user's classes are. A bundled example has none beside it."""
        return Path.cwd() if self.folder == Path(examples.__file__).parent else self.folder

    def tables(self) -> Tables:
        raw = self.raw | {"method": self.raw.get("method") or list(DEFAULT_METHODS)}
        if isinstance(raw.get("method"), list):
            raw["method"] = [_with_options(_with_names(method)) for method in raw["method"]]
        if "signal" in raw:
            raw["signal"] = _with_names(raw["signal"])
        return validate(Tables, raw, self.origin, TABLES)

    def set(self, key: str, value: Any) -> "Experiment":
        """A copy with one key changed: "rounds", "run.rounds", "mu" (every method), "atc.mu" or "fault.0.rate"."""
        changed = deepcopy(self)
        if key == "fault":
            changed.raw[key] = plain(value)
            return changed
        tables, name = changed._locate(_in_full(key, value))
        for table in tables:
            table[name] = plain(value)
            if name in ("edges", "topology"):
                table.pop("topology" if name == "edges" else "edges", None)
                table.pop("link_weights", None)
        return changed

    def only(self, names: Sequence[str]) -> "Experiment":
        """A copy with these methods. A protocol's name adds that protocol if no method has the name."""
        changed = deepcopy(self)
        known = dict(zip(self.method_names(), changed._methods(), strict=True))
        for name in names:
            options = dict.fromkeys([*known, *PROTOCOLS])
            require(
                name in options or is_users(name), f"{self.origin} has no method {name!r}; {suggest(name, options)}"
            )
        added = {name: {"protocol": name} for name in names if name not in options}
        changed.raw["method"] = [
            added.get(name) or known.get(name, {}) | {"name": name} for name in dict.fromkeys(names)
        ]
        return changed

    def method_names(self) -> list[str]:
        """Unnamed methods take their protocol's name, with a number from the second on."""
        names: list[str] = []
        given = [method.get("name") for method in self._methods()]
        for name, method in zip(given, self._methods(), strict=True):
            base = title_of(method.get("protocol", DEFAULT))
            numbered = (f"{base}-{n}" if n > 1 else base for n in range(1, len(given) + 2))
            names.append(name or next(free for free in numbered if free not in given and free not in names))
        return names

    def _methods(self) -> list[dict[str, Any]]:
        self.raw["method"] = self.raw.get("method") or [dict(method) for method in DEFAULT_METHODS]
        return self._entries("method")

    def _entries(self, table: str) -> list[dict[str, Any]]:
        entries = self.raw.setdefault(table, []) if table in LISTS else [self.raw.setdefault(table, {})]
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            self.tables()  # which explains it
        return entries

    def _locate(self, key: str) -> tuple[list[dict[str, Any]], str]:
        table, _, name = key.removeprefix("data.").partition(".")
        if name and table in BY_COLUMN:  # whose name may hold a dot, as PM2.5 does
            if not isinstance(by_column := self._entries("data")[0].setdefault(table, {}), dict):
                self.tables()  # which explains it
            return [by_column], name
        scope, _, name = key.rpartition(".")
        if not scope:
            scope = self._home(name)
        if scope.rpartition(".")[2] == "options":
            return self._options(key, scope), name
        table, _, which = scope.partition(".")
        if table not in TABLES:
            table, which = "method", scope
        entries = self._methods() if table == "method" else self._entries(table)
        require(entries, f"cannot set {key}: {self.origin} has no [[{table}]]")
        if not which:
            return entries, name
        by_name = {str(index): entry for index, entry in enumerate(entries)}
        if table == "method":
            by_name |= dict(zip(self.method_names(), entries, strict=True))
        require(
            which in by_name, f"cannot set {key}: nothing is called {which!r}; {suggest(which, [*TABLES, *by_name])}"
        )
        return [by_name[which]], name

    def _home(self, key: str) -> str:
        """The scope of a key that is given without one."""
        homes = [table for table, kind in TABLES.items() if key in keys_of(kind)]
        if key in USUAL_HOMES:
            return USUAL_HOMES[key]
        if homes and key in further_keys():  # such as radius, which clips a message or limits a radio
            protocols = (PROTOCOLS.get(str(method.get("protocol", method.get("name")))) for method in self._methods())
            if any(protocol and takes(protocol, key) for protocol in protocols):
                homes = ["method"] + homes * (self.raw.get("network", {}).get("topology") == "mobile")
        elif key in further_keys():
            homes = ["method"]
        elif not homes:
            homes = [scope for scope in ("options", "signal.options") if key in self._keys_of_own_classes(scope)]
        every_key = [*(known for kind in TABLES.values() for known in keys_of(kind)), *further_keys()]
        require(
            homes,
            f"there is no key {key!r} to set; {suggest(key, [*every_key, *self._keys_of_own_classes('options')])}",
        )
        require(len(homes) == 1, f"{key} could be {' or '.join(f'{h}.{key}' for h in homes)}; say which")
        return homes[0]

    def _keys_of_own_classes(self, scope: str) -> list[str]:
        tables = deepcopy(self)._locate(scope)[0]
        own = (table[key] for table in tables for key in CLASS_KEYS if is_own(table.get(key)))
        return [key for cls in own for key in settings_of(find_class(cls, self.code_folder) if is_users(cls) else cls)]

    def _options(self, key: str, scope: str) -> list[dict[str, Any]]:
        """Of the tables in `scope` ("options", "atc.options" or "signal.options") that have a class of the user's."""
        own = [table for table in self._locate(scope)[0] if any(is_own(table.get(k)) for k in CLASS_KEYS)]
        require(own, f'cannot set {key}: options are for a class of your own, given as "module:Class"')
        if not all(isinstance(method.setdefault("options", {}), dict) for method in own):
            self.tables()  # which explains it
        return [method["options"] for method in own]


def _with_names(table: Any) -> Any:
    """A table with a name in place of each class."""
    if not isinstance(table, dict):
        return table
    return table | {key: name_of(key, table[key]) for key in CLASS_KEYS if key in table}


def _with_options(method: Any) -> Any:
    """A method's table, with the keys that only some class declares among its options."""
    if not isinstance(method, dict) or not isinstance(options := method.get("options", {}), dict):
        return method
    known = {key for table in TABLES.values() for key in keys_of(table)}
    has_own = any(is_own(method.get(key)) for key in CLASS_KEYS)
    further = {key: value for key, value in method.items() if key in further_keys() or (has_own and key not in known)}
    return {key: value for key, value in method.items() if key not in further} | {"options": options | further}


def _in_full(key: str, value: Any) -> str:
    """Two tables have the key `columns`: a grid's is a number, and the data's a list."""
    if key != "columns":
        return key
    return "data.columns" if isinstance(value, list | tuple) else "network.columns"


def parse_setting(text: str) -> tuple[str, Any]:
    """KEY=VALUE. The value is TOML, or else plain text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise BadInput(f"{text!r} is not a setting; write KEY=VALUE, such as mu=0.02")
    return key.strip(), _parse_value(value)


def parse_sweep(text: str) -> tuple[str, list[Any]]:
    key, equals, values = text.partition("=")
    require(equals and values, f"{text!r} is not a sweep; write KEY=V1,V2,..., such as mu=0.01,0.02")
    listed = _parse_value(f"[{values}]")
    return key.strip(), listed if isinstance(listed, list) else [_parse_value(v) for v in values.split(",")]


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text.strip()


def plain(value: Any) -> Any:
    """Python's own containers and numbers in place of numpy's, as a file would give."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value
