"""What running nodes answer, as text."""

from collections.abc import Mapping
from typing import Any

from lmsnet.basics.text import percent
from lmsnet.results.tables import ABSENT, TextTable, count, level, number
from lmsnet_node.graph import NodeId, as_written, label
from lmsnet_node.runtime.status import SOUND, UNREACHABLE, NodeStatus

Nodes = Mapping[NodeId, NodeStatus]
Addresses = Mapping[NodeId, object]


def health_table(nodes: Nodes, addresses: Addresses) -> TextTable:
    columns: dict[str, Any] = {
        "up": lambda node: duration(node.uptime_s),
        "boots": lambda node: count(node.boots),
        "round": lambda node: count(node.round),
        "MSE dB": lambda node: level(node.mse_db),
    }
    if any(node.left_out for node in nodes.values()):
        columns["rows left out"] = lambda node: percent(node.left_out) if node.left_out else ABSENT
    if any(node.sensor for node in nodes.values()):
        columns |= {
            "read": lambda node: (
                f"{duration(node.silent_s)} ago" if node.last and node.silent_s is not None else ABSENT
            ),
            "reading": lambda node: _of_last(node, "target") + "!" * bool(node.last and node.last.get("anomaly")),
            "forecast": lambda node: _of_last(node, "forecast"),
        }
    columns["neighbours"] = _neighbours
    rows = [
        [str(as_written(k)), str(addresses[k]), node.status]
        + [ABSENT if node.status == UNREACHABLE else cell(node) for cell in columns.values()]
        for k, node in nodes.items()
    ]
    return TextTable(["node", "address", "status", *columns], rows)


def troubles(nodes: Nodes, addresses: Addresses) -> list[str]:
    unwell = {k: node for k, node in nodes.items() if node.status not in SOUND}
    return [f"{label(k)} at {addresses[k]} is {node.status}: {node.reason}" for k, node in unwell.items()]


def duration(seconds: float) -> str:
    length, unit = next(((n, u) for n, u in ((86_400, "d"), (3600, "h"), (60, "min")) if seconds >= 2 * n), (1, "s"))
    return f"{seconds / length:.0f} {unit}"


def _of_last(node: NodeStatus, key: str) -> str:
    value = (node.last or {}).get(key)
    return number(value) if isinstance(value, int | float) else ABSENT


def _neighbours(node: NodeStatus) -> str:
    """Those that it does not hear, or bars, are marked."""
    marks = {
        k: "" if p.alive and not p.barred else " (barred)" if p.alive else " (gone)" for k, p in node.peers.items()
    }
    if len(marks) > 8:
        return f"{sum(not mark for mark in marks.values())} of {len(marks)}"
    return ", ".join(f"{as_written(k)}{mark}" for k, mark in marks.items()) or ABSENT
