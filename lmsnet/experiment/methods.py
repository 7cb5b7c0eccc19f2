"""Fills in a method's defaults, and decides which of its settings go together."""

import traceback
from collections.abc import Iterator
from dataclasses import replace
from inspect import Parameter
from pathlib import Path
from typing import Any

import msgspec

from lmsnet_node.catalog import is_by_node, settings_of
from lmsnet_node.errors import BadInput, require, require_range
from lmsnet_node.plugins import loading
from lmsnet_node.protocols.base import TRAITS, Protocol, Reach
from lmsnet_node.settings import Method
from lmsnet_node.settings.method import ASYNC, LOCKSTEP, NUMBER_KEYS, further_keys, protocols_that
from lmsnet_node.table import is_users

SEVERAL_EXCHANGES = "its most_exchanges is over 1, and a round has time for only one"
# Keys that mean something to some filter or protocol are let through for the others, so that one
# `--set mu=0.02` serves a whole experiment. These few would hide a real mistake.
STRICT_KEYS = ("partial", "updated_taps", "mix", "mix_gain", "bridges")


def resolve_method(
    given: Method,
    folder: Path,
    nodes: int | None,
    recorded: bool,
    by_hand: bool = False,
    matrix: list[list[float]] | None = None,
    live: bool = False,
) -> Method:
    """`folder` holds the user's classes, `nodes` is their number if known, and `matrix` the links' own weights."""
    users = _load_protocol(given.protocol, folder) if is_users(given.protocol) else None
    traits = {trait: getattr(users, trait) for trait in TRAITS} if users else {}
    method = replace(given, name=given.title, protocol=given.protocol_name, traits=traits)
    protocol = method.protocol_class
    usual = matrix if matrix and protocol.reach is Reach.GRAPH else protocol.default_rule
    method = _with_filter(replace(method, weights=protocol.default_rule and (given.weights or usual)), recorded)
    blends = recorded and method.filter_class.is_scale_free and method.co_operates
    require(blends or not given.blend, "blend needs recorded data, moment-rls and a co-operating protocol")
    why = protocol.needs_lockstep or (protocol.most_exchanges > 1 and SEVERAL_EXCHANGES)
    is_guarded = (recorded or by_hand) and not is_users(method.filter)
    method = replace(
        method,
        mu=method.effective_mu if method.has_step else None,
        blend=(given.blend is not False) if blends else None,
        guard=is_guarded if given.guard is None else given.guard,
        schedule=given.schedule or (ASYNC if live and not why else LOCKSTEP),
        options=dict(_checked_options(method)),
    )
    method = replace(method, by_node=_keys_by_node(method, folder, nodes))
    if method.is_async and why:
        others = "set most_exchanges = 1 and needs_lockstep = None" if users else None
        raise BadInput(
            f"{method.protocol} cannot run under the schedule {ASYNC}: {why}; "
            f"use {LOCKSTEP}, or {others or protocols_that(lambda p: not p.needs_lockstep)}"
        )
    used = [*settings_of(method.filter_class), *settings_of(users or protocol)]
    used += ["updated_taps"] * ("partial" in used)
    ignorable = [key for key in method.given() if key not in STRICT_KEYS]
    method.allow_only([*used, *ignorable], f"{method.protocol} with {method.filter}")
    _check_weights(method, recorded)
    (users or protocol).check(method.protocol_choice())
    return method


def _load_protocol(name: str, folder: Path) -> type[Protocol]:
    try:
        cls = loading.load(name, Protocol, folder)
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(f"{name} cannot be loaded:\n{''.join(traceback.format_exception(error, limit=-1))}") from None
    require(cls.round is not Protocol.round, f"{cls.__name__} is no protocol; it needs a method round(self, node)")
    require(cls.reach is Reach.GRAPH, f"{cls.__name__} has the reach {cls.reach}; your own protocols run on the graph")
    require_range(f"most_exchanges of {cls.__name__}", cls.most_exchanges, 0)
    return cls


def _with_filter(method: Method, recorded: bool) -> Method:
    protocol, given = method.protocol_class, method.filter
    carries_moments = protocol.carries_moments and not method.rule_class.needs_weights
    require(
        not protocol.own_filter or given in (None, protocol.own_filter),
        f"filter is {given!r}, and the protocol {method.protocol} is its own filter; remove the key, or use atc",
    )
    usual = "lms" if not recorded else "moment-rls" if carries_moments else "nlms"
    method = replace(method, filter=given or protocol.own_filter or usual)
    require(
        method.has_step or given or protocol.own_filter or method.mu is None,
        'mu has no effect on moment-rls, the default for recorded data; add filter = "nlms" or remove mu',
    )
    require(
        carries_moments or not method.filter_class.shares_moments,
        f"{method.filter} shares moments, and {method.weights if protocol.carries_moments else method.protocol} "
        f"needs weight vectors; use nlms or rls, or share moments by {protocols_that(lambda p: p.carries_moments)}",
    )
    return method


def _declared(method: Method) -> dict[str, Parameter]:
    """The settings of its built-in classes."""
    classes = method.rule_class, method.protocol_class, method.filter_class
    return {key: parameter for cls in classes for key, parameter in settings_of(cls).items()}


def _checked_options(method: Method) -> Iterator[tuple[str, Any]]:
    """Each of `further_keys` gets the type that its constructor declares. A number may be given per node."""
    declared = _declared(method)
    for key, value in method.options.items():
        if key in further_keys() and key in declared:
            kind: Any = Any if declared[key].annotation is Parameter.empty else declared[key].annotation
            try:
                yield key, msgspec.convert(value, list[kind] if is_by_node(declared[key], value) else kind)
            except msgspec.ValidationError as error:
                raise BadInput(f"{key} is {value!r}; {str(error).replace('Expected', 'it must be')}") from None
        elif method.users_classes:
            yield key, value
        else:
            what = f"{method.protocol} with {method.filter}"
            require(key in further_keys(), f"options does not apply to {what}; remove it")


def _keys_by_node(method: Method, folder: Path, nodes: int | None) -> list[str]:
    keys = [key for key in NUMBER_KEYS if isinstance(getattr(method, key), list)]
    lists, declared = {key: v for key, v in method.options.items() if isinstance(v, list)}, _declared(method)
    keys += [key for key, value in lists.items() if key in further_keys() and is_by_node(declared.get(key), value)]
    for name in method.users_classes if lists else ():
        try:
            taken = settings_of(loading.find_class(name, folder))
        except Exception:
            continue  # the node that loads the class reports this, with its traceback
        by_node = [key for key, value in lists.items() if is_by_node(taken.get(key), value)]
        # For a filter or a rule, a list of another length may be meant as it is, such as a gain for each tap.
        keys += [key for key in by_node if name == method.protocol or nodes in (None, len(lists[key]))]
    return list(dict.fromkeys(keys))


def _check_weights(method: Method, recorded: bool) -> None:
    protocol, rule, name = method.protocol_class, method.rule_class, method.rule_name
    require(
        not (recorded and rule.needs_variances),
        f"{name} weights need known noise variances, which recorded data lacks; "
        'atc can learn them with weights = "adaptive"',
    )
    require(
        protocol.observes_its_step or not rule.needs_step,
        f"{name} weights judge a step that has just been taken, "
        f"so they need {protocols_that(lambda p: p.observes_its_step)}",
    )
    require(
        not protocol.only_rules or name in protocol.only_rules,
        f"weights is {name!r}; {method.protocol} takes {' or '.join(protocol.only_rules)}",
    )
