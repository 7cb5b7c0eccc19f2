"""The report's figures besides the learning curves: nodes, network, weights, cost and sweep."""

from typing import Any

import networkx as nx
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.ticker import EngFormatter, MaxNLocator

from lmsnet.report.style import (
    COLOURS,
    FAULT,
    HALF,
    INK,
    MARKERS,
    MUTED,
    WIDE,
    Chart,
    add_legend,
    colours,
    new_figure,
    short,
)
from lmsnet.results.result import MethodResult, Result
from lmsnet.text import counted
from lmsnet_node.arrays import Array
from lmsnet_node.protocols.neighbourhood import positions

MOST_NAMED = 24


def _score(result: Result) -> tuple[str, str]:
    """The summary's key for the main figure, and its axis title."""
    if next(iter(result.values())).persistence:
        return "mse_db", "MSE (dB)"
    return f"steady_{result.main_metric}_db", f"steady {result.main_metric.upper()} (dB)"


def _scored(result: Result) -> list[tuple[MethodResult, dict[str, Any]]]:
    """Each method that has a figure, and its look."""
    shades = colours(result)
    return [
        (method, {"color": shades[name], "marker": MARKERS[index % len(MARKERS)], "linestyle": "none"})
        for index, (name, method) in enumerate(result.items())
        if method.summary[_score(result)[0]] is not None
    ]


def per_node(result: Result) -> Chart | None:
    (key, axis_title), scored = _score(result), _scored(result)
    if not scored:
        return None
    names = max((method.entry.sensors for method, _ in scored), key=len)
    figure = new_figure(HALF if len(names) <= 12 else (WIDE[0], 3.4))
    chart = Chart("nodes", "Node by node", "Each node's own figure.", figure, ("method", "node", "sensor", key))
    ax, entries = figure.subplots(), []
    for index, (method, look) in enumerate(scored):
        nodes = list(method.summary["nodes"].values())
        values = np.array([node[key] for node in nodes], float)
        nudge = 0.5 * (index + 0.5) / len(scored) - 0.25
        entries.append(
            (
                ax.plot(np.arange(len(nodes)) + nudge, values, markersize=5 if len(names) < 40 else 2.5, **look)[0],
                method.name,
            )
        )
        chart.rows += [(method.name, k, node["name"], node[key]) for k, node in enumerate(nodes)]
    ax.set(ylabel=axis_title, xlabel="node", xlim=(-0.6, len(names) - 0.4))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(names) <= MOST_NAMED:
        slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if max(map(len, names)) > 3 else {}
        ax.set_xticks(range(len(names)), _distinct_parts(names), **slant)
    add_legend(figure, entries)
    return chart


def _distinct_parts(names: list[str], most: int = 14) -> list[str]:
    """Long names of logger files tend to differ at the end."""
    return [short(name if len(name) <= most else "\u2026" + name[1 - most :]) for name in names]


def network(result: Result) -> Chart:
    method = next((m for m in result.values() if m.plan.method.protocol != "alone"), next(iter(result.values())))
    layout, names = method.plan.layout, method.entry.sensors
    where, edges = _places(method), layout.edges
    struck = {fault["node"] for other in result.values() for fault in other.course.faults} & set(layout.nodes)
    if layout.motion:
        edges = [edge for edge in edges if np.linalg.norm(where[edge[0]] - where[edge[1]]) <= layout.motion.radius]
    caption = (
        f"{counted(len(names), 'node')} and {counted(len(edges), 'link')}{', at the start' * bool(layout.motion)}."
    )
    caption += " Red nodes were killed or paused." * bool(struck)
    figure = new_figure(HALF)
    ax, is_small = figure.subplots(), len(names) <= MOST_NAMED
    ax.add_collection(
        LineCollection([where[edge] for edge in edges], colors=MUTED, linewidths=1 if is_small else 0.5, alpha=0.7)
    )
    faces = [FAULT if k in struck else "#0072b2" for k in layout.nodes]
    ax.scatter(
        where[:, 0],
        where[:, 1],
        s=(300 if len(names) <= 12 else 190) if is_small else max(2400 / len(names), 4),
        c=faces,
        zorder=2,
        edgecolors="white",
    )
    for k, (x, y) in enumerate(where if is_small else []):
        ax.text(x, y, str(k), color="white", ha="center", va="center_baseline", size=8.5, weight="bold")
        if names[k] != str(k) and len(names) <= 12:
            ax.annotate(
                _distinct_parts(names)[k],
                (x, y),
                (0, -12),
                textcoords="offset points",
                ha="center",
                va="top",
                size=8,
                backgroundcolor="white",
                zorder=1.5,
            )
    ax.set_aspect("equal", "datalim")
    ax.margins(0.12)
    ax.set_axis_off()
    rows: list[Any] = [(a, b, names[a], names[b]) for a, b in edges]
    return Chart("network", "Network", caption, figure, ("node_a", "node_b", "sensor_a", "sensor_b"), rows)


def _places(method: MethodResult) -> Array:
    layout = method.plan.layout
    if layout.motion:
        return positions(layout.motion, len(layout.nodes), method.plan.run.seed, 0)
    if method.entry.places:
        return np.array(method.entry.places)
    graph = nx.Graph(layout.graph)
    if len(graph) <= 2 or all(graph.has_edge(k, (k + 1) % len(graph)) for k in graph):
        placed = nx.circular_layout(graph)
    else:
        # Classical scaling of hop distances, which unfolds grids and lines, with a little repulsion after.
        hops = np.array([[lengths[k] for k in layout.nodes] for _, lengths in sorted(nx.shortest_path_length(graph))])
        centring = np.eye(len(graph)) - 1 / len(graph)
        values, vectors = np.linalg.eigh(-centring @ hops**2 @ centring / 2)
        start = vectors[:, :-3:-1] * np.sqrt(abs(values[:-3:-1]))
        start = start / abs(start).max() + 0.01 * np.random.default_rng(0).standard_normal(start.shape)
        placed = dict(zip(layout.nodes, start, strict=True))
        if len(graph) <= MOST_NAMED:
            placed = nx.spring_layout(graph, pos=placed, seed=0)
    return np.array([placed[k] for k in layout.nodes])


def weight_columns(result: Result) -> dict[str, Array]:
    """Each method's weights, averaged over the nodes, beside the references."""
    first = next(iter(result.values()))
    columns = {}
    for name, method in result.items():
        known = method.weights[np.isfinite(method.weights).all(axis=1)]
        if len(known) and method.plan.model.inputs == first.plan.model.inputs:
            columns[name] = known.mean(axis=0)
    if columns and first.fit:
        columns["(batch least squares)"] = first.fit.weights
    signal = first.plan.signal
    is_fixed = signal and signal.kind == "identification" and not signal.drift_var and signal.has_one_truth
    if columns and signal and is_fixed:
        has_flipped = signal.flip_at is not None and signal.flip_at < (first.plan.run.rounds or 0)
        columns["(truth)"] = signal.vector("truth", 0) * (-1 if has_flipped else 1)
    return columns


def weights(result: Result) -> Chart | None:
    columns, model = weight_columns(result), next(iter(result.values())).plan.model
    if not columns:
        return None
    figure, shades = new_figure(HALF if model.taps <= 16 else (WIDE[0], 3.2)), colours(result)
    skipped = int(model.intercept)
    caption = "The last weights, averaged over the nodes" + ", without the intercept" * skipped + "."
    chart = Chart("weights", "Weights", caption, figure, ("method", "input", "real", "imaginary"))
    ax, entries, taps = figure.subplots(), [], np.arange(skipped, model.taps)
    for index, (name, values) in enumerate(columns.items()):
        shown = (abs(values) if model.complex else values.real)[skipped:]
        look: dict[str, Any] = {"color": shades.get(name, INK), "markersize": 4.5 if model.taps <= 40 else 2}
        look["marker"] = MARKERS[index % len(MARKERS)] if name in shades else "_" if name == "(truth)" else "x"
        look["markersize"] *= 3 if name == "(truth)" else 1
        nudge = 0.5 * (index + 0.5) / len(shades) - 0.25 if name in shades else 0
        entries.append((ax.plot(taps + nudge, shown, linestyle="none", **look)[0], name))
        chart.rows += [(name, input_, w.real, w.imag) for input_, w in zip(model.inputs, values, strict=True)]
    ax.axhline(0, color=MUTED, linewidth=0.7)
    ax.set(ylabel="|weight|" if model.complex else "weight", xlim=(skipped - 0.6, model.taps - 0.4))
    if model.taps <= 16:
        slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if model.lagged or model.taps > 10 else {}
        ax.set_xticks(taps, [short(name, 18) for name in model.inputs[skipped:]], **slant)
    else:
        ax.set_xlabel("tap")
    add_legend(figure, entries)
    return chart


def cost(result: Result) -> Chart | None:
    key, axis_title = _score(result)
    scored = [(method, look) for method, look in _scored(result) if method.summary["bytes"] is not None]
    if len(scored) < 2:
        return None
    figure = new_figure(HALF)
    header = ("method", "messages", "bytes", "multiplications_per_sample", key)
    chart = Chart("cost", "Accuracy against bytes sent", "Lower and further left is better.", figure, header)
    ax, entries = figure.subplots(), []
    for method, look in scored:
        entries.append((ax.plot(method.summary["bytes"], method.summary[key], markersize=8, **look)[0], method.name))
        chart.rows.append((method.name, *(method.summary[column] for column in header[1:])))
    ax.set(xlabel="sent by all members", ylabel=axis_title)
    ax.xaxis.set_major_formatter(EngFormatter("B"))
    ax.xaxis.set_major_locator(MaxNLocator(5, min_n_ticks=1, integer=True))
    ax.margins(0.08, 0.12)
    add_legend(figure, entries)
    return chart


def sweep(result: Result) -> Chart | None:
    if "sweep" not in result.summary:
        return None
    (key, axis_title), swept = _score(result), result.summary["sweep"]
    values = list({str(point["value"]): point["value"] for point in swept["points"]}.values())
    is_numeric = all(type(value) in (int, float) for value in values)
    figure = new_figure((WIDE[0], 3.4))
    caption = "Dashed lines are the theory, where one applies." if result.run_folder.kind == "simulate" else ""
    chart = Chart("sweep", f"Sweep of {swept['key']}", caption, figure, ("method", "value", key, f"theory_{key}"))
    ax, entries = figure.subplots(), []
    for index, name in enumerate(dict.fromkeys(point["method"] for point in swept["points"])):
        points = [point for point in swept["points"] if point["method"] == name]
        points = sorted(points, key=lambda point: point["value"]) if is_numeric else points
        summaries = [result[point["name"]].summary for point in points]
        x = [point["value"] if is_numeric else short(str(point["value"]), 18) for point in points]
        own = np.array([s[key] if s["status"] == "ok" else None for s in summaries], float)
        theory = np.array([s.get("predicted", {}).get(key) for s in summaries], float)
        line = ax.plot(x, own, marker=MARKERS[index % len(MARKERS)], color=COLOURS[index % len(COLOURS)])[0]
        ax.plot(x, theory, linestyle=(0, (4, 2)), color=INK, linewidth=0.9)
        entries.append((line, name))
        chart.rows += [(name, *row) for row in zip(x, own, theory, strict=True)]
    if is_numeric and min(values) > 0 and max(values) >= 8 * min(values):
        ax.set_xscale("log")
        ax.minorticks_off()
    if is_numeric and (len(values) <= 12 or ax.get_xscale() == "log"):
        ticks = sorted(values)[:: -(-len(values) // 12)]
        ax.set_xticks(ticks, [f"{value:g}" for value in ticks])
    ax.set(xlabel=short(swept["key"]), ylabel=axis_title)
    add_legend(figure, entries)
    return chart
