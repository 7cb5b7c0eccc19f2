"""The report's figures that compare methods: nodes, weights, cost and gain."""

from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator

from lmsnet.report.style import (
    HALF,
    INK,
    MOST_NAMED,
    MUTED,
    WIDE,
    Chart,
    Look,
    add_legend,
    distinct_parts,
    in_db,
    looks,
    marked,
    new_figure,
    score_of,
    short,
)
from lmsnet.results.error_sums import plotted_width
from lmsnet.results.result import Analysis, MethodResult
from lmsnet_node.arrays import Array
from lmsnet_node.settings.run import NETWORK


def _scored(result: Analysis) -> list[tuple[MethodResult, Look]]:
    """Each method that has a figure, and its look."""
    by_name, key = looks(result), score_of(result)[0]
    return [(m, by_name[name] | {"linestyle": "none"}) for name, m in result.items() if m.summary[key] is not None]


def per_node(result: Analysis) -> Chart | None:
    (key, axis_title), scored = score_of(result), _scored(result)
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
        (dots,) = ax.plot(np.arange(len(nodes)) + nudge, values, **look | {"markersize": 5 if len(names) < 40 else 2.5})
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
    if not (columns and signal and signal.kind == "identification") or signal.drift_var or len(signal.flips) > 1:
        return columns
    if signal.has_one_truth or first.plan.run.score_against == NETWORK:
        has_flipped = any(round_ < (first.plan.run.rounds or 0) for round_ in signal.flips)
        columns["(truth)"] = signal.optimum * (-1 if has_flipped else 1)
    return columns


def weights(result: Analysis) -> Chart | None:
    columns, model = weight_columns(result), result.first.plan.model
    if not columns:
        return None
    figure, shades = new_figure(HALF if model.taps <= 16 else (WIDE[0], 3.2)), looks(result)
    skipped = int(model.intercept)
    caption = "The last weights, averaged over the nodes" + (", without the intercept." if skipped else ".")
    chart = Chart("weights", "Weights", caption, figure, ("method", "input", "real", "imaginary"))
    ax, entries, taps = figure.subplots(), [], np.arange(skipped, model.taps)
    for index, (name, values) in enumerate(columns.items()):
        shown = (abs(values) if model.complex else values.real)[skipped:]
        look: Look = shades.get(name, {"color": INK, "marker": "x"}) | {"markersize": 4.5 if model.taps <= 40 else 2}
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
    key, axis_title = score_of(result)
    scored = [(method, look) for method, look in _scored(result) if method.summary["bits"] is not None]
    if len(scored) < 2:
        return None
    figure = new_figure(HALF)
    header = ("method", "messages", "bytes", "multiplications_per_sample", key, "bits")
    chart = Chart(
        "cost",
        "Accuracy against bits sent",
        "Lower and further left is better. Only methods with a figure are drawn.",
        figure,
        header,
    )
    ax, entries = figure.subplots(), {}
    for method, look in scored:
        size = 8 if len(scored) < 12 else 5
        entries[method.own_name] = ax.plot(method.summary["bits"], method.summary[key], **look | {"markersize": size})[
            0
        ]
        chart.rows.append((method.name, *(method.summary[column] for column in header[1:])))
    ax.set(xlabel="bits sent by all nodes", ylabel=axis_title)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.xaxis.set_major_locator(MaxNLocator(4, min_n_ticks=1, integer=True))
    ax.margins(0.08, 0.12)
    add_legend(figure, zip(entries.values(), entries, strict=True))
    return chart


def running_gain(result: Analysis) -> Chart | None:
    """Errors on real data rise and fall together, which hides the differences between methods."""
    scored = [(method, method.persistence) for method in result.values() if method.persistence and method.sources]
    if not scored:
        return None
    figure = new_figure((WIDE[0], 3.0))
    caption = "How much less squared error than persistence, from the start up to each round. Higher is better."
    chart = Chart("gain", "Gain over persistence", caption, figure, ("method", "round", "gain_db"))
    ax, entries, later = figure.subplots(), [], [0.0]
    for method, naive in scored:
        rounds, own = method.plotted(method.main, "mse")
        _, baseline = naive.curve("mse", method.run.counted, plotted_width(method.plan))
        known = np.isfinite(own + baseline)
        gain = in_db(baseline[known].cumsum()) - in_db(own[known].cumsum())
        entries.append(
            (
                ax.plot(
                    rounds[known],
                    gain,
                    **looks(result)[method.name],
                    markevery=marked(len(gain), looks(result)[method.name]),
                )[0],
                method.name,
            )
        )
        chart.rows += [(method.name, *point) for point in zip(rounds[known], gain, strict=True)]
        later += [value for value in gain[len(gain) // 10 :] if np.isfinite(value)]
    ax.axhline(0, color=INK, linewidth=0.8, linestyle=":")
    ax.set(
        xlabel="round", ylabel="dB", ylim=(min(later) - 0.5, max(later) + 0.5), xlim=(0, scored[0][0].plan.run.rounds)
    )
    add_legend(figure, entries)
    return chart
