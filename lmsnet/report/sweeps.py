"""The figures of a sweep: a line for each method over one key, and a heat map for each over more."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from lmsnet.report.style import DASHED, INK, WIDE, Chart, Panels, add_legend, looks, new_figure, score_of, short, symbol
from lmsnet.results.result import Analysis, MethodResult

MOST_MAPS, MOST_WRITTEN_CELLS, MOST_TICKS = 24, 10, 12


def sweep(result: Analysis) -> Chart | None:
    keys = result.run_folder.swept_keys
    return None if not keys else _lines(result, keys[0]) if len(keys) == 1 else _heat_maps(result, keys)


def swept_values(result: Analysis, key: str) -> list[Any]:
    """Numbers in order, and anything else as it was listed."""
    values = list({str(method.swept[key]): method.swept[key] for method in result.values()}.values())
    return sorted(values) if _are_numbers(values) else values


def by_panel(result: Analysis, keys: list[str]) -> dict[str, list[MethodResult]]:
    """By title: the points of each method that agree in these keys. Keys that leave a method as it is are left out."""
    panels: dict[str, list[MethodResult]] = {}
    for name, points in result.by_method.items():
        telling = [key for key in keys if _affects(key, points)]
        for point in points:
            if all(point.swept[key] == points[0].swept[key] for key in keys if key not in telling):
                title = ", ".join(
                    [short(name, 22), *(f"{symbol(key)} = {written(point.swept[key])}" for key in telling)]
                )
                panels.setdefault(title, []).append(point)
    return panels


def _affects(key: str, points: list[MethodResult]) -> bool:
    first_plans: dict[str, Any] = {}
    for point in points:
        others, plan = repr(point.swept | {key: None}), (point.plan, point.summary["mse_db"])
        if first_plans.setdefault(others, plan) != plan:
            return True
    return False


def written(value: Any) -> str:
    return f"{value:.4g}" if type(value) is float else short(str(value), 14)


def _are_numbers(values: list[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _lines(result: Analysis, swept: str) -> Chart:
    (key, axis_title), values = score_of(result), swept_values(result, swept)
    is_numeric, figure = _are_numbers(values), new_figure((WIDE[0], 3.4))
    caption = "Dashed lines are the theory, where one applies." if result.run_folder.kind == "simulate" else ""
    chart = Chart("sweep", f"Sweep of {swept}", caption, figure, ("method", "value", key, f"theory_{key}"))
    ax, entries = figure.subplots(), []
    for name, points in result.by_method.items():
        points = sorted(points, key=lambda point: values.index(point.swept[swept]))
        x = [point.swept[swept] if is_numeric else short(str(point.swept[swept]), 18) for point in points]
        own = np.array([point.summary[key] if point.run.status == "ok" else None for point in points], float)
        theory = np.array([point.summary.get("predicted", {}).get(key) for point in points], float)
        entries.append((ax.plot(x, own, **looks(result)[points[0].name])[0], name))
        ax.plot(x, theory, linestyle=DASHED, color=INK, linewidth=0.9)
        chart.rows += [(name, *row) for row in zip(x, own, theory, strict=True)]
    if is_numeric and min(values) > 0 and max(values) >= 8 * min(values):
        ax.set_xscale("log")
        ax.minorticks_off()
    if is_numeric and (len(values) <= MOST_TICKS or ax.get_xscale() == "log"):
        ticks = values[:: -(-len(values) // min(MOST_TICKS, int(2 * figure.get_figwidth())))]
        ax.set_xticks(ticks, [f"{value:g}" for value in ticks])
    ax.set(xlabel=symbol(swept), ylabel=axis_title)
    add_legend(figure, entries)
    return chart


def _heat_maps(result: Analysis, keys: list[str]) -> Chart:
    (key, axis_title), (across, up, *others) = score_of(result), keys
    maps = list(by_panel(result, others).items())
    columns, rows = swept_values(result, across), swept_values(result, up)
    levels = {name: _level(method, key) for name, method in result.items()}
    known = [level for level, _ in levels.values() if np.isfinite(level)] or [0.0]
    scale = Normalize(min(known), max(*known, min(known) + 0.1))

    panels = Panels(
        min(len(maps), MOST_MAPS), height=1.0 + 0.28 * min(len(rows), 8), widest=2 if len(columns) > 4 else 3
    )
    caption = "Darker is better."
    caption += f" Only the first {MOST_MAPS} maps are drawn." * (len(maps) > MOST_MAPS)
    chart = Chart("sweep", f"Sweep of {' and '.join(keys)}", caption, panels.figure, ("method", *keys, key))
    chart.rows += [(m.own_name, *map(str, m.swept.values()), m.summary[key]) for m in result.values()]
    for ax, (title, points) in zip(panels.axes, maps, strict=False):
        cells = np.full((len(rows), len(columns)), np.nan)
        for point in points:
            x, y = columns.index(point.swept[across]), rows.index(point.swept[up])
            cells[y, x], mark = levels[point.name]
            if max(len(rows), len(columns)) <= MOST_WRITTEN_CELLS:
                _write_cell(ax, x, y, cells[y, x], mark, scale)
        mesh = ax.pcolormesh(
            range(len(columns)), range(len(rows)), cells, norm=scale, cmap="cividis", shading="nearest"
        )
        for axis, values in ((ax.xaxis, columns), (ax.yaxis, rows)):
            ticks = range(0, len(values), -(-len(values) // 7))
            axis.set_ticks(ticks, [written(values[at]) for at in ticks])
        ax.set_title(title)
        ax.grid(False)
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
    panels.label(symbol(across), symbol(up))
    if any(mark == "*" for _, mark in levels.values()):
        panels.figure.supxlabel("* not steady", size="small", x=0.98, ha="right")
    bar = panels.figure.colorbar(mesh, ax=panels.axes, label=axis_title, aspect=30, pad=0.02)
    bar.outline.set_visible(False)
    return chart


def _level(method: MethodResult, key: str) -> tuple[float, str]:
    """A cell's figure, and what is written after it or in its place."""
    summary = method.summary
    if summary["status"] != "ok":
        return np.nan, summary["status"]
    level, mark = (summary[key], "") if summary[key] is not None else (summary.get(f"un{key}"), "*")
    return (np.nan, "") if level is None else (level, mark)


def _write_cell(ax: Axes, x: int, y: int, level: float, mark: str, scale: Normalize) -> None:
    is_known = np.isfinite(level)
    text = f"{level:.1f}{mark}".replace("-", "\u2212") if is_known else mark
    size = 0.85 * matplotlib.rcParams["font.size"] * (1 if is_known else 0.8)
    ax.text(x, y, text, ha="center", va="center", size=size, color="white" if is_known and scale(level) < 0.55 else INK)
