"""The report's figures that compare methods: nodes, weights, cost and sweep."""

from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator

from lmsnet.report.style import (
    COLOURS,
    HALF,
    INK,
    MARKERS,
    MOST_NAMED,
    MUTED,
    WIDE,
    Chart,
    add_legend,
    colours,
    distinct_parts,
    new_figure,
    short,
)
from lmsnet.results.result import Analysis, MethodResult
from lmsnet_node.arrays import Array


def _score(result: Analysis) -> tuple[str, str]:
    """The summary's key for the main figure, and its axis title."""
    if result.first.persistence:
        return "mse_db", "MSE (dB)"
    return f"steady_{result.main_metric}_db", f"steady {result.main_metric.upper()} (dB)"


def _scored(result: Analysis) -> list[tuple[MethodResult, dict[str, Any]]]:
    """Each method that has a figure, and its look."""
    shades = colours(result)
    return [
        (method, {"color": shades[name], "marker": MARKERS[index % len(MARKERS)], "linestyle": "none"})
        for index, (name, method) in enumerate(result.items())
        if method.summary[_score(result)[0]] is not None
    ]


def per_node(result: Analysis) -> Chart | None:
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
        (dots,) = ax.plot(np.arange(len(nodes)) + nudge, values, markersize=5 if len(names) < 40 else 2.5, **look)
        entries.append((dots, method.name))
        chart.rows += [(method.name, k, node["name"], node[key]) for k, node in enumerate(nodes)]
    ax.set(ylabel=axis_title, xlabel="node", xlim=(-0.6, len(names) - 0.4))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(names) <= MOST_NAMED:
        slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if max(map(len, names)) > 3 else {}
        ax.set_xticks(range(len(names)), distinct_parts(names), **slant)
    add_legend(figure, entries)
    return chart


def weight_columns(result: Analysis) -> dict[str, Array]:
    """Each method's weights, averaged over the nodes, beside the references."""
    first = result.first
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


def weights(result: Analysis) -> Chart | None:
    columns, model = weight_columns(result), result.first.plan.model
    if not columns:
        return None
    figure, shades = new_figure(HALF if model.taps <= 16 else (WIDE[0], 3.2)), colours(result)
    skipped = int(model.intercept)
    caption = "The last weights, averaged over the nodes" + (", without the intercept." if skipped else ".")
    chart = Chart("weights", "Weights", caption, figure, ("method", "input", "real", "imaginary"))
    ax, entries, taps = figure.subplots(), [], np.arange(skipped, model.taps)
    for index, (name, values) in enumerate(columns.items()):
        shown = (abs(values) if model.complex else values.real)[skipped:]
        look: dict[str, Any] = {"color": shades.get(name, INK), "markersize": 4.5 if model.taps <= 40 else 2}
        look["marker"] = MARKERS[index % len(MARKERS)] if name in shades else "x"
        if name == "(truth)":
            look |= {"marker": "_", "markersize": 3 * look["markersize"]}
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


def cost(result: Analysis) -> Chart | None:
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


def sweep(result: Analysis) -> Chart | None:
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
