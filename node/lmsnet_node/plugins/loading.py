"""Loads a user's own protocol, filter, combination rule or signal, named as "module:Class"."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from lmsnet_node import catalog
from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.settings.method import Method, further_keys

CODE = "code"  # a run folder's copies of the user's files
T = TypeVar("T")


class Passed(NamedTuple):
    """A class that was passed itself, and has been given a name."""

    cls: type
    source: str | None  # of a module that defines it
    obstacle: str = ""  # why there is none


PASSED: dict[str, Passed] = {}  # by "module:Class"


def sources(names: Iterable[str], folder: Path) -> dict[str, bytes]:
    """By file name, the user's code that has to travel with these classes."""
    found = {}
    for name in names:
        if name in PASSED and (source := PASSED[name].source):
            found[f"{name.rpartition(':')[0]}.py"] = source.encode()
        elif path := _source_file(name, folder):
            found[path.name] = path.read_bytes()
    return found


def require_portable(names: Iterable[str]) -> None:
    """For work in other processes."""
    for passed in (PASSED[name] for name in names if name in PASSED):
        require(passed.source, f"other processes cannot be given {passed.cls.__name__}: {passed.obstacle}")


def _source_file(name: str, folder: Path | None) -> Path | None:
    """The file beside the experiment that holds the class, unless it comes from an installed package."""
    module = name.rpartition(":")[0].removesuffix(".py")
    require("/" not in module, f"{name!r} names a path; put the file beside the experiment, and give its name alone")
    # An experiment that is run again from its run folder finds the copy there.
    places = (folder, folder / CODE) if folder else ()
    return next(filter(Path.is_file, (place / f"{module}.py" for place in places)), None)


def load(name: str, base: type[T], folder: Path | None) -> type[T]:
    """A plain class gets the defaults of the interface."""
    cls = find_class(name, folder)
    return cls if issubclass(cls, base) else type(cls.__name__, (cls, base), {})


def require_known_options(methods: Sequence[Method], folder: Path | None) -> None:
    """A misspelt option would leave its default in force without a word. One meant for another method is fine."""
    options = [key for method in methods for key in method.options if key not in further_keys()]
    names = {name for method in methods for name in method.users_classes}
    try:
        classes = [find_class(name, folder) for name in sorted(names)] if options else []
    except Exception:
        return  # the node that loads the class reports this, with its traceback
    require_taken(options, classes)


def require_taken(options: Iterable[str], classes: Sequence[type]) -> None:
    named = [key for cls in classes for key in catalog.settings_of(cls)]
    for key in options:
        is_taken = any(catalog.takes(cls, key) for cls in classes)
        require(is_taken, f"options has {key!r}, which no constructor takes; {suggest(key, named)}")


def find_class(name: str, folder: Path | None) -> Any:
    if name in PASSED:
        return PASSED[name].cls
    module_name, _, class_name = name.rpartition(":")
    module = _load(module_name, _source_file(name, folder))
    classes = [key for key, value in vars(module).items() if inspect.isclass(value)]
    require(class_name in classes, f"{module_name} has no class {class_name!r}; {suggest(class_name, classes)}")
    return getattr(module, class_name)


def _load(name: str, path: Path | None) -> Any:
    if path is None:
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not name.startswith(error.name or "?"):
                raise
            raise BadInput(f"there is no module {name!r}; put {name}.py beside the experiment file") from None
    # Under a name of its own, so that no installed module is shadowed, and afresh after each edit.
    spec, source = importlib.util.spec_from_file_location(f"lmsnet_user_{path.stem}", path), path.read_bytes()
    assert spec
    if getattr(module := sys.modules.get(spec.name), "__lmsnet_source__", None) == (path, source):
        return module
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(source, path, "exec"), vars(module))
    vars(module)["__lmsnet_source__"] = path, source
    return module
