"""Classes that are passed themselves, where a file would name them."""

from inspect import isclass
from typing import Any
from zlib import crc32

from lmsnet.experiment.gathering import Unwritable, gather, installed_in
from lmsnet_node.errors import require
from lmsnet_node.filters import FILTERS
from lmsnet_node.plugins.loading import PASSED, Passed, find_class
from lmsnet_node.protocols import PROTOCOLS
from lmsnet_node.table import is_users

CLASS_KEYS = ("protocol", "filter", "weights", "kind")


def _built_in_name(cls: type) -> str | None:
    return next((name for catalog in (PROTOCOLS, FILTERS) for name in catalog if catalog[name] is cls), None)


def is_own(value: Any) -> bool:
    return is_users(value) or (isclass(value) and not _built_in_name(value))


def title_of(value: Any) -> str:
    return (_built_in_name(value) or value.__name__) if isclass(value) else str(value).rpartition(":")[2]


def name_of(key: str, value: Any) -> Any:
    """What stands for a key's value in a plan. A class that is not installed gets a module of its own."""
    require(
        isclass(value) or not any(hasattr(value, method) for method in ("round", "adapt", "weights", "samples")),
        f"{key} is an instance of {type(value).__name__}; pass the class itself, and its arguments as options",
    )
    cls: Any = find_class(value, None) if is_users(value) and value.startswith("__main__:") else value
    if not isclass(cls):
        return value
    if name := _built_in_name(cls):
        return name
    if module := installed_in(cls):
        return f"{module}:{cls.__name__}"
    try:
        passed = Passed(cls, gather(cls))
    except Unwritable as obstacle:
        passed = Passed(cls, None, str(obstacle))
    name = f"{cls.__name__.lower()}_{crc32((passed.source or str(id(cls))).encode()):08x}:{cls.__name__}"
    PASSED[name] = passed
    return name
