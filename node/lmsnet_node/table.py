"""What all tables of the experiment file have in common."""

from collections.abc import Collection
from dataclasses import MISSING, fields
from typing import Any, ClassVar, TypeGuard

from lmsnet_node.errors import require

PerNode = float | list[float]
DERIVED = {"is_derived": True}  # marks a field that is worked out, and so is no key


def each_of(value: Any) -> list[Any]:
    """The numbers of a key that has none, one, or one per node."""
    return [] if value is None else value if isinstance(value, list) else [value]


def is_users(name: object) -> TypeGuard[str]:
    """True for "module:Class"."""
    return isinstance(name, str) and ":" in name


class Table:
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Of all keys."""
        keys = (key for key in fields(cls) if key.metadata != DERIVED)
        return {key.name: key.default if key.default_factory is MISSING else key.default_factory() for key in keys}

    def given(self) -> dict[str, Any]:
        """The keys that differ from their defaults."""
        return {key: value for key, default in self.defaults().items() if (value := getattr(self, key)) != default}

    def allow_only(self, keys: Collection[str], owner: str) -> None:
        """A key that would have no effect is a mistake worth reporting."""
        for key in self.given():
            require(key in keys, f"{key} does not apply to {owner}; remove it")
