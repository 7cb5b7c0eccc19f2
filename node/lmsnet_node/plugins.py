"""Loads a user's own filter or combination rule, named as "module:Class"."""

import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from typing import Any, TypeVar

from lmsnet_node.errors import BadInput, require, suggest
from lmsnet_node.settings.method import Method, is_users

T = TypeVar("T")


def source_files(method: Method, folder: Path) -> list[Path]:
    """The user's files that have to travel with this method."""
    found = (_source_file(name, folder) for name in (method.filter, method.weights) if name and is_users(name))
    return [path for path in found if path]


def _source_file(name: str, folder: Path | None) -> Path | None:
    """The file beside the experiment that holds the class, unless it comes from an installed package."""
    module = name.rpartition(":")[0].removesuffix(".py")
    require("/" not in module, f"{name!r} names a path; put the file beside the experiment, and give its name alone")
    path = folder and folder / f"{module}.py"
    return path if path and path.is_file() else None


def instantiate(name: str, base: type[T], folder: Path | None, offered: dict[str, Any], **options: Any) -> T:
    """Pass the class its `options`, and those of `offered` that its constructor names."""
    module_name, _, class_name = name.rpartition(":")
    module = _load(module_name, _source_file(name, folder))
    classes = [key for key, value in vars(module).items() if inspect.isclass(value)]
    require(class_name in classes, f"{module_name} has no class {class_name!r}; {suggest(class_name, classes)}")
    cls = getattr(module, class_name)
    if not issubclass(cls, base):
        cls = type(class_name, (cls, base), {})  # a plain class gets the defaults of the interface
    parameters = inspect.signature(cls).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return cls(**{key: value for key, value in (offered | options).items() if key in parameters or takes_any})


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
