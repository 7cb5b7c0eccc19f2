"""The report of one node's own folder."""

from typing import Any

import numpy as np

from lmsnet.report.page import drawn, write_page
from lmsnet.report.style import COLOURS, FAULT, INK, MUTED, WIDE, Chart, add_legend, in_db, new_figure, short
from lmsnet.results import tables
from lmsnet.results.marks import event_cells
from lmsnet.results.node_history import NodeHistory
from lmsnet_node.checkpoint import from_json
from lmsnet_node.runtime import binned_sums

MOST_EVENTS, MOST_STEPS = 200, 500


def write_node_report(history: NodeHistory) -> None:
    folder, summary = history.folder, history.summary
    weights = zip(summary["inputs"], from_json(summary["weights"]), strict=False) if summary["weights"] else ()
    write_page(
        folder.path,
        "node.html.j2",
        title=folder.name,
        summary=tables.node_table(summary),
        findings=folder.damage,
        figures=drawn(folder.path, lambda: filter(None, (_readings(history), _error(history)))),
        weights=tables.TextTable(["input", "weight"], [[name, tables.number(w)] for name, w in weights]),
        events=tables.TextTable(
            ["when (UTC)", "round", "what"], list(map(event_cells, history.events[::-1][:MOST_EVENTS]))
        ),
    )


def _error(history: NodeHistory) -> Chart | None:
    if not history.tally.rounds:
        return None
    means, figure = history.tally.as_means(), new_figure((WIDE[0], 3.0))
    rounds, levels, ax = means[:, -1].cumsum(), in_db(means[:, binned_sums.MSE]), figure.add_subplot()
    ax.plot(rounds, levels, color=COLOURS[0], marker=".", markersize=3)
    for restart in history.restarts:
        ax.axvline(restart, color=MUTED, linestyle=":")
    ax.set(xlabel="rounds in the boots that are kept", ylabel="MSE (dB)")
    caption = "The mean squared error of its predictions." + " Dotted lines are restarts." * bool(history.restarts)
    return Chart(
        "error", "Prediction error", caption, figure, ["round", "mse_db"], list(zip(rounds, levels, strict=True))
    )


def _readings(history: NodeHistory) -> Chart | None:
    steps = history.steps[-MOST_STEPS:]
    columns = [
        [x if isinstance(x := step.get(key), float) else np.nan for step in steps] for key in ("target", "prediction")
    ]
    target, prediction = np.array(columns).reshape(2, -1)
    if not np.isfinite(target).any():
        return None
    figure, at = new_figure((WIDE[0], 3.3)), np.arange(1 - len(steps), 1)
    ax, is_odd = figure.add_subplot(), np.array([bool(step.get("anomaly")) for step in steps])
    usual = target[np.isfinite(target) & ~np.array([bool(step.get("refused")) for step in steps])]
    shown = target.clip(usual.min() - np.ptp(usual), usual.max() + np.ptp(usual)) if len(usual) else target
    lines = [
        (ax.plot(at, shown, color=INK, linewidth=1)[0], "reading"),
        (ax.plot(at, prediction, color=COLOURS[0], linestyle="--", linewidth=1)[0], "prediction"),
        (ax.plot(at[is_odd], shown[is_odd], "x", color=FAULT)[0], "anomaly"),
    ]
    ax.set_xlabel(f"steps before {short(str(steps[-1].get('time')), 40)}")
    add_legend(figure, lines)
    rows: list[Any] = [(str(step.get("time")), *pair) for step, *pair in zip(steps, target, prediction, strict=True)]
    caption = "Its latest steps. A wild reading is drawn at the edge."
    return Chart("readings", "Readings and predictions", caption, figure, ["time", "target", "prediction"], rows)
