"""How figures look, and how they are saved."""

import csv
import io
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from lmsnet.basics.text import cell_text, printable
from lmsnet.results.result import Analysis
from lmsnet_node.arrays import Array
from lmsnet_node.runtime.files import write_whole

INK, MUTED, FAULT = "#1f2933", "#7b8794", "#b42318"
# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4e9c", "#8c6d31", "#a3a300")
MARKERS = "osD^vP<X>"
MOST_NAMED = 24  # nodes
WIDE, HALF = (8.4, 3.9), (4.6, 3.5)
STYLE: Any = {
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


def new_figure(size: tuple[float, float]) -> Figure:
    return Figure(size, layout="constrained")


def colours(result: Analysis) -> dict[str, Any]:
    """Going alone is always grey."""
    alone = [name for name, method in result.items() if not method.plan.method.co_operates]
    grey = alone if len(alone) == 1 < len(result) else []
    others = [name for name in result if name not in grey]
    palette: Any = (
        COLOURS if len(others) <= len(COLOURS) else matplotlib.colormaps["turbo"](np.linspace(0, 1, len(others)))
    )
    return dict.fromkeys(grey, MUTED) | dict(zip(others, palette, strict=False))


def short(name: str, most: int = 30) -> str:
    return printable(name if len(name) <= most else name[: most - 1] + "\u2026")


def distinct_parts(names: list[str], most: int = 14) -> list[str]:
    """Long names of logger files tend to differ at the end."""
    return [short(name if len(name) <= most else "\u2026" + name[1 - most :]) for name in names]


def add_legend(figure: Figure, entries: Iterable[tuple[Artist, str]]) -> None:
    handles, names = zip(*entries, strict=True)
    labels = [short(name) for name in names]
    per_row = max(int(figure.get_figwidth() * 12.5 / (max(map(len, labels)) + 7)), 1)
    rows = -(-len(labels) // per_row)
    figure.set_figheight(figure.get_figheight() + 0.2 * (rows - 1))
    figure.legend(handles, labels, loc="outside lower center", ncols=-(-len(labels) // rows), columnspacing=1.4)


def in_db(values: Array) -> Array:
    return 10 * np.log10(np.where(values > 0, values, np.nan))
