"""What the page shows at one moment, whether of a run or of a permanent network."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId

Link = tuple[NodeId, NodeId]  # the lower id first
Subject = NodeId | Link
LIVE, CUT, SLOW, BARRED, DOWN = "live", "cut", "slow", "barred", "down"


class NodeMark(NamedTuple):
    name: str  # of its sensor, if it has one
    x: float
    y: float
    state: str
    level_db: float | None
    facts: dict[str, str]


class Curve(NamedTuple):
    x: Array
    db: Array


@dataclass
class Detail:
    """Of a selected node."""

    weights: dict[str, Any] = field(default_factory=dict)  # by input
    events: list[dict[str, Any]] = field(default_factory=list)
    steps: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Picture:
    title: str
    condition: str = "starting"
    nodes: dict[NodeId, NodeMark] = field(default_factory=dict)
    links: dict[Link, str] = field(default_factory=dict)
    metric: str = "MSE"
    axis: str = "round"
    span: tuple[float, float] = (0, 1)
    curve: Curve | None = None
    theory: Curve | None = None
    earlier: dict[str, Curve] = field(default_factory=dict)  # of the methods that have run
    colours: dict[str, str] = field(default_factory=dict)  # of those methods
    colour: str = "#0072b2"  # of `curve`
    by_node: dict[NodeId, Curve] = field(default_factory=dict)
    marks: list[tuple[float, str]] = field(default_factory=list)
    details: dict[NodeId, Detail] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    can_act: bool = False
    has_report: bool = False


def link(a: NodeId, b: NodeId) -> Link:
    return min(a, b), max(a, b)
