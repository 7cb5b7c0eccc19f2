"""Draws the network."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from lmsnet.basics.text import counted
from lmsnet.report.style import (
    COLOURS,
    FAULT,
    HALF,
    MOST_NAMED,
    MUTED,
    Chart,
    distinct_parts,
    new_figure,
)
from lmsnet.results.places import places_of
from lmsnet.results.result import Analysis
from lmsnet_node.arrays import Array

MOST_SPELT_OUT = 12


def network(result: Analysis) -> Chart:
    method = next((m for m in result.values() if m.plan.method.co_operates), result.first)
    layout, names = method.plan.layout, method.entry.sensors
    where, edges = places_of(method.entry), layout.edges
    struck = {fault["node"] for other in result.values() for fault in other.run.faults if "peer" not in fault}
    struck &= set(layout.nodes)
    if layout.motion:
        edges = [edge for edge in edges if np.linalg.norm(where[edge[0]] - where[edge[1]]) <= layout.motion.radius]
    caption = f"{counted(len(names), 'node')} and {counted(len(edges), 'link')}"
    caption += ", at the start." if layout.motion else "."
    if struck:
        caption += " Red nodes were killed or paused."

    figure = new_figure(HALF)
    ax, is_small = figure.subplots(), len(names) <= MOST_NAMED
    links = [where[edge] for edge in edges]
    ax.add_collection(LineCollection(links, colors=MUTED, linewidths=1 if is_small else 0.5, alpha=0.7))
    faces = [FAULT if k in struck else COLOURS[0] for k in layout.nodes]
    ax.scatter(where[:, 0], where[:, 1], s=_dot_area(len(names)), c=faces, zorder=2, edgecolors="white")
    if is_small:
        _label(ax, where, names)
    ax.set_aspect("equal", "datalim")
    ax.margins(0.12)
    ax.set_axis_off()
    rows: list[Any] = [(a, b, names[a], names[b]) for a, b in edges]
    return Chart("network", "Network", caption, figure, ("node_a", "node_b", "sensor_a", "sensor_b"), rows)


def _dot_area(nodes: int) -> float:
    if nodes > MOST_NAMED:
        return max(2400 / nodes, 4)
    return 300 if nodes <= MOST_SPELT_OUT else 190


def _label(ax: Axes, where: Array, names: list[str]) -> None:
    below: dict[str, Any] = {"xytext": (0, -12), "textcoords": "offset points", "ha": "center", "va": "top"}
    for node, ((x, y), name) in enumerate(zip(where, distinct_parts(names), strict=True)):
        ax.text(x, y, str(node), color="white", ha="center", va="center_baseline", size=8.5, weight="bold")
        if name != str(node) and len(names) <= MOST_SPELT_OUT:
            ax.annotate(name, (x, y), size=8, backgroundcolor="white", zorder=1.5, **below)
