"""Which figures a result has, and any one of them at the size of a paper."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.style

from lmsnet.report import charts, curves, graph, responses, sweeps
from lmsnet.report.style import FOR_PAPER, PAPER_WIDTHS, STYLE, Chart, score_of
from lmsnet.results.result import Analysis, MethodResult
from lmsnet_node.errors import require, require_choice, suggest
from lmsnet_node.faults.kinds import Delay, Slow
from lmsnet_node.runtime.files import write_whole

LEARNING_CURVES = "learning-curves"
UNDATED: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


def best_of(result: Analysis) -> Analysis:
    """Of a sweep, each method's best point, for the figures that have no room for all."""
    key = score_of(result)[0]

    def level(method: MethodResult) -> float:
        return method.summary[key] if method.run.status == "ok" and method.summary[key] is not None else float("inf")

    return result.only(min(points, key=level).name for points in result.by_method.values())


def charts_of(result: Analysis) -> list[Chart]:
    """In the order of the report."""
    best, methods = best_of(result), [method for method in result.values() if method.sources]
    is_timed = all(method.run.seconds is not None for method in methods) and any(
        m.plan.faults_of(Slow) or m.plan.faults_of(Delay) or m.plan.method.is_async for m in methods
    )
    sizes = {m.summary["bits"] // m.summary["messages"] for m in methods if m.summary["messages"]}
    rates = {m.summary["messages"] for m in methods if m.plan.method.protocol_class.may_stay_silent}
    counts_bits = all(len(method.run.sums.bits) for method in methods) and (len(sizes) > 1 or any(rates))
    makers: list[Callable[[], Chart | None] | bool] = [
        partial(sweeps.sweep, result),
        is_timed and partial(curves.learning_curves, result, against="seconds"),
        partial(curves.learning_curves, result),
        counts_bits and partial(curves.learning_curves, result, against="bits"),
        partial(charts.running_gain, best),
        partial(responses.application, best),
        partial(curves.close_ups, result),
        partial(charts.per_node, best),
        partial(charts.cost, result),
        partial(graph.network, result),
        partial(charts.weights, best),
    ]
    return [chart for make in makers if callable(make) and (chart := make())]


def save_figure(result: Analysis, path: Path, name: str, size: str, **view: Any) -> None:
    """`view` has the arguments of `View.of`."""
    require_choice("size", size, PAPER_WIDTHS)
    kind = path.suffix.lower().lstrip(".")
    require(kind in UNDATED, f"{path} has no ending that names a format; use .pdf, .svg or .png")
    is_usual = curves.View.of(result, **view) == curves.View.of(result)
    require(name == LEARNING_CURVES or is_usual, f"only {LEARNING_CURVES} takes a metric, an axis or smoothing")
    with matplotlib.style.context(["default", STYLE, FOR_PAPER, {"figure.figsize": (PAPER_WIDTHS[size], 1)}]):
        if name == LEARNING_CURVES:
            chart = curves.learning_curves(result, **view)
        else:
            made = {chart.name: chart for chart in charts_of(result)}
            require(name in made, f"this result has no figure {name!r}; {suggest(name, made)}")
            chart = made[name]
        path.parent.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(action="ignore"):  # of glyphs that the font lacks
            write_whole(path, lambda file: chart.figure.savefig(file, format=kind, metadata=UNDATED[kind]))
