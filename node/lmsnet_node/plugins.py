"""Loads a user's own filter or combination rule, named as "module:Class"."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from lmsnet_node import catalog
from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.settings.method import Method, further_keys

CODE = "code"  # a run folder's copies of the user's files
T = TypeVar("T")


def source_files(method: Method, folder: Path) -> list[Path]:
    """The user's files that have to travel with this method."""
    found = (_source_file(name, folder) for name in method.users_classes)
    return [path for path in found if path]


def _source_file(name: str, folder: Path | None) -> Path | None:
    """The file beside the experiment that holds the class, unless it comes from an installed package."""
    module = name.rpartition(":")[0].removesuffix(".py")
    require("/" not in module, f"{name!r} names a path; put the file beside the experiment, and give its name alone")
    # An experiment that is run again from its run folder finds the copy there.
    places = (folder, folder / CODE) if folder else ()
    return next(filter(Path.is_file, (place / f"{module}.py" for place in places)), None)


def instantiate(name: str, base: type[T], folder: Path | None, offered: dict[str, Any]) -> T:
    """Pass the class those of `offered` that its constructor takes."""
    cls = _find_class(name, folder)
    if not issubclass(cls, base):
        cls = type(cls.__name__, (cls, base), {})  # a plain class gets the defaults of the interface
    return catalog.build(cls, offered)


def require_known_options(methods: Sequence[Method], folder: Path | None) -> None:
    """A misspelt option would leave its default in force without a word. One meant for another method is fine."""
    options = [key for method in methods for key in method.options if key not in further_keys()]
    names = {name for method in methods for name in method.users_classes}
    try:
        classes = [_find_class(name, folder) for name in sorted(names)] if options else []
    except Exception:
        return  # the node that loads the class reports this, with its traceback
    taken = {key for cls in classes for key in options if catalog.takes(cls, key)}
    named = [key for cls in classes for key in catalog.settings_of(cls)]
    for key in options:
        require(key in taken, f"options has {key!r}, which no constructor takes; {suggest(key, named)}")


def _find_class(name: str, folder: Path | None) -> Any:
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
    # Loaded afresh under a name of its own, so that edits count and no installed module is shadowed.
    spec = importlib.util.spec_from_file_location(f"lmsnet_user_{path.stem}", path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
