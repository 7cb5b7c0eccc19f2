"""Writes a module that defines a class from a script or a notebook, with all that it uses from there.

Other processes then load it as any file of the user's, and the run folder keeps it as text. Nothing is pickled.

What the class uses must be global, and must be a function, a class, an installed module, or a constant such as a number
or an array. Anything else raises Unwritable. So does a module that, once run, is seen to differ from the original.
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
LAMBDA = "<lambda>"  # the __name__ of every lambda

Definition = type | FunctionType  # a class or a function that the user wrote


class Unwritable(Exception):
    """A class cannot be written down as a module. The text says what stands in the way, and what to do."""


def gather(cls: type) -> str:
    """Return the source of a module that defines this class. Raise Unwritable if there can be none."""
    writer = _ModuleWriter()
    writer.bind(cls.__name__, cls)
    source = "\n\n".join(writer.statements) + "\n"
    rebuilt = ModuleType("__main__")
    try:
        exec(compile(source, f"<{cls.__name__}>", "exec"), vars(rebuilt))
    except Exception as error:
        raise Unwritable(f"its source does not run on its own ({error!r}); move it to a file") from None
    # Without this check, other processes would run other code than the simulator does, and nobody would be told.
    for name, original in writer.definitions.items():
        if _fingerprint(original) != _fingerprint(getattr(rebuilt, name)):
            raise Unwritable(f"{name} is no longer what its source says; define it again")
    return source


class _ModuleWriter:
    """Collects the statements of a module, each after those that it depends on."""

    def __init__(self) -> None:
        self.statements = [PRELUDE]
        self.definitions: dict[str, Definition] = {}
        self._bound: dict[str, object] = {}

    def bind(self, name: str, value: Any) -> None:
        """Add the statements that give this name this value."""
        if name in self._bound:
            if self._bound[name] is not value:
                raise Unwritable(f"it uses two different things called {name}; rename one")
            return
        self._bound[name] = value
        if isinstance(value, ModuleType):
            if not _is_installed(value.__name__):
                raise Unwritable(f"it uses the module {name}, which is not installed; import what it needs from that")
            self.statements.append(f"import {value.__name__} as {name}")
        elif module := installed_in(value):
            self.statements.append(f"from {module} import {value.__name__} as {name}")
        elif not isinstance(value, Definition):
            self.statements.append(f"{name} = {_expression(name, value)}")
        elif value.__name__ in (name, LAMBDA):
            self._define(name, value)
        else:  # a second name for a function or a class
            self.bind(value.__name__, value)
            self.statements.append(f"{name} = {value.__name__}")

    def _define(self, name: str, value: Definition) -> None:
        """Add the source of a function or a class, after all that it uses."""
        tree = _syntax_tree(value)
        source = f"{name} = {ast.unparse(tree)}" if isinstance(tree, ast.Lambda) else ast.unparse(tree)
        visible = _globals_of(value)
        enclosed = {variable for function in _functions(value) for variable in function.__code__.co_freevars}
        for used in _names_used_by(source, enclosed, name):
            if used in visible and not _needs_no_definition(used, visible[used]):
                self.bind(used, visible[used])
        self.statements.append(source)
        self.definitions[name] = value


def installed_in(value: object) -> str | None:
    """Return the installed module that has this value under its own name, or None if there is none."""
    if value is None:
        return None
    module = getattr(value, "__module__", "numpy")  # older ufuncs name none
    name = str(getattr(value, "__name__", ""))
    is_there = getattr(sys.modules.get(module), name, None) is value
    return module if is_there and _is_installed(module) else None


def _is_installed(module: str) -> bool:
    """Return whether another process can import this module. A package counts, wherever it lies."""
    top = sys.modules.get(module.partition(".")[0])
    if module == "__main__" or top is None:
        return False
    file = getattr(top, "__file__", None)
    is_package = hasattr(top, "__path__")
    if is_package or file is None or "-packages" in file:
        return True
    libraries = [sysconfig.get_path(key) for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    return any(Path(file).is_relative_to(library) for library in libraries)


def _functions(value: Definition) -> list[FunctionType]:
    """Return a function itself, or those that are written in a class, without their decorators."""
    parts = vars(value).values() if isinstance(value, type) else [value]
    functions = []
    for part in parts:
        # A property keeps its function in fget, and a static or a class method in __func__.
        function = inspect.unwrap(getattr(part, "fget", None) or getattr(part, "__func__", part))
        if isinstance(function, FunctionType):
            functions.append(function)
    return functions


def _syntax_tree(value: Definition) -> ast.AST:
    """Return the definition of a function or a class.

    It goes by the functions' line numbers, since `inspect` cannot find a class in a notebook.
    """
    for function in _functions(value):
        code = function.__code__
        whole = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
        around = [tree for tree in ast.walk(whole) if _may_define(tree, value, code.co_firstlineno)]
        if len(around) > 1 and value.__name__ == LAMBDA:
            raise Unwritable(
                "it uses one of several lambdas on a line; write that with def, or put the class in a file"
            )
        if around:
            return around[-1]  # the innermost
    try:
        return ast.parse(inspect.getsource(value)).body[0]
    except (OSError, TypeError, SyntaxError):
        raise Unwritable(f"Python has not kept the source of {value.__name__}; define it in a file") from None


def _may_define(tree: ast.AST, value: Definition, line: int) -> bool:
    """Return whether this is a definition of the value's kind and name, which spans this line."""
    if isinstance(tree, ast.Lambda):
        name = LAMBDA
        first_line = tree.lineno
    elif isinstance(tree, ast.ClassDef | ast.FunctionDef):
        name = tree.name
        first_line = min(part.lineno for part in (tree, *tree.decorator_list))
    else:
        return False
    is_same_kind = isinstance(tree, ast.ClassDef) == isinstance(value, type)
    return is_same_kind and name == value.__name__ and first_line <= line <= (tree.end_lineno or 0)


def _globals_of(value: Definition) -> dict[str, object]:
    """Return the global names that a definition sees, and for a class those of its bases, with their values."""
    visible = {base.__name__: base for base in getattr(value, "__bases__", ())}
    visible |= vars(sys.modules.get(value.__module__, builtins))
    for function in _functions(value):
        if function.__module__ == value.__module__:
            visible |= function.__globals__
    return visible


def _names_used_by(source: str, enclosed: set[str], name: str) -> list[str]:
    """Return the other names that the source of a definition takes from outside itself.

    `enclosed` holds the variables of functions around it. Refuse a source that uses one, since it would find a global
    of that name in its place, or nothing.
    """
    try:
        used = dict.fromkeys(_global_names(symtable.symtable(source, name, "exec")))
    except SyntaxError:  # it has a `nonlocal`, and the function that this refers to is not in the source
        used = dict.fromkeys(sorted(enclosed))
    for variable in used:
        if variable in enclosed and variable not in (name, "__class__"):  # the latter is for super()
            raise Unwritable(
                f"{name} uses {variable}, a variable of the function around it; "
                "put the class at the top level of a file, and give it such values as options"
            )
    return [variable for variable in used if variable != name]


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    """Yield the global names that are read in a scope, or in any scope within it."""
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_referenced() and symbol.is_global())
    for inner in table.get_children():
        yield from _global_names(inner)


def _needs_no_definition(name: str, value: object) -> bool:
    """Return whether every module has this name by itself, as it has `len` and `__name__`."""
    return name.startswith("__") or (hasattr(builtins, name) and getattr(builtins, name) is value)


def _expression(name: str, value: Any) -> str:
    """Return source that gives this constant. `name` is what the message calls it, if it is no constant."""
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


def _fingerprint(value: Definition) -> list[str]:
    """Return those parts of a definition in which it may differ from its source when that is run again.

    A later statement may have changed an attribute or replaced a method, and a default may have come from a name that
    has since changed.
    """
    functions = _functions(value)
    parts: list[object] = [function.__defaults__ for function in functions]
    parts += [function.__kwdefaults__ for function in functions]
    if isinstance(value, type):
        parts += [_name_as_written(function) for function in functions]
        for key, attribute in vars(value).items():
            is_method = hasattr(attribute, "__get__")
            is_cache = key.startswith("_") and isinstance(attribute, dict | list | set)  # which a simulation may fill
            if not (key.startswith("__") or is_method or is_cache):
                parts.append((key, attribute))
    fingerprint = []
    for part in parts:
        try:
            fingerprint.append(_expression("", part))
        except Unwritable:
            fingerprint.append("?")
    return fingerprint


def _name_as_written(function: FunctionType) -> list[str]:
    """Return [class, function] for a function that was written in a class, and [function] for any other."""
    within_scope = function.__qualname__.rpartition("<locals>.")[2]
    return within_scope.split(".")[-2:]
