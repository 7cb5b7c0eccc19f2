"""The figures of a sweep: a line for each method over one key, and a heat map for each over more.

A *point* is one method's result at one value of each swept key.
"""

from math import ceil
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Normalize

from lmsnet.report.canvas import Chart, Panels, add_legend, new_figure
from lmsnet.report.shared import INK, short
from lmsnet.report.style import DASHED, WIDE, looks, score_of, symbol
from lmsnet.results.result import Analysis, MethodResult

MOST_MAPS = 24
MOST_WRITTEN_CELLS = 10  # along either side of a map
MOST_TICKS = 12
MOST_MAP_TICKS = 7
NOT_STEADY = "*"


def sweep(result: Analysis) -> Chart | None:
    """Draw each method's figure over the swept keys, if there are any."""
    keys = result.run_folder.swept_keys
    if not keys:
        return None
    if len(keys) == 1:
        return _lines(result, keys[0])
    return _heat_maps(result, keys)


def swept_values(result: Analysis, key: str) -> list[Any]:
    """Return the distinct values of a swept key: numbers in rising order, and anything else as it was listed."""
    by_text = {str(point.swept[key]): point.swept[key] for point in result.values()}  # a list could not be a key
    values = list(by_text.values())
    return sorted(values) if _are_numbers(values) else values


def value_label(value: object) -> str:
    return f"{value:.4g}" if type(value) is float else short(str(value), 14)


def _are_numbers(values: list[object]) -> bool:
    return all(type(value) in (int, float) for value in values)


def by_panel(result: Analysis, keys: list[str]) -> dict[str, list[MethodResult]]:
    """Return, by the title of their panel, the points of each method that agree in these keys.

    A key that leaves a method as it is would give it equal panels, so only that key's first value is kept.
    """
    panels: dict[str, list[MethodResult]] = {}
    for name, points in result.by_method.items():
        telling_keys = [key for key in keys if _affects(key, points)]
        idle_keys = [key for key in keys if key not in telling_keys]
        for point in points:
            if all(point.swept[key] == points[0].swept[key] for key in idle_keys):
                settings = [f"{symbol(key)} = {value_label(point.swept[key])}" for key in telling_keys]
                title = ", ".join([short(name, 22), *settings])
                panels.setdefault(title, []).append(point)
    return panels


def _affects(key: str, points: list[MethodResult]) -> bool:
    """Return whether any two of a method's points that differ only in this key have different plans or errors."""
    first_outcomes: dict[str, object] = {}
    for point in points:
        other_settings = repr(point.swept | {key: None})
        outcome = (point.plan, point.summary["mse_db"])
        if first_outcomes.setdefault(other_settings, outcome) != outcome:
            return True
    return False


def _lines(result: Analysis, swept: str) -> Chart:
    """Draw a line for each method over the one swept key, and its theory dashed."""
    key, axis_title = score_of(result)
    values = swept_values(result, swept)
    is_numeric = _are_numbers(values)
    figure = new_figure((WIDE[0], 3.4))
    caption = "Dashed lines are the theory, where one applies." if result.run_folder.kind == "simulate" else ""
    chart = Chart("sweep", f"Sweep of {swept}", caption, figure, ("method", "value", key, f"theory_{key}"))
    ax = figure.subplots()
    look_by_name = looks(result)
    entries = []
    for name, points in result.by_method.items():
        points = sorted(points, key=lambda point: values.index(point.swept[swept]))
        x = [point.swept[swept] if is_numeric else short(str(point.swept[swept]), 18) for point in points]
        own = np.array([point.summary[key] if point.run.status == "ok" else None for point in points], float)
        theory = np.array([point.summary.get("predicted", {}).get(key) for point in points], float)
        (line,) = ax.plot(x, own, **look_by_name[points[0].name])
        entries.append((line, name))
        ax.plot(x, theory, linestyle=DASHED, color=INK, linewidth=0.9)
        chart.rows += [(name, *row) for row in zip(x, own, theory, strict=True)]
    if is_numeric:
        _set_numeric_axis(ax, values, most_ticks=min(MOST_TICKS, int(2 * figure.get_figwidth())))
    ax.set(xlabel=symbol(swept), ylabel=axis_title)
    add_legend(figure, entries)
    return chart


def _set_numeric_axis(ax: Axes, values: list[float], most_ticks: int) -> None:
    """Make the x axis logarithmic if the values span a factor of eight, and put its ticks at the values."""
    is_logarithmic = min(values) > 0 and max(values) >= 8 * min(values)
    if is_logarithmic:
        ax.set_xscale("log")
        ax.minorticks_off()
    if is_logarithmic or len(values) <= MOST_TICKS:
        ticks = values[:: ceil(len(values) / most_ticks)]
        ax.set_xticks(ticks, [f"{value:g}" for value in ticks])


class MapCell(NamedTuple):
    """One point of a heat map."""

    level: float  # in dB, or NaN
    mark: str  # written after the level, or in its place


def _map_cell(point: MethodResult, key: str) -> MapCell:
    summary = point.summary
    if summary["status"] != "ok":
        return MapCell(np.nan, summary["status"])
    if summary[key] is not None:
        return MapCell(summary[key], "")
    unsteady_level = summary.get(f"un{key}")  # such as unsteady_msd_db
    if unsteady_level is not None:
        return MapCell(unsteady_level, NOT_STEADY)
    return MapCell(np.nan, "")


def _heat_maps(result: Analysis, keys: list[str]) -> Chart:
    """Draw a map over the first two keys for each method and value of the other keys, all on one colour scale."""
    key, axis_title = score_of(result)
    x_key, y_key, *other_keys = keys
    points_by_title = by_panel(result, other_keys)
    columns = swept_values(result, x_key)
    rows = swept_values(result, y_key)
    cell_by_name = {name: _map_cell(point, key) for name, point in result.items()}
    known = [cell.level for cell in cell_by_name.values() if np.isfinite(cell.level)] or [0.0]
    scale = Normalize(min(known), max(*known, min(known) + 0.1))

    height = 1.0 + 0.28 * min(len(rows), 8)
    panels = Panels(min(len(points_by_title), MOST_MAPS), height, widest=2 if len(columns) > 4 else 3)
    caption = "Darker is better."
    if len(points_by_title) > MOST_MAPS:
        caption += f" Only the first {MOST_MAPS} maps are drawn."
    chart = Chart("sweep", f"Sweep of {' and '.join(keys)}", caption, panels.figure, ("method", *keys, key))
    chart.rows += [(point.own_name, *map(str, point.swept.values()), point.summary[key]) for point in result.values()]

    for ax, (title, points) in zip(panels.axes, points_by_title.items(), strict=False):
        cells = {
            (columns.index(point.swept[x_key]), rows.index(point.swept[y_key])): cell_by_name[point.name]
            for point in points
        }
        mesh = _draw_map(ax, cells, columns, rows, scale)
        ax.set_title(title)
    panels.label(symbol(x_key), symbol(y_key))
    if any(cell.mark == NOT_STEADY for cell in cell_by_name.values()):
        panels.figure.supxlabel(f"{NOT_STEADY} not steady", size="small", x=0.98, ha="right")
    bar = panels.figure.colorbar(mesh, ax=panels.axes, label=axis_title, aspect=30, pad=0.02)
    bar.outline.set_visible(False)
    return chart


def _draw_map(
    ax: Axes, cells: dict[tuple[int, int], MapCell], columns: list[object], rows: list[object], scale: Normalize
) -> QuadMesh:
    """Draw one heat map. `cells` is keyed by column and row, and `columns` and `rows` hold the swept values."""
    levels = np.full((len(rows), len(columns)), np.nan)
    for (x, y), cell in cells.items():
        levels[y, x] = cell.level
        if max(levels.shape) <= MOST_WRITTEN_CELLS:
            _write_cell(ax, x, y, cell, scale)
    mesh = ax.pcolormesh(range(len(columns)), range(len(rows)), levels, norm=scale, cmap="cividis", shading="nearest")
    for axis, values in ((ax.xaxis, columns), (ax.yaxis, rows)):
        ticks = range(0, len(values), ceil(len(values) / MOST_MAP_TICKS))
        axis.set_ticks(ticks, [value_label(values[at]) for at in ticks])
    ax.grid(False)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return mesh


def _write_cell(ax: Axes, x: int, y: int, cell: MapCell, scale: Normalize) -> None:
    size = 0.85 * matplotlib.rcParams["font.size"]
    if np.isfinite(cell.level):
        text = f"{cell.level:.1f}{cell.mark}".replace("-", "\u2212")
        is_dark = scale(cell.level) < 0.55
        ax.text(x, y, text, ha="center", va="center", size=size, color="white" if is_dark else INK)
    else:
        ax.text(x, y, cell.mark, ha="center", va="center", size=0.8 * size, color=INK)
