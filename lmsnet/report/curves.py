"""Learning curves: theory, simulation and measurement on one plot, with the faults marked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, NullFormatter

from lmsnet.report.style import (
    DASHED,
    FAULT,
    INK,
    MARKERS,
    MUTED,
    WIDE,
    Chart,
    Look,
    Panels,
    add_legend,
    in_db,
    is_narrow,
    looks,
    marked,
    new_figure,
    short,
    symbol,
)
from lmsnet.report.sweeps import by_panel, swept_values, written
from lmsnet.results.error_sums import METRICS, STEADY, plotted_width
from lmsnet.results.marks import fault_marks
from lmsnet.results.result import AXES, MEASURED, PREDICTED, REPLAYED, SIMULATED, Analysis, MethodResult
from lmsnet_node.arrays import Array
from lmsnet_node.errors import require, require_choice, require_range

MOST_WORDS = 24
WORDS = {MEASURED: "measured", REPLAYED: "replayed", SIMULATED: "simulated", PREDICTED: "theory"}
AXIS_TITLES = {"rounds": "round", "bits": "bits sent by all nodes", "seconds": "seconds", "samples": "samples per node"}
LACKING = {
    "bits": "theory counts no bits; use simulate or run",
    "seconds": "its rounds took no time; use run, or simulate with rate_hz",
}
FAINT: dict[str, Any] = {"linewidth": 0.6, "alpha": 0.4, "zorder": 1.8}  # one measured trial beside the mean of many
MOST_PANELS, MOST_CURVES = 24, 8


def mark_faults(ax: Axes, methods: list[MethodResult], rounds: int, with_words: bool) -> None:
    marks, last_word_at = _common_marks(methods, rounds), -np.inf
    for round_, word in marks:
        colour = MUTED if word == "recall" else FAULT
        ax.axvline(round_, color=colour, linewidth=0.8, linestyle=":", zorder=1)
        if with_words and len(marks) <= MOST_WORDS and round_ - last_word_at > rounds / 55:
            last_word_at, where = round_, ax.get_xaxis_transform()
            ax.text(
                round_, 0.99, word + " ", transform=where, rotation=90, ha="right", va="top", color=colour, size="small"
            )


def _common_marks(methods: list[MethodResult], rounds: int) -> list[tuple[int, str]]:
    """Methods meet one fault in slightly different rounds, and it is marked once. Lone nodes share no round."""
    marks: list[tuple[int, str]] = []
    for method in sorted(methods, key=lambda method: not method.plan.method.co_operates):
        marks += [
            (round_, word)
            for round_, word in fault_marks(method.plan, method.run.faults)
            if not any(word == other and abs(round_ - at) < rounds / 15 for at, other in marks)
        ]
    return sorted(marks)


@dataclass(frozen=True)
class View:
    """What a plot's axes show."""

    metric: str
    against: str
    smooth: int = 1  # rounds

    @classmethod
    def of(cls, result: Analysis, metric: str | None = None, against: str = "rounds", smooth: int = 1) -> "View":
        require_choice("metric", metric or result.main_metric, METRICS)
        require_choice("against", against, AXES)
        require_range("smooth", smooth, 1)
        view = cls(metric or result.main_metric, against, smooth)
        for method in (method for method in result.values() if method.sources):
            require(method.has_truth or view.metric == "mse", f"{method.name} has no {metric}, as the truth is unknown")
            is_known = np.isfinite(view.curve(method, method.main)[0]).any()
            require(is_known, f"{method.name} cannot be drawn against {against}: {LACKING.get(against)}")
        return view

    def curve(self, method: MethodResult, source: str) -> tuple[Any, Any]:
        rounds, values = method.plotted(source, self.metric)
        return method.axis(self.against, rounds, source), self.levels(method, values)

    def levels(self, method: MethodResult, values: Array) -> Array:
        """In dB. The moving mean is centred, and narrows towards the ends."""
        at, half = np.arange(len(values)), self.smooth // plotted_width(method.plan) // 2
        reach = np.minimum(np.minimum(at, at[::-1]), half)
        windows = np.where(abs(at[:, None] - at) <= reach[:, None], values, np.nan) if half else values[:, None]
        return in_db(np.nansum(windows, axis=1) / np.maximum(np.isfinite(windows).sum(axis=1), 1))

    def draw(
        self, ax: Axes, method: MethodResult, look: Look, theory_colour: Any = None
    ) -> Iterator[tuple[Artist, str]]:
        """The markers go on the most telling curve, and lie apart from those of the other methods."""
        sources, colour = method.sources, look["color"]
        leading = SIMULATED if SIMULATED in sources else method.main
        for source in sources:
            x, levels = self.curve(method, source)
            style: dict[str, Any] = {"color": colour, "linewidth": 1.1}
            if source == PREDICTED:
                style |= {
                    "linestyle": DASHED,
                    "zorder": 3,
                    "color": colour if theory_colour is None or source == leading else theory_colour,
                }
            if source == leading:
                style |= look | {"markevery": marked(len(x), look, self.against == "bits")}
            elif source == MEASURED:
                style |= FAINT
            if self.against == "bits" and not x.any():  # it sends nothing, so its steady level holds for any budget
                if source == leading:
                    run = method.runs[source]
                    level = run.sums.levels(run.counted, STEADY)[METRICS.index(self.metric)]
                    yield ax.axhline(np.nan if level is None else level, color=colour, linestyle=":"), source
                continue
            if source == SIMULATED and (band := method.band(self.metric)) is not None:
                low, high = (self.levels(method, edge) for edge in band)
                ax.fill_between(x, low, high, color=colour, alpha=0.25, linewidth=0)
            yield ax.plot(x, levels, **style)[0], source

    def finish(self, ax: Axes, methods: list[MethodResult], with_words: bool) -> None:
        ax.set(xlabel=AXIS_TITLES[self.against], ylabel=f"{self.metric.upper()} (dB)")
        if self.against == "rounds":
            rounds = max(method.plan.run.rounds or 1 for method in methods)
            mark_faults(ax, methods, rounds, with_words)
            ax.set_xlim(0, rounds)
        elif self.against == "bits":
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
            ax.xaxis.set_minor_formatter(NullFormatter())
            ax.margins(x=0)
        else:
            ax.set_xlim(0, None)

    def key(self, methods: list[MethodResult]) -> list[tuple[Artist, str]]:
        sources = {source for method in methods for source in method.sources}
        styles: dict[str, Look] = {MEASURED: FAINT if SIMULATED in sources else {}, PREDICTED: {"linestyle": DASHED}}
        key: list[tuple[Artist, str]] = [
            (Line2D([], [], color=INK, **styles.get(source, {})), word)
            for source, word in WORDS.items()
            if source in sources and len(sources) > 1
        ]
        has_band = any(method.band(self.metric) is not None for method in methods)
        return [*key, (Patch(color=INK, alpha=0.25, linewidth=0), "simulated, 95% band")] if has_band else key

    def chart(self, result: Analysis, figure: Any, caption: str = "") -> Chart:
        """With the numbers of all methods."""
        first, metric = result.first, self.metric
        width = plotted_width(first.plan)
        scope = "The mean over live nodes" + " that are scored" * bool(first.plan.run.score_nodes)
        caption = scope + (f", in windows of {width} rounds. " if width > 1 else ". ") + caption
        x_name = "round" if self.against == "rounds" else self.against
        header = ("method", "source", x_name, *(f"{m}_db" for m in METRICS), f"{metric}_low_db", f"{metric}_high_db")
        name = {"rounds": "learning-curves", "seconds": "against-time"}.get(self.against, f"against-{self.against}")
        chart = Chart(name, name.replace("-", " ").capitalize(), caption.strip(), figure, header)
        for method in result.values():
            for source in method.sources:
                columns = [in_db(method.plotted(source, m)[1]) for m in METRICS]
                band = method.band(metric) if source == SIMULATED else None
                bounds = np.full((2, len(columns[0])), np.nan) if band is None else in_db(band)
                points = zip(self.curve(method, source)[0], *columns, *bounds, strict=True)
                chart.rows += [(method.name, WORDS[source], *point) for point in points]
        return chart


def draw_on(ax: Axes | None, result: Analysis, metric: str | None, against: str) -> Axes:
    """For the Python API: on the user's axis, in the user's style."""
    view = View.of(result, metric, against)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots()[1]
    with matplotlib.rc_context({"text.parse_math": False}):
        for name, method in result.items():
            shown = f" {name}" if name.startswith("_") else name  # matplotlib hides labels that start with _
            for artist, source in view.draw(ax, method, looks(result, by_point=True)[name]):
                artist.set_label(f"{short(shown, 40)}, {WORDS[source]}")
        view.finish(ax, list(result.values()), with_words=True)
        if ax.get_legend_handles_labels()[0]:
            ax.legend(fontsize="small")
    return ax


def learning_curves(result: Analysis, metric: str | None = None, against: str = "rounds", smooth: int = 1) -> Chart:
    view, methods = View.of(result, metric, against, smooth), list(result.values())
    if len(methods) > len(result.by_method):
        return _of_sweep(result, view)
    figure, by_name = new_figure(WIDE), looks(result)
    chart, ax = view.chart(result, figure), figure.subplots()
    entries: list[tuple[Artist, str]] = []
    for method in methods:
        look = by_name[method.name]
        darker = 0.6 * np.array(matplotlib.colors.to_rgb(look["color"]))
        if drawn := list(view.draw(ax, method, look, darker)):
            is_level = against == "bits" and len(drawn) == 1 and not method.summary["bits"]
            entries.append((drawn[0][0] if is_level else Line2D([], [], **look), method.name))
    if (naive := methods[0].persistence) and (view.metric, against) == ("mse", "rounds"):
        rounds, values = naive.curve("mse", methods[0].plan.layout.nodes, plotted_width(methods[0].plan))
        entries.append(
            (
                ax.plot(rounds, view.levels(methods[0], values), color=INK, linewidth=0.8, linestyle=":")[0],
                "persistence",
            )
        )
        chart.rows += [("persistence", "baseline", *point) for point in zip(rounds, in_db(values), strict=True)]
    view.finish(ax, methods, with_words=True)
    if entries:
        add_legend(figure, entries + view.key(methods))
    return chart


def _of_sweep(result: Analysis, view: View) -> Chart:
    """A panel for each method, with a curve for each value of the first key."""
    swept, *others = result.run_folder.swept_keys
    titled, per_method = (
        by_panel(result, others),
        max(min(3, (4 if is_narrow() else MOST_PANELS) // len(result.by_method)), 1),
    )
    of_methods = (
        [title for title, points in titled.items() if points[0].own_name == name] for name in result.by_method
    )
    titles = [title for of_method in of_methods for title in _spread(of_method, per_method)][:MOST_PANELS]
    values = _spread(every := swept_values(result, swept), MOST_CURVES)
    shades = matplotlib.colormaps["viridis"](np.linspace(0, 0.8, len(values)))
    by_value: list[Look] = [
        {"color": tuple(shade), "marker": marker, "markersize": 3.5}
        for shade, marker in zip(shades, MARKERS, strict=False)
    ]

    panels = Panels(len(titles), height=2.1, shares_axes=True)
    is_partial = len(titles) < len(titled) or len(values) < len(every)
    chart = view.chart(result, panels.figure, "Only some points of the sweep are drawn; the CSV has all." * is_partial)
    for ax, title in zip(panels.axes, titles, strict=True):
        for method in (method for method in titled[title] if method.swept[swept] in values):
            list(view.draw(ax, method, by_value[values.index(method.swept[swept])], INK))
        view.finish(ax, titled[title], with_words=False)
        ax.set_title(title)
    if view.against == "rounds":
        panels.axes[0].set_xlim(0, max(method.plan.run.rounds or 1 for method in result.values()))
    panels.label(AXIS_TITLES[view.against], f"{view.metric.upper()} (dB)")
    entries = [
        (Line2D([], [], **look), f"{symbol(swept)} = {written(v)}") for v, look in zip(values, by_value, strict=True)
    ]
    add_legend(panels.figure, [*entries, *view.key(list(result.values()))])
    return chart


def _spread(items: list[Any], most: int) -> list[Any]:
    """Evenly, from the first to the last."""
    return [items[at] for at in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def close_ups(result: Analysis) -> Chart | None:
    """Where there is something to compare, each method gets a close-up of its floor."""
    methods = [method for method in result.values() if method.sources][:MOST_PANELS]
    if len(result) > len(result.by_method) or result.main_metric != "msd" or all(len(m.sources) < 2 for m in methods):
        return None
    panels, view = Panels(len(methods), height=2.0), View("msd", "rounds")
    caption = "The same curves, near the level at which they settle."
    chart = Chart("close-ups", "Method by method", caption, panels.figure, ("method", "source", "round", "msd_db"))
    for ax, method in zip(panels.axes, methods, strict=True):
        list(view.draw(ax, method, looks(result)[method.name], INK))
        view.finish(ax, [method], with_words=False)
        late = []
        for source in method.sources:
            rounds, levels = view.curve(method, source)
            late += list(levels[rounds >= (method.plan.steady_from or 0)])
            chart.rows += [(method.name, WORDS[source], *point) for point in zip(rounds, levels, strict=True)]
        if np.isfinite(late).any():
            ax.set_ylim(np.nanmin(late) - 2, np.nanmax(late) + 6)
        ax.set_title(short(method.name))
    panels.label("round", "MSD (dB)")
    add_legend(panels.figure, view.key(methods))
    return chart
