"""The page's colours and markup. Nothing is told by hue alone."""

from pathlib import Path
from typing import Any

import jinja2
from bokeh.models import ColumnDataSource, Div
from bokeh.palettes import Viridis256
from bokeh.plotting import figure

from lmsnet.web.picture import BARRED, CUT, DOWN, LIVE, SLOW

INK, MUTED, FAINT, BLUE, RED, AMBER, PURPLE = (
    "#1f2933",
    "#66727f",
    "#c3cbd3",
    "#0072b2",
    "#b42318",
    "#b26a00",
    "#6f4e9c",
)
FONT = "system-ui, sans-serif"
RAMP = Viridis256[30:]  # from dark, for a small error, to light
# Colour, dashes, and the marker on it.
LINK_LOOKS: dict[str, tuple[str, Any, str | None]] = {
    LIVE: (MUTED, [], None),
    SLOW: (AMBER, [9, 4], "triangle"),
    BARRED: (PURPLE, [9, 3, 2, 3], "square"),
    CUT: (RED, [3, 5], "x"),
    DOWN: (FAINT, [2, 4], None),
}
TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)


def markup(macro: str, *arguments: Any) -> str:
    return str(getattr(TEMPLATES.get_template("parts.html.j2").module, macro)(*arguments))


def new_text(name: str) -> Div:
    return Div(name=name, sizing_mode="stretch_width", margin=0, disable_math=True, stylesheets=[markup("style")])


def new_chart(name: str, **options: Any) -> Any:
    chart: Any = figure(
        name=name, sizing_mode="stretch_both", tools="", toolbar_location=None, min_border_top=10, **options
    )
    chart.outline_line_color, chart.grid.grid_line_color, chart.axis.minor_tick_line_color = None, "#e9edf1", None
    chart.axis.axis_line_color = chart.axis.major_tick_line_color = FAINT
    chart.axis.axis_label_text_font = chart.axis.major_label_text_font = FONT
    chart.axis.axis_label_text_font_style, chart.axis.major_label_text_font_size = "normal", "12px"
    return chart


class Table:
    """A source of data that is sent to the browser only when it has changed."""

    def __init__(self, *columns: str) -> None:
        self.source, self._columns = ColumnDataSource({name: [] for name in columns}), columns
        self._rows: list[tuple[Any, ...]] = []

    def show(self, rows: list[tuple[Any, ...]]) -> None:
        if rows != self._rows:
            self._rows = rows
            self.source.data = {name: [row[at] for row in rows] for at, name in enumerate(self._columns)}
