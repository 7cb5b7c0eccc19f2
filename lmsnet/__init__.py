"""Distributed adaptive filtering on real processes and sockets. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lmsnet.api import RunFailed, load, predict, replay, run, simulate
    from lmsnet.experiment.definition import Experiment
    from lmsnet.node import AsyncNode, Node
    from lmsnet.results.result import MethodResult
    from lmsnet.workflows.publishing import Result
    from lmsnet_node.adaptive import Adaptive
    from lmsnet_node.errors import BadInput, Diverged
    from lmsnet_node.filters import (
        CG,
        LMS,
        NLMS,
        RLS,
        Filter,
        Huber,
        MMax,
        MomentRLS,
        Periodic,
        Sequential,
        Stochastic,
    )
    from lmsnet_node.live.forecast import Step
    from lmsnet_node.plugins.adapters import Rule, Voice
    from lmsnet_node.protocols.base import Protocol
    from lmsnet_node.protocols.exchange import Heard, Share
    from lmsnet_node.protocols.node_view import NodeView

__all__ = [
    "CG",
    "LMS",
    "NLMS",
    "RLS",
    "Adaptive",
    "AsyncNode",
    "BadInput",
    "Diverged",
    "Experiment",
    "Filter",
    "Heard",
    "Huber",
    "MMax",
    "MethodResult",
    "MomentRLS",
    "Node",
    "NodeView",
    "Periodic",
    "Protocol",
    "Result",
    "Rule",
    "RunFailed",
    "Sequential",
    "Share",
    "Step",
    "Stochastic",
    "Voice",
    "load",
    "predict",
    "replay",
    "run",
    "simulate",
]

# Loaded on first use and lightest first, since sensors and the `node` command import this package too.
_HOMES = (
    "lmsnet_node.errors",
    "lmsnet_node.filters",
    "lmsnet_node.adaptive",
    "lmsnet_node.protocols.base",
    "lmsnet_node.plugins.adapters",
    "lmsnet.api",
    "lmsnet.results.result",
)


def __getattr__(name: str) -> Any:
    for home in ["lmsnet.node"] if name in ("Node", "AsyncNode", "Step") else _HOMES if name in __all__ else ():
        if hasattr(module := import_module(home), name):
            return getattr(module, name)
    if name[:1].isupper() and name in (filters := _filters()):
        return filters[name]
    raise AttributeError(f"module 'lmsnet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_filters()})


def _filters() -> dict[str, type]:
    return {cls.__name__: cls for cls in import_module("lmsnet_node.filters").FILTERS.values()}
