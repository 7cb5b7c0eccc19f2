"""A [[method]] table: a protocol, a filter and their settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, cast

from lmsnet_node import limits
from lmsnet_node.catalog import settings_of
from lmsnet_node.errors import require, require_choice, require_moderate, require_positive, require_range
from lmsnet_node.filters import FILTERS, Filter
from lmsnet_node.filters.base import FilterChoice
from lmsnet_node.filters.partial import SELECTORS
from lmsnet_node.graph import NodeId
from lmsnet_node.protocols import DEFAULT, PROTOCOLS
from lmsnet_node.protocols.base import Protocol, ProtocolChoice, Reach
from lmsnet_node.protocols.dlms import pull_of
from lmsnet_node.rules import RULES
from lmsnet_node.rules.base import Weighting
from lmsnet_node.rules.fixed import Matrix
from lmsnet_node.table import DERIVED, PerNode, Table, each_of, is_users

DEFAULT_MU = 0.01
LOCKSTEP, ASYNC = "lockstep", "async"
# What the builder gives to the constructors that name it. These are no keys.
SUPPLIED = ("plan", "layout", "taps", "intercept", "kept_rows", "withdraws", "sends_on_all_links")
POSITIVE_KEYS = ("mu", "penalty", "mix_gain", "eps", "delta", "eta", "threshold", "forgetting")
NUMBER_KEYS = (*POSITIVE_KEYS, "mix", "flat_below", "updated_taps")


@dataclass(frozen=True)
class Method(Table):
    """A number that is left out takes the default of the constructor that gets it."""

    name: str | None = None
    protocol: str | None = None
    filter: str | None = None
    mu: PerNode | None = None
    weights: str | list[list[float]] | None = None
    penalty: PerNode | None = None
    bridges: list[int] | None = None
    forgetting: PerNode = 0.99
    partial: str | None = None
    updated_taps: int | list[int] | None = None
    mix: PerNode | None = None
    mix_gain: PerNode | None = None
    eps: PerNode | None = None
    delta: PerNode | None = None
    eta: PerNode | None = None
    threshold: PerNode | None = None
    flat_below: PerNode | None = None
    blend: bool | None = None
    guard: bool | None = None
    schedule: str | None = None
    samples_per_round: int | None = None  # in place of [run]'s
    options: dict[str, Any] = field(default_factory=dict)  # for a user's class, and any of `further_keys`
    by_node: list[str] = field(default_factory=list, metadata=DERIVED)  # the keys and options with a number per node
    traits: dict[str, Any] = field(default_factory=dict, metadata=DERIVED)  # a user's protocol's description

    def __post_init__(self) -> None:
        for key, value, names in (
            ("protocol", self.protocol_name, PROTOCOLS),
            ("filter", self.filter, FILTERS),
            ("weights", self.weights, RULES),
        ):
            if isinstance(value, str) and not is_users(value):
                require("." not in value, f"{key} is {value!r}; name a class of your own as module:Class")
                require_choice(key, value, names)
        if self.schedule is not None:
            require_choice("schedule", self.schedule, (LOCKSTEP, ASYNC))
        if self.partial is not None:
            require_choice("partial", self.partial, SELECTORS)
        for key in POSITIVE_KEYS:
            for number in each_of(getattr(self, key)):
                require_positive(key, number)
                require_moderate(key, number, 1e10 * limits.MAGNITUDE)  # room to search for the best step
        for key in ("forgetting", "mix"):
            for number in each_of(getattr(self, key)):
                require_range(key, number, 0, 1)
        require_range("samples_per_round", self.samples_per_round, 1, limits.SAMPLES_PER_ROUND)
        require(self.name != "", "name is empty; give one or remove the key")
        require(
            (self.partial is None) == (self.updated_taps is None),
            'partial and updated_taps go together, as in partial = "mmax" and updated_taps = 4',
        )

    def at(self, node: NodeId) -> "Method":
        """With this node's own numbers."""
        if not self.by_node:
            return self
        own = {key: getattr(self, key)[node] for key in self.by_node if key not in self.options}
        options = {key: value[node] if key in self.by_node else value for key, value in self.options.items()}
        return replace(self, **own, options=options, by_node=[])

    def numbers_of(self, node: NodeId) -> tuple[float, ...]:
        """Those in which it may differ from other nodes."""
        return tuple((self.options[key] if key in self.options else getattr(self, key))[node] for key in self.by_node)

    @property
    def protocol_name(self) -> str:
        return self.protocol or (self.name if self.name and self.name in PROTOCOLS else DEFAULT)

    @property
    def title(self) -> str:
        return self.name or self.protocol_name.rpartition(":")[2]

    @property
    def users_classes(self) -> list[str]:
        return [name for name in (self.protocol, self.filter, self.weights) if is_users(name)]

    # Opening a run folder must not run its code, so a user's class is described without being loaded.

    @property
    def protocol_class(self) -> type[Protocol]:
        return _described(*self.traits.items()) if is_users(self.protocol) else PROTOCOLS[self.protocol_name]

    @property
    def filter_class(self) -> type[Filter]:
        return FILTERS.get(self.filter or "", Filter)

    @property
    def rule_class(self) -> type[Weighting]:
        return Matrix if isinstance(self.weights, list) else RULES.get(self.weights or "uniform", Weighting)

    @property
    def rule_name(self) -> str | None:
        return "matrix" if isinstance(self.weights, list) else self.weights

    @property
    def co_operates(self) -> bool:
        return self.protocol_class.reach is not Reach.NOBODY

    @property
    def is_async(self) -> bool:
        return self.schedule == ASYNC

    @property
    def has_coordinator(self) -> bool:
        return self.protocol_class.reach is Reach.COORDINATOR

    @property
    def has_step(self) -> bool:
        return self.filter not in FILTERS or "mu" in settings_of(self.filter_class)

    @property
    def effective_mu(self) -> Any:
        """A number, or one per node."""
        default = getattr(settings_of(self.filter_class).get("mu"), "default", None)
        return self.mu or (default if isinstance(default, float) else DEFAULT_MU)

    def pull(self, degree: int) -> float:
        """Return mu * c of D-LMS, given the largest degree. The method must have one node's numbers."""
        mu = self.effective_mu if self.has_step else None
        return float(pull_of(cast(float | None, self.penalty), mu, degree))

    def protocol_choice(self) -> ProtocolChoice:
        return ProtocolChoice(self.protocol_name, str(self.filter), self.has_step, self.weights, self.by_node)

    def filter_choice(self, node: NodeId, taps: int) -> FilterChoice:
        own = self.at(node).settings()
        return FilterChoice(
            str(self.filter), taps, own["forgetting"], self.partial, own.get("updated_taps"), own.get("eta")
        )

    def with_settings(self, settings: Mapping[str, Any]) -> "Method":
        """Return a copy with these keys changed, whether they are fields or options."""
        declared = {key: value for key, value in settings.items() if key in self.__dataclass_fields__}
        further = {key: value for key, value in settings.items() if key not in declared}
        return replace(self, **declared, options=self.options | further)

    def settings(self) -> dict[str, Any]:
        """What the built-in classes' constructors may take."""
        keys = {key.name: value for key in fields(self) if (value := getattr(self, key.name)) is not None}
        return keys | {key: value for key, value in self.options.items() if key in further_keys()}


@cache
def _described(*traits: tuple[str, Any]) -> type[Protocol]:
    return type("UsersProtocol", (Protocol,), dict(traits, may_stay_silent=True))


def protocols_that(holds: Callable[[type[Protocol]], bool]) -> str:
    """The co-operating ones, for a message."""
    *others, last = (name for name, cls in PROTOCOLS.items() if holds(cls) and cls.reach is not Reach.NOBODY)
    return f"{', '.join(others)} or {last}" if others else last


@cache
def further_keys() -> frozenset[str]:
    """The keys that only some built-in class's constructor declares. A plan keeps them among its options."""
    classes: list[type] = [*FILTERS.values(), *PROTOCOLS.values(), *RULES.values()]
    return frozenset(key for cls in classes for key in settings_of(cls)) - {*SUPPLIED, *Method.__dataclass_fields__}
