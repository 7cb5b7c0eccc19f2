"""Classes that users choose by name. A class's settings are the arguments of its constructor."""

import inspect
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")
_signature: Any = lru_cache(64)(inspect.signature)  # bounded, since a user's class is loaded afresh after each edit


class Catalog(Mapping[str, type[T]]):
    """Each name's class, given as "module:Class" within a package, and imported when it is asked for."""

    def __init__(self, package: str, places: dict[str, str]) -> None:
        self._package, self._places = package, places

    def __getitem__(self, name: str) -> type[T]:
        return _imported(self._package, self._places[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


@cache
def _imported(package: str, place: str) -> Any:
    module, _, name = place.partition(":")
    return getattr(import_module(f"{package}.{module}"), name)


def settings_of(cls: type) -> Mapping[str, inspect.Parameter]:
    return _signature(cls).parameters


def defaults_of(cls: type) -> dict[str, Any]:
    return {key: each.default for key, each in settings_of(cls).items() if each.default is not each.empty}


def takes(cls: type, key: str) -> bool:
    return key in settings_of(cls) or any(each.kind is each.VAR_KEYWORD for each in settings_of(cls).values())


def is_by_node(parameter: inspect.Parameter | None, value: Any) -> bool:
    """Whether it is a list where the constructor wants a number, by its annotation or its default."""
    if parameter is None or not isinstance(value, list):
        return False
    is_annotated = parameter.annotation is not parameter.empty
    return (parameter.annotation if is_annotated else type(parameter.default)) in (int, float, "int", "float")


def build(cls: type[T], offered: Mapping[str, Any]) -> T:
    """An instance, made with those of `offered` that its constructor takes."""
    return cls(**{key: value for key, value in offered.items() if takes(cls, key)})
