"""How figures look, and how they are saved."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from lmsnet.basics.text import cell_text, printable
from lmsnet.results.result import Analysis
from lmsnet_node.arrays import Array
from lmsnet_node.runtime.files import write_whole
from lmsnet_node.settings import Method

INK, MUTED, FAULT = "#1f2933", "#7b8794", "#b42318"
# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4e9c", "#8c6d31", "#a3a300")
MARKERS = "osD^vP<X>"
Look = Any  # keywords for a line
DASHED = (0, (4, 2))
MARKS = 7  # on a curve
MOST_NAMED = 24  # nodes
WIDE, HALF = (8.4, 3.9), (4.6, 3.5)
STYLE: Any = {
    "figure.figsize": WIDE,
    "font.size": 9.5,
    "text.parse_math": False,  # a $ in a name is text
    "svg.fonttype": "none",
    "svg.hashsalt": "lmsnet",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9edf1",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.3,
}
# A column and a page of the IEEE's journals, in inches. Text is then as large as in their captions.
PAPER_WIDTHS = {"column": 3.5, "page": 7.16}
FOR_PAPER: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7.5,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 1.0,
    "lines.markeredgewidth": 0.8,
    "savefig.dpi": 600,
    "figure.constrained_layout.h_pad": 0.06,
    "svg.fonttype": "path",
} | dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), "black")


@dataclass
class Chart:
    name: str  # of its files
    title: str
    caption: str
    figure: Figure
    header: Sequence[str]
    rows: list[Sequence[Any]] = field(default_factory=list)

    @property
    def is_wide(self) -> bool:
        return self.figure.get_figwidth() > HALF[0]

    def save(self, folder: Path) -> str:
        """Returns the SVG element."""
        svg, pdf, table = io.BytesIO(), io.BytesIO(), io.StringIO()
        with warnings.catch_warnings(action="ignore"):  # of glyphs that the font lacks; browsers have them
            self.figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
            self.figure.set_layout_engine("none")  # solving the layout is half the cost of saving
            self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        csv.writer(table).writerows([self.header, *([_cell(value) for value in row] for row in self.rows)])
        for suffix, content in (("svg", svg.getvalue()), ("pdf", pdf.getvalue()), ("csv", table.getvalue())):
            write_whole(folder / f"{self.name}.{suffix}", content, sync=False)
        text = svg.getvalue().decode()
        return text[text.index("<svg") :]


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return cell_text(value)
    return "" if value is None or not np.isfinite(value) else f"{value:.6g}"


def is_narrow() -> bool:
    return matplotlib.rcParams["figure.figsize"][0] < HALF[0]


def marked(points: int, look: Look, is_logarithmic: bool = False) -> list[int]:
    """Which points of a curve get its marker. Those of different markers lie apart."""
    places = (np.arange(MARKS) + (0.3 + 0.618 * MARKERS.index(look["marker"])) % 1) / MARKS
    return np.unique(points**places - 1 if is_logarithmic else points * places).astype(int).tolist()[:points]


def symbol(key: str) -> str:
    return re.sub(r"\bmu$", "\u03bc", short(key))


def new_figure(size: tuple[float, float]) -> Figure:
    """For a paper it is as wide as the style says, whatever its size in the report."""
    width = matplotlib.rcParams["figure.figsize"][0]
    is_for_report = width == WIDE[0]
    return Figure(
        size if is_for_report else (width, size[1] * (0.68 if width < HALF[0] else 0.85)), layout="constrained"
    )


class Panels:
    """A figure of several plots in rows."""

    def __init__(self, count: int, height: float, widest: int = 3, shares_axes: bool = False) -> None:
        """`height` is that of a row, and `widest` the most plots that one can hold."""
        self._columns = 1 if is_narrow() else min(count, 2 if count == 4 else widest)
        rows = -(-count // self._columns)
        self.figure = new_figure((WIDE[0], (height + 0.9 * (count == 1)) * rows + 0.7))
        self.axes: list[Axes] = []
        for at in range(count):
            first = self.axes[0] if self.axes and shares_axes else None
            self.axes.append(self.figure.add_subplot(rows, self._columns, at + 1, sharex=first, sharey=first))

    def label(self, x_title: str, y_title: str) -> None:
        """Along the outer edges."""
        for at, ax in enumerate(self.axes):
            ax.set_xlabel(x_title if at >= len(self.axes) - self._columns else "")
            ax.set_ylabel("" if at % self._columns else y_title)


def colours_of(methods: Sequence[Method]) -> list[str]:
    """Return each method's colour, for the report and the live page alike."""
    alone = [at for at, method in enumerate(methods) if not method.co_operates]
    grey = alone if len(alone) == 1 < len(methods) else []
    count = len(methods) - len(grey)
    many = map(to_hex, matplotlib.colormaps["viridis"](np.linspace(0, 0.9, count)))
    palette = iter(COLOURS if count <= len(COLOURS) else many)
    return [MUTED if at in grey else next(palette) for at in range(len(methods))]


def looks(result: Analysis, by_point: bool = False) -> dict[str, Look]:
    """A colour, and a marker that tells it apart in grey. Going alone is always grey.

    The points of a sweep look like their method, unless each is to have its own look.
    """
    groups = [[method] for method in result.values()] if by_point else list(result.by_method.values())
    colours = colours_of([group[0].plan.method for group in groups])
    found: dict[str, Look] = {}
    for at, (group, colour) in enumerate(zip(groups, colours, strict=True)):
        face = colour if (at + at // len(MARKERS)) % 2 else "white"
        look = {"color": colour, "marker": MARKERS[at % len(MARKERS)], "markerfacecolor": face, "markersize": 4.5}
        found |= {method.name: look for method in group}
    return found


def score_of(result: Analysis) -> tuple[str, str]:
    """The summary's key for the main figure, and its axis title."""
    if result.main_metric == "mse" and result.first.persistence:
        return "mse_db", "MSE (dB)"
    return f"steady_{result.main_metric}_db", f"steady {result.main_metric.upper()} (dB)"


def short(name: str, most: int = 30) -> str:
    return printable(name if len(name) <= most else name[: most - 1] + "\u2026")


def distinct_parts(names: list[str], most: int = 14) -> list[str]:
    """Long names of logger files tend to differ at the end."""
    return [short(name if len(name) <= most else "\u2026" + name[1 - most :]) for name in names]


def add_legend(figure: Figure, entries: Iterable[tuple[Artist, str]]) -> None:
    handles, names = zip(*entries, strict=True)
    labels, points = (
        [short(name, 36) for name in names],
        FontProperties(size=matplotlib.rcParams["legend.fontsize"]).get_size(),
    )
    per_row = max(int(figure.get_figwidth() * 120 / points / (max(map(len, labels)) + 7)), 1)
    rows = -(-len(labels) // per_row)
    figure.set_figheight(figure.get_figheight() + points / 45 * (rows - 1))
    figure.legend(handles, labels, loc="outside lower center", ncols=-(-len(labels) // rows), columnspacing=1.4)


def in_db(values: Array) -> Array:
    return 10 * np.log10(np.where(values > 0, values, np.nan))
