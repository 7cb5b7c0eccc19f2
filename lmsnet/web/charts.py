"""The colours and parts that the page's charts share. Nothing is told by hue alone."""

from collections.abc import Sequence
from math import ceil, floor

from bokeh.models import ColumnDataSource
from bokeh.palettes import Viridis256
from bokeh.plotting import figure

from lmsnet.report.shared import COLOURS, FAULT

MUTED = "#66727f"
FAINT = "#c3cbd3"
GRID = "#e9edf1"
BLUE = COLOURS[0]
RED = FAULT
AMBER = "#b26a00"
PURPLE = "#6f4e9c"
RAMP = Viridis256[30:]  # from dark, for a small error, to light
FONT = "system-ui, sans-serif"
SCALE_STEP_DB = 5  # scales end at its multiples, so that they do not shift with every picture

Row = tuple[object, ...]


def new_chart(name: str, **options: object) -> figure:
    """Return an empty chart in the page's style. The page's template places it by its name."""
    chart = figure(name=name, sizing_mode="stretch_both", tools="", toolbar_location=None, min_border_top=10, **options)
    chart.outline_line_color = None
    chart.grid.grid_line_color = GRID
    chart.axis.axis_line_color = FAINT
    chart.axis.major_tick_line_color = FAINT
    chart.axis.minor_tick_line_color = None
    chart.axis.axis_label_text_font = FONT
    chart.axis.axis_label_text_font_style = "normal"
    chart.axis.major_label_text_font = FONT
    chart.axis.major_label_text_font_size = "12px"
    return chart


def scale_around(low_db: float, high_db: float) -> tuple[int, int]:
    """Return the nearest multiples of `SCALE_STEP_DB` that enclose these two levels."""
    return SCALE_STEP_DB * floor(low_db / SCALE_STEP_DB), SCALE_STEP_DB * ceil(high_db / SCALE_STEP_DB)


class Table:
    """The data of a glyph, which is sent to the browser only when it has changed."""

    def __init__(self, *columns: str) -> None:
        self.source = ColumnDataSource({name: [] for name in columns})
        self._columns = columns
        self._rows: Sequence[Row] = []

    def show(self, rows: Sequence[Row]) -> None:
        """Replace the data. Each row has one value for each column."""
        if rows != self._rows:
            self._rows = rows
            self.source.data = {name: [row[at] for row in rows] for at, name in enumerate(self._columns)}
