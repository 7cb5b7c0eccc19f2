"""What all tables of the experiment file have in common."""

from collections.abc import Collection
from dataclasses import MISSING, Field, fields
from typing import Any, ClassVar, TypeGuard, TypeVar

from lmsnet_node.errors import require

T = TypeVar("T")
PerNode = float | list[float]  # one number for all nodes, or one for each
DERIVED = {"is_derived": True}  # marks a field that is worked out, and so is no key


def each_of(value: list[T] | T | None) -> list[T]:
    """Return the values of a key as a list, whether it has none, one, or one per node."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def is_users(name: object) -> TypeGuard[str]:
    """Return whether this names a user's own class, as "module:Class"."""
    return isinstance(name, str) and ":" in name


class Table:
    """The base of the dataclasses that stand for tables of the experiment file. Their fields are the keys."""

    __dataclass_fields__: ClassVar[dict[str, Field]]

    @classmethod
    def defaults(cls) -> dict[str, object]:
        """Return every key of the table, with its default."""
        keys = (key for key in fields(cls) if key.metadata != DERIVED)
        return {key.name: key.default if key.default_factory is MISSING else key.default_factory() for key in keys}

    def given(self) -> dict[str, Any]:
        """Return the keys that differ from their defaults, with their values."""
        return {key: getattr(self, key) for key, default in self.defaults().items() if getattr(self, key) != default}

    def allow_only(self, keys: Collection[str], owner: str) -> None:
        """Refuse any other key that is given, since a key that would have no effect is a mistake worth reporting."""
        for key in self.given():
            require(key in keys, f"{key} does not apply to {owner}; remove it")
