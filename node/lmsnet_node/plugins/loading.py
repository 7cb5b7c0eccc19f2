"""Loads a user's own protocol, filter, combination rule or signal, named as "module:Class".

Loading a class runs the user's code. So whatever only opens a run folder may use `sources`, but not `load`,
`find_class` or `require_known_options`.
"""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypeVar

from lmsnet_node import catalog
from lmsnet_node.errors import BadInput, require, require_range, suggest
from lmsnet_node.plugins.adapters import SampleMaker
from lmsnet_node.protocols.base import Protocol, Reach
from lmsnet_node.settings.method import Method

CODE = "code"  # the subfolder in which a run folder keeps its copies of the user's files
T = TypeVar("T")


class Passed(NamedTuple):
    """A class that a script or a notebook passed as an object, and not by name."""

    cls: type
    source: str | None  # of a module that defines it
    obstacle: str = ""  # why there is no source


PASSED: dict[str, Passed] = {}  # by the "module:Class" that each has been given


def load(name: str, kind: type[T], folder: Path | None) -> type[T]:
    """Return a user's class as a subclass of `kind`, which is Protocol, Filter, Rule or SampleMaker.

    A plain class gets the defaults of that interface. Raise BadInput if there is no such class, or if it is seen to be
    unfit before it has run. The slips that show only when it runs are caught by its adapter.
    """
    cls = find_class(name, folder)
    if not issubclass(cls, kind):
        cls = type(cls.__name__, (cls, kind), {})
    if kind is Protocol:
        _check_protocol(cls)
    elif kind is SampleMaker:
        _check_signal(cls)
    return cls


def _check_protocol(cls: type[Protocol]) -> None:
    require(cls.round is not Protocol.round, f"{cls.__name__} is no protocol; it needs a method round(self, node)")
    require(cls.reach is Reach.GRAPH, f"{cls.__name__} has the reach {cls.reach}; your own protocols run on the graph")
    require_range(f"most_exchanges of {cls.__name__}", cls.most_exchanges, 0)


def _check_signal(cls: type[SampleMaker]) -> None:
    require(cls.samples is not SampleMaker.samples, f"{cls.__name__} is no signal; it needs a method samples(self, t)")


def find_class(name: str, folder: Path | None) -> type:
    """Return a user's class just as it was written. Its file is looked for in `folder`, and then among the packages."""
    if name in PASSED:
        return PASSED[name].cls
    module_name, _, class_name = name.rpartition(":")
    path = _source_file(name, folder)
    module = _run_file(path) if path else _import_installed(module_name)
    classes = [key for key, value in vars(module).items() if inspect.isclass(value)]
    require(class_name in classes, f"{module_name} has no class {class_name!r}; {suggest(class_name, classes)}")
    return getattr(module, class_name)


def _source_file(name: str, folder: Path | None) -> Path | None:
    """Return the file beside the experiment that holds a class, or None if there is no such file."""
    module = name.rpartition(":")[0].removesuffix(".py")
    require("/" not in module, f"{name!r} names a path; put the file beside the experiment, and give its name alone")
    if folder is None:
        return None
    # An experiment that is run again from its run folder finds the copy there.
    for place in (folder, folder / CODE):
        path = place / f"{module}.py"
        if path.is_file():
            return path
    return None


def _import_installed(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not name.startswith(error.name or "?"):
            raise  # the module is there, and lacks something that it imports
        raise BadInput(f"there is no module {name!r}; put {name}.py beside the experiment file") from None


def _run_file(path: Path) -> ModuleType:
    """Return the module that a file defines. It is run afresh after each edit."""
    name = f"lmsnet_user_{path.stem}"  # a name of its own, so that no installed module is shadowed
    source = path.read_bytes()
    if getattr(sys.modules.get(name), "__lmsnet_source__", None) == (path, source):
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    exec(compile(source, path, "exec"), vars(module))
    vars(module)["__lmsnet_source__"] = path, source
    return module


def require_known_options(methods: Sequence[Method], folder: Path | None) -> None:
    """Refuse an option that none of the methods' classes takes. One that is meant for another method is fine.

    A misspelt option would otherwise leave its default in force without a word.
    """
    options = [key for method in methods for key in method.users_options]
    if not options:
        return
    names = {name for method in methods for name in method.users_classes}
    try:
        classes = [find_class(name, folder) for name in sorted(names)]
    except Exception:
        return  # the node that loads the class reports this, with its traceback
    require_taken(options, classes)


def require_taken(options: Iterable[str], classes: Sequence[type]) -> None:
    """Refuse an option that no constructor of these classes takes."""
    named = [key for cls in classes for key in catalog.settings_of(cls)]
    for key in options:
        is_taken = any(catalog.takes(cls, key) for cls in classes)
        require(is_taken, f"options has {key!r}, which no constructor takes; {suggest(key, named)}")


def sources(names: Iterable[str], folder: Path) -> dict[str, bytes]:
    """Return the user's code that has to travel with these classes, by file name. An installed class needs none."""
    found = {}
    for name in names:
        if name in PASSED and (source := PASSED[name].source):
            module = name.rpartition(":")[0]
            found[f"{module}.py"] = source.encode()
        elif path := _source_file(name, folder):
            found[path.name] = path.read_bytes()
    return found


def require_portable(names: Iterable[str]) -> None:
    """Refuse a class that other processes cannot load, because its source could not be written down."""
    for name in names:
        if passed := PASSED.get(name):
            require(passed.source, f"other processes cannot be given {passed.cls.__name__}: {passed.obstacle}")
