"""What all tables of the experiment file have in common."""

from collections.abc import Collection
from dataclasses import MISSING, fields
from typing import Any, ClassVar

from lmsnet_node.errors import require


class Table:
    # Read by pydantic on the workstation; a sensor never imports it.
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def given(self) -> dict[str, Any]:
        """The keys that differ from their defaults."""
        defaults = {
            key.name: key.default if key.default_factory is MISSING else key.default_factory() for key in fields(self)
        }
        return {key: getattr(self, key) for key in defaults if getattr(self, key) != defaults[key]}

    def allow_only(self, keys: Collection[str], owner: str) -> None:
        """A key that would have no effect is a mistake worth reporting."""
        for key in self.given():
            require(key in keys, f"{key} does not apply to {owner}; remove it")
