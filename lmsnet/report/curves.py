"""Learning curves: theory, simulation and measurement on one plot, with the faults marked."""

from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from lmsnet.report.style import FAULT, INK, MUTED, WIDE, Chart, add_legend, colours, in_db, new_figure, short
from lmsnet.results.error_sums import METRICS, plotted_width
from lmsnet.results.result import MEASURED, PREDICTED, REPLAYED, SIMULATED, Analysis, MethodResult
from lmsnet_node.faults.kinds import Delay, ProcessFault, Slow

LOOKS: dict[str, dict[str, Any]] = {
    MEASURED: {"linewidth": 1.1},
    REPLAYED: {"linewidth": 1.1},
    SIMULATED: {"linewidth": 1.2},
    PREDICTED: {"linewidth": 1.2, "linestyle": (0, (4, 2))},
}
WORDS = {MEASURED: "measured", REPLAYED: "replayed", SIMULATED: "simulated", PREDICTED: "theory"}
MOST_LABELS, MOST_PANELS = 6, 12


def _sources(method: MethodResult) -> list[str]:
    return [source for source, run in method.runs.items() if run.sums.windows[run.counted].any()]


def _draw_method(
    ax: Axes, method: MethodResult, metric: str, colour: Any, theory_colour: Any
) -> Iterator[tuple[Artist, str]]:
    for source in _sources(method):
        rounds, values = method.plotted(source, metric)
        band = method.band(metric) if source == SIMULATED else None
        if band is not None:
            # Beside a measurement the band stands for the simulation, so it needs a visible edge.
            yield ax.fill_between(rounds, *in_db(band), color=colour, alpha=0.3, linewidth=1.2), source
        if band is None or method.main == SIMULATED:
            is_overlay = source != method.main
            alpha = 0.45 if is_overlay and source == SIMULATED else 1.0
            shade = theory_colour if is_overlay and source == PREDICTED else colour
            order = 3 if source == PREDICTED else 2
            yield ax.plot(rounds, in_db(values), color=shade, alpha=alpha, zorder=order, **LOOKS[source])[0], source


def _fault_marks(method: MethodResult) -> list[tuple[int, str]]:
    plan = method.plan
    marks = [(fault["round"], f"{fault['kind']} {fault['node']}") for fault in method.run.faults]
    for fault in plan.faults:
        if not fault.is_a(ProcessFault) and (fault.round or fault.until):
            marks.append((fault.round, fault.kind if fault.node is None else f"{fault.kind} {fault.node}"))
            marks += [(fault.until, f"{fault.kind} ends")] if fault.until else []
    for round_, word in ((plan.signal and plan.signal.flip_at, "flip"), (plan.run.recall_from, "recall")):
        marks += [(round_, word)] if round_ else []
    return sorted(mark for mark in marks if mark[0] <= (plan.run.rounds or 0))


def _common_marks(methods: list[MethodResult], rounds: int) -> list[tuple[int, str]]:
    """Methods meet one fault in slightly different rounds, and it is marked once. Lone nodes share no round."""
    marks: list[tuple[int, str]] = []
    for method in sorted(methods, key=lambda method: not method.plan.method.co_operates):
        marks += [
            (round_, word)
            for round_, word in _fault_marks(method)
            if not any(word == other and abs(round_ - at) < rounds / 15 for at, other in marks)
        ]
    return sorted(marks)


def _mark_faults(ax: Axes, marks: list[tuple[int, str]], rounds: int, with_words: bool) -> None:
    last_word_at = -np.inf
    for round_, word in marks:
        colour = MUTED if word == "recall" else FAULT
        ax.axvline(round_, color=colour, linewidth=0.8, linestyle=":", zorder=1)
        if with_words and len(marks) <= 4 * MOST_LABELS and round_ - last_word_at > rounds / 55:
            last_word_at = round_
            where = ax.get_xaxis_transform()
            ax.text(
                round_, 0.99, word + " ", transform=where, rotation=90, ha="right", va="top", color=colour, size=8.5
            )


def draw_on(ax: Axes | None, result: Analysis, metric: str) -> Axes:
    """For the Python API: on the user's axis, in the user's style."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots()[1]
    with matplotlib.rc_context({"text.parse_math": False}):
        for name, method in result.items():
            colour = colours(result)[name]
            shown = f" {name}" if name.startswith("_") else name  # matplotlib hides labels that start with _
            for source, artist in {s: a for a, s in _draw_method(ax, method, metric, colour, colour)}.items():
                artist.set_label(f"{short(shown)}, {WORDS[source]}")
        _finish(ax, list(result.values()), metric, with_words=True)
        if ax.get_legend_handles_labels()[0]:
            ax.legend(fontsize="small")
    return ax


def _finish(ax: Axes, methods: list[MethodResult], metric: str, with_words: bool) -> None:
    rounds = max(method.plan.run.rounds or 1 for method in methods)
    _mark_faults(ax, _common_marks(methods, rounds), rounds, with_words)
    ax.set(xlabel="round", ylabel=f"{metric.upper()} (dB)", xlim=(0, rounds))


def _key(methods: list[MethodResult], metric: str) -> list[tuple[Artist, str]]:
    sources = {source for method in methods for source in _sources(method)}
    key: list[tuple[Artist, str]] = []
    for source in (source for source in LOOKS if source in sources):
        if source == SIMULATED and any(method.band(metric) is not None for method in methods):
            key.append((Patch(color=INK, alpha=0.25), "simulated, 95% band"))
        elif len(sources) > 1:
            faint = source == SIMULATED and source != methods[0].main
            key.append((Line2D([], [], color=INK, alpha=0.45 if faint else 1, **LOOKS[source]), WORDS[source]))
    return key


def learning_curves(result: Analysis) -> Chart:
    figure, metric, shades = new_figure(WIDE), result.main_metric, colours(result)
    ax, methods = figure.subplots(), list(result.values())
    header = ("method", "source", "round", *(f"{m}_db" for m in METRICS), f"{metric}_low_db", f"{metric}_high_db")
    width = plotted_width(methods[0].plan)
    caption = (
        "The mean over live nodes"
        + " that are scored" * bool(methods[0].plan.run.score_nodes)
        + (f", in windows of {width} rounds." if width > 1 else ".")
    )
    chart = Chart("learning-curves", "Learning curves", caption, figure, header)
    entries: list[tuple[Artist, str]] = []
    for method in methods:
        colour = shades[method.name]
        darker = 0.6 * np.array(matplotlib.colors.to_rgb(colour))
        if list(_draw_method(ax, method, metric, colour, darker)):
            entries.append((Line2D([], [], color=colour, linewidth=2.5), method.name))
        for source in _sources(method):
            columns = [in_db(method.plotted(source, m)[1]) for m in METRICS]
            band = method.band(metric) if source == SIMULATED else None
            bounds = np.full((2, len(columns[0])), np.nan) if band is None else in_db(band)
            points = zip(method.plotted(source, metric)[0], *columns, *bounds, strict=True)
            chart.rows += [(method.name, WORDS[source], *point) for point in points]
    if naive := methods[0].persistence:
        rounds, values = naive.curve("mse", methods[0].plan.layout.nodes, width)
        entries.append((ax.plot(rounds, in_db(values), color=INK, linewidth=0.8, linestyle=":")[0], "persistence"))
        chart.rows += [("persistence", "baseline", *point) for point in zip(rounds, in_db(values), strict=True)]
    _finish(ax, methods, metric, with_words=True)
    if entries:
        add_legend(figure, entries + _key(methods, metric))
    return chart


def against_time(result: Analysis) -> Chart | None:
    """Where rounds take methods different times, their count is not the measure of speed."""
    timed = [(method, method.run.seconds) for method in result.values() if method.run.seconds is not None]
    if not any(m.plan.faults_of(Slow) or m.plan.faults_of(Delay) or m.plan.method.runs_free for m, _ in timed):
        return None
    figure, metric, shades = new_figure(WIDE), result.main_metric, colours(result)
    caption = f"The {WORDS[result.first.main]} learning curves, by the time that their rounds took."
    chart = Chart("against-time", "Against time", caption, figure, ("method", "seconds", f"{metric}_db"))
    ax, entries = figure.subplots(), []
    for method, seconds in timed:
        levels = in_db(method.plotted(method.main, metric)[1])
        entries.append((ax.plot(seconds, levels, color=shades[method.name])[0], method.name))
        chart.rows += [(method.name, *point) for point in zip(seconds, levels, strict=True)]
    ax.set(xlabel="seconds", ylabel=f"{metric.upper()} (dB)", xlim=(0, None))
    add_legend(figure, entries)
    return chart


def running_gain(result: Analysis) -> Chart | None:
    """Errors on real data rise and fall together, which hides the differences between methods."""
    scored = [(method, method.persistence) for method in result.values() if method.persistence and _sources(method)]
    if not scored:
        return None
    figure, shades = new_figure((WIDE[0], 3.0)), colours(result)
    caption = "How much less squared error than persistence, from the start up to each round. Higher is better."
    chart = Chart("gain", "Gain over persistence", caption, figure, ("method", "round", "gain_db"))
    ax, entries, later = figure.subplots(), [], [0.0]
    for method, naive in scored:
        rounds, own = method.plotted(method.main, "mse")
        _, baseline = naive.curve("mse", method.run.counted, plotted_width(method.plan))
        known = np.isfinite(own + baseline)
        gain = in_db(baseline[known].cumsum()) - in_db(own[known].cumsum())
        entries.append((ax.plot(rounds[known], gain, color=shades[method.name], linewidth=1.6)[0], method.name))
        chart.rows += [(method.name, *point) for point in zip(rounds[known], gain, strict=True)]
        later += [value for value in gain[len(gain) // 10 :] if np.isfinite(value)]
    ax.axhline(0, color=INK, linewidth=0.8, linestyle=":")
    ax.set(
        xlabel="round", ylabel="dB", ylim=(min(later) - 0.5, max(later) + 0.5), xlim=(0, scored[0][0].plan.run.rounds)
    )
    add_legend(figure, entries)
    return chart


def steady_panels(result: Analysis) -> Chart | None:
    """Where there is something to compare, each method gets a close-up of its floor."""
    methods = [method for method in result.values() if len(_sources(method)) > 1][:MOST_PANELS]
    if not methods or result.main_metric != "msd":
        return None
    columns = len(methods) if len(methods) <= 3 else 2 if len(methods) == 4 else 3
    rows = -(-len(methods) // columns)
    figure, shades = new_figure((WIDE[0], 2.0 * rows + 0.7)), colours(result)
    caption = "The same curves, near the level at which they settle."
    chart = Chart("close-ups", "Method by method", caption, figure, ("method", "source", "round", "msd_db"))
    for index, method in enumerate(methods):
        ax = figure.add_subplot(rows, columns, index + 1)
        list(_draw_method(ax, method, "msd", shades[method.name], INK))
        _finish(ax, [method], "msd", with_words=False)
        late = []
        for source in _sources(method):
            rounds, values = method.plotted(source, "msd")
            late += list(in_db(values[rounds >= (method.plan.steady_from or 0)]))
            chart.rows += [(method.name, WORDS[source], *point) for point in zip(rounds, in_db(values), strict=True)]
        if np.isfinite(late).any():
            ax.set_ylim(np.nanmin(late) - 2, np.nanmax(late) + 6)
        ax.set(title=short(method.name), ylabel="" if index % columns else "MSD (dB)")
        ax.set_xlabel("round" if index >= len(methods) - columns else "")
    add_legend(figure, _key(methods, "msd"))
    return chart
