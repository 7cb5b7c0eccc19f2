"""Gives names to the classes that a script or a notebook passes as objects, where a file would name them."""

from inspect import isclass
from zlib import crc32

from lmsnet.experiment.gathering import Unwritable, gather, installed_in
from lmsnet_node.errors import require
from lmsnet_node.filters import FILTERS
from lmsnet_node.plugins.loading import PASSED, Passed, find_class
from lmsnet_node.protocols import PROTOCOLS
from lmsnet_node.table import is_users

CLASS_KEYS = ("protocol", "filter", "weights", "kind")  # the keys that may hold a class
INTERFACE_METHODS = ("round", "adapt", "weights", "samples")  # an instance of such a class has one of these


def _built_in_name(cls: type) -> str | None:
    """Return the name of a built-in protocol or filter, or None for any other class."""
    for catalog in (PROTOCOLS, FILTERS):
        for name in catalog:
            if catalog[name] is cls:
                return name
    return None


def is_own(value: object) -> bool:
    """Return whether a key's value is a user's own class, or names one."""
    return is_users(value) or (isclass(value) and not _built_in_name(value))


def title_of(value: object) -> str:
    """Return the short name of a class, whether it is given itself or by its name."""
    if isclass(value):
        return _built_in_name(value) or value.__name__
    return str(value).rpartition(":")[2]


def name_of(key: str, value: object) -> object:
    """Return what stands for a key's value in a plan. For a class that is a name, by which any process can load it."""
    if is_users(value) and value.startswith("__main__:"):  # another process has another __main__
        value = find_class(value, None)
    if not isclass(value):
        require(
            not any(hasattr(value, method) for method in INTERFACE_METHODS),
            f"{key} is an instance of {type(value).__name__}; pass the class itself, and its arguments as options",
        )
        return value
    if name := _built_in_name(value):
        return name
    if module := installed_in(value):
        return f"{module}:{value.__name__}"
    return _register(value)


def _register(cls: type) -> str:
    """Give a class that is not installed a module of its own, and return its name there."""
    try:
        passed = Passed(cls, gather(cls))
    except Unwritable as obstacle:
        passed = Passed(cls, None, str(obstacle))
    # A class that is defined again with other code must get another name.
    fingerprint = crc32((passed.source or str(id(cls))).encode())
    name = f"{cls.__name__.lower()}_{fingerprint:08x}:{cls.__name__}"
    PASSED[name] = passed
    return name
