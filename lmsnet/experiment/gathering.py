"""Writes a module that defines a class from a script or a notebook, with all that it uses from there.

Other processes then load it as any file of the user's, and the run folder keeps it as text. Nothing is pickled.
"""

import ast
import builtins
import inspect
import linecache
import symtable
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

MOST_NUMBERS = 1_000_000  # of an array
PRELUDE = "import numpy as _numpy"


class Unwritable(Exception):
    """Says what stands in the way, and what to do."""


def _is_installed(name: str) -> bool:
    """Whether another process can import this module. A package counts, wherever it lies."""
    if name == "__main__" or (top := sys.modules.get(name.partition(".")[0])) is None:
        return False
    places = [sysconfig.get_path(key) for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    file = getattr(top, "__file__", None)
    return (
        hasattr(top, "__path__") or file is None or "-packages" in file or any(map(Path(file).is_relative_to, places))
    )


def gather(cls: type) -> str:
    """Raises Unwritable."""
    module = _Module()
    module.bind(cls.__name__, cls)
    source = "\n\n".join(module.statements) + "\n"
    rebuilt = ModuleType("__main__")
    try:
        exec(compile(source, f"<{cls.__name__}>", "exec"), vars(rebuilt))
    except Exception as error:
        raise Unwritable(f"its source does not run on its own ({error!r}); move it to a file") from None
    for name, value in module.defined.items():
        if _facts(value) != _facts(getattr(rebuilt, name)):
            raise Unwritable(f"{name} is no longer what its source says; define it again")
    return source


class _Module:
    def __init__(self) -> None:
        self.statements = [PRELUDE]
        self.defined: dict[str, Any] = {}  # the user's classes and functions
        self._bound: dict[str, Any] = {}

    def bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                raise Unwritable(f"it uses two different things called {name}; rename one")
            return
        self._bound[name] = value
        if isinstance(value, ModuleType):
            if not _is_installed(value.__name__):
                raise Unwritable(f"it uses the module {name}, which is not installed; import what it needs from that")
            self.statements.append(f"import {value.__name__} as {name}")
        elif place := installed_in(value):
            self.statements.append(f"from {place} import {value.__name__} as {name}")
        elif not isinstance(value, type | FunctionType):
            self.statements.append(f"{name} = {_expression(name, value)}")
        elif value.__name__ in (name, "<lambda>"):
            self._define(name, value)
        else:
            self.bind(value.__name__, value)
            self.statements.append(f"{name} = {value.__name__}")

    def _define(self, name: str, value: Any) -> None:
        node = _definition(value)
        source = f"{name} = {ast.unparse(node)}" if isinstance(node, ast.Lambda) else ast.unparse(node)
        known = _names_seen_by(value)
        for used in dict.fromkeys(_global_names(symtable.symtable(source, name, "exec"))):
            if used in known and not used.startswith("__") and known[used] is not getattr(builtins, used, known):
                self.bind(used, known[used])
        self.statements.append(source)
        self.defined[name] = value


def installed_in(value: Any) -> str | None:
    """The installed module that has it under its own name."""
    module = getattr(value, "__module__", "numpy")  # older ufuncs name none
    is_there = getattr(sys.modules.get(module), str(getattr(value, "__name__", "")), None) is value
    return module if value is not None and is_there and _is_installed(module) else None


def _functions(value: Any) -> list[FunctionType]:
    """A function itself, or those that are written in a class."""
    parts = vars(value).values() if isinstance(value, type) else [value]
    unwrapped = (inspect.unwrap(getattr(part, "fget", None) or getattr(part, "__func__", part)) for part in parts)
    return [part for part in unwrapped if isinstance(part, FunctionType)]


def _definition(value: Any) -> ast.AST:
    """It goes by the functions' line numbers, since `inspect` cannot find a class in a notebook."""
    for function in _functions(value):
        code = function.__code__
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
        around = [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.ClassDef if isinstance(value, type) else ast.FunctionDef | ast.Lambda)
            and getattr(node, "name", "<lambda>") == value.__name__
            and min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) <= code.co_firstlineno
            and code.co_firstlineno <= (node.end_lineno or 0)
        ]
        if around:
            return around[-1]
    try:
        return ast.parse(inspect.getsource(value)).body[0]
    except (OSError, TypeError, SyntaxError):
        raise Unwritable(f"Python has not kept the source of {value.__name__}; define it in a file") from None


def _names_seen_by(value: Any) -> dict[str, Any]:
    known = dict(vars(sys.modules.get(value.__module__, builtins)))
    for function in (each for each in _functions(value) if each.__module__ == value.__module__):
        known |= function.__globals__
    for function in _functions(value):
        known |= inspect.getclosurevars(function).nonlocals
    return {base.__name__: base for base in getattr(value, "__bases__", ())} | known


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_referenced() and symbol.is_global())
    for inner in table.get_children():
        yield from _global_names(inner)


def _expression(name: str, value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc" and value.size <= MOST_NUMBERS:
        numbers = _expression(name, value.ravel().tolist())
        return f"_numpy.array({numbers}, {value.dtype.name!r}).reshape({value.shape})[()]"
    kind = type(value)
    if kind in (float, complex) and not np.isfinite(value):
        return f"{kind.__name__}({str(value)!r})"
    if value is None or kind in (bool, int, float, complex, str, bytes, range):
        return repr(value)
    if kind is dict:
        return f"dict({_expression(name, list(value.items()))})"
    if kind in (list, tuple, set, frozenset):
        items = f"[{', '.join(_expression(name, item) for item in value)}]"
        return items if kind is list else f"{kind.__name__}({items})"
    fix = "draw from node.normal or `random`" if isinstance(value, np.random.Generator) else "make it inside the class"
    raise Unwritable(f"it uses {name}, a {kind.__name__} that cannot be written as source; {fix}")


def _facts(value: Any) -> list[str]:
    """What a later statement may have changed, or a later value of a name may make other than it was."""
    plain = [function.__defaults__ for function in _functions(value)]
    if isinstance(value, type):
        plain += [
            (key, part) for key, part in vars(value).items() if not key.startswith("_") and not hasattr(part, "__get__")
        ]
    facts = []
    for part in plain:
        try:
            facts.append(_expression("", part))
        except Unwritable:
            facts.append("?")
    return facts
