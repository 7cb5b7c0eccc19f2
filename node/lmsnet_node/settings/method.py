"""A [[method]] table: a protocol, a filter and their settings, and which of them go together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any

import msgspec

from lmsnet_node import limits
from lmsnet_node.catalog import settings_of
from lmsnet_node.errors import BadInput, require, require_choice, require_moderate, require_positive, require_range
from lmsnet_node.filters import FILTERS, Filter
from lmsnet_node.filters.partial import SELECTORS
from lmsnet_node.protocols import DEFAULT, PROTOCOLS
from lmsnet_node.protocols.base import Protocol, Reach
from lmsnet_node.rules import RULES
from lmsnet_node.rules.base import Weighting
from lmsnet_node.settings.table import Table

DEFAULT_MU = 0.01
LOCKSTEP, ASYNC = "lockstep", "async"
SEVERAL_EXCHANGES = "its most_exchanges is over 1, and a round has time for only one"
SUPPLIED = ("plan", "taps", "intercept", "kept_rows")  # to constructors, and so no keys
# Keys that mean something to some filter or protocol are let through for the others, so that one
# `--set mu=0.02` serves a whole experiment. These few would hide a real mistake.
STRICT_KEYS = ("partial", "updated_taps", "mix", "mix_gain", "bridges")


def is_users(name: str | None) -> bool:
    """True for "module:Class"."""
    return name is not None and ":" in name


@dataclass(frozen=True)
class Method(Table):
    name: str | None = None
    protocol: str | None = None
    filter: str | None = None
    mu: float | None = None
    weights: str | None = None
    penalty: float | None = None
    bridges: list[int] | None = None
    forgetting: float = 0.99
    partial: str | None = None
    updated_taps: int | None = None
    mix: float | None = None
    mix_gain: float = 100.0
    eps: float = 0.01
    delta: float = 0.01
    eta: float = 0.6
    threshold: float = 0.3
    flat_below: float = 1e-12
    blend: bool | None = None
    guard: bool | None = None
    schedule: str | None = None
    options: dict[str, Any] = field(default_factory=dict)  # for a user's class, and any of `further_keys`

    def __post_init__(self) -> None:
        require_choice("protocol", self.protocol_name, PROTOCOLS)
        if self.filter is not None and not is_users(self.filter):
            require_choice("filter", self.filter, FILTERS)
        if self.weights is not None and not is_users(self.weights):
            require_choice("weights", self.weights, RULES)
        if self.schedule is not None:
            require_choice("schedule", self.schedule, (LOCKSTEP, ASYNC))
        if self.partial is not None:
            require_choice("partial", self.partial, SELECTORS)
        for key in ("mu", "penalty", "mix_gain", "eps", "delta", "eta", "threshold", "forgetting"):
            require_positive(key, getattr(self, key))
            require_moderate(key, getattr(self, key), 1e10 * limits.MAGNITUDE)  # room to search for the best step
        require_range("forgetting", self.forgetting, 0, 1)
        require_range("mix", self.mix, 0, 1)
        require(self.name != "", "name is empty; give one or remove the key")
        require(
            (self.partial is None) == (self.updated_taps is None),
            'partial and updated_taps go together, as in partial = "mmax" and updated_taps = 4',
        )

    @property
    def protocol_name(self) -> str:
        return self.protocol or (self.name if self.name and self.name in PROTOCOLS else DEFAULT)

    @property
    def title(self) -> str:
        return self.name or self.protocol_name

    @property
    def users_classes(self) -> list[str]:
        return [name for name in (self.filter, self.weights) if name and is_users(name)]

    # A user's class is not loaded just to describe it, so it has the description of its base class.

    @property
    def protocol_class(self) -> type[Protocol]:
        return PROTOCOLS[self.protocol_name]

    @property
    def filter_class(self) -> type[Filter]:
        return FILTERS.get(self.filter or "", Filter)

    @property
    def rule_class(self) -> type[Weighting]:
        return RULES.get(self.weights or "uniform", Weighting)

    @property
    def co_operates(self) -> bool:
        return self.protocol_class.reach is not Reach.NOBODY

    @property
    def runs_free(self) -> bool:
        return self.schedule == ASYNC

    @property
    def has_coordinator(self) -> bool:
        return self.protocol_class.reach is Reach.COORDINATOR

    @property
    def has_step(self) -> bool:
        return self.filter not in FILTERS or "mu" in settings_of(self.filter_class)

    @property
    def effective_mu(self) -> float:
        default = getattr(settings_of(self.filter_class).get("mu"), "default", None)
        return self.mu or (default if isinstance(default, float) else DEFAULT_MU)

    def pull(self, degree: Any) -> Any:
        """mu * c of D-LMS, given the largest degree."""
        if self.penalty is None:
            return (0.5 if self.has_step else 0.1) / (degree + (degree == 0))
        return self.penalty * (self.effective_mu if self.has_step else 1.0)

    def settings(self) -> dict[str, Any]:
        """What the built-in classes' constructors may take."""
        keys = {key.name: getattr(self, key.name) for key in fields(self)}
        return keys | {key: value for key, value in self.options.items() if key in further_keys()}

    def resolved(self, taps: int, recorded: bool, by_hand: bool = False) -> "Method":
        """Fill in the defaults that depend on the data, and refuse what is unsound."""
        protocol = self.protocol_class
        method = replace(self, name=self.title, protocol=self.protocol_name)
        method = replace(method, weights=protocol.default_rule and (self.weights or protocol.default_rule))
        carries_moments = protocol.carries_moments and not method.rule_class.needs_weights
        method = replace(
            method, filter=self.filter or ("lms" if not recorded else "moment-rls" if carries_moments else "nlms")
        )
        blends = recorded and method.filter_class.shares_moments and self.co_operates
        require(blends or not self.blend, "blend needs recorded data, moment-rls and a co-operating protocol")
        require(
            method.has_step or self.filter or self.mu is None,
            'mu has no effect on moment-rls, the default for recorded data; add filter = "nlms" or remove mu',
        )
        require(
            carries_moments or not method.filter_class.shares_moments,
            f"{method.filter} shares moments, and {method.weights if protocol.carries_moments else method.protocol} "
            f"needs weight vectors; use nlms or rls, or share moments by {protocols_that(lambda p: p.carries_moments)}",
        )
        method = replace(
            method,
            mu=method.effective_mu if method.has_step else None,
            blend=(self.blend is not False) if blends else None,
            guard=(recorded or by_hand) if self.guard is None else self.guard,
            schedule=self.schedule or LOCKSTEP,
            options=dict(method._checked_options()),
        )
        if method.runs_free and (why := protocol.needs_lockstep or (protocol.most_exchanges > 1 and SEVERAL_EXCHANGES)):
            raise BadInput(
                f"{method.protocol} cannot run under the schedule {ASYNC}: {why}; "
                f"use {LOCKSTEP}, or {protocols_that(lambda p: not p.needs_lockstep)}"
            )
        method._check_keys()
        require_range("updated_taps", self.updated_taps, 1, taps)
        method.filter_class.check(method, taps)
        method._check_weights(recorded)
        protocol.check(method)
        return method

    def _checked_options(self) -> Iterator[tuple[str, Any]]:
        """Each of `further_keys` gets the type that its constructor declares."""
        declared = {
            **settings_of(self.rule_class),
            **settings_of(self.protocol_class),
            **settings_of(self.filter_class),
        }
        for key, value in self.options.items():
            if key in further_keys() and key in declared:
                kind = Any if declared[key].annotation is declared[key].empty else declared[key].annotation
                try:
                    yield key, msgspec.convert(value, kind)
                except msgspec.ValidationError as error:
                    raise BadInput(f"{key} is {value!r}; {str(error).replace('Expected', 'it must be')}") from None
            elif self.users_classes:
                yield key, value
            else:
                require(
                    key in further_keys(), f"options does not apply to {self.protocol} with {self.filter}; remove it"
                )

    def _check_keys(self) -> None:
        used = [*settings_of(self.filter_class), *settings_of(self.protocol_class)]
        used += ["updated_taps"] * ("partial" in used)
        ignorable = [key for key in self.given() if key not in STRICT_KEYS]
        self.allow_only([*used, *ignorable], f"{self.protocol} with {self.filter}")

    def _check_weights(self, recorded: bool) -> None:
        protocol, rule = self.protocol_class, self.rule_class
        require(
            not (recorded and rule.needs_variances),
            f"{self.weights} weights need known noise variances, which recorded data lacks; "
            'atc can learn them with weights = "adaptive"',
        )
        require(
            protocol.observes_its_step or not rule.needs_step,
            f"{self.weights} weights judge a step that has just been taken, "
            f"so they need {protocols_that(lambda p: p.observes_its_step)}",
        )
        require(
            not protocol.only_rules or self.weights in protocol.only_rules,
            f"weights is {self.weights!r}; {self.protocol} takes {' or '.join(protocol.only_rules)}",
        )


def protocols_that(holds: Callable[[type[Protocol]], bool]) -> str:
    """The co-operating ones, for a message."""
    *others, last = (name for name, cls in PROTOCOLS.items() if holds(cls) and cls.reach is not Reach.NOBODY)
    return f"{', '.join(others)} or {last}" if others else last


@cache
def further_keys() -> frozenset[str]:
    """The keys that only some built-in class's constructor declares. A plan keeps them among its options."""
    classes: list[type] = [*FILTERS.values(), *PROTOCOLS.values(), *RULES.values()]
    return frozenset(key for cls in classes for key in settings_of(cls)) - {*SUPPLIED, *Method.__dataclass_fields__}
