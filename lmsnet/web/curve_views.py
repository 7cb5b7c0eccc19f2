"""Draws the learning curves, and a node's latest readings."""

from math import nan, pi
from typing import Any

import numpy as np
from bokeh.core.properties import value
from bokeh.models import BasicTicker, ColumnDataSource, NumeralTickFormatter, Range1d

from lmsnet.web.looks import AMBER, BLUE, FONT, INK, RED, Table, new_chart
from lmsnet.web.picture import Curve, Picture, Subject

WORD_SPACING = 1 / 28  # of the axis


class _Line:
    def __init__(self, chart: Any, **look: Any) -> None:
        self._source = ColumnDataSource({"x": [], "y": []})
        self._curve: Curve | None = None
        self.glyph = chart.line("x", "y", source=self._source, **look).glyph

    def show(self, curve: Curve | None) -> None:
        if curve is not self._curve:
            self._curve = curve
            self._source.data = {"x": curve.x, "y": curve.db} if curve else {"x": [], "y": []}


class CurvesView:
    def __init__(self) -> None:
        self.chart = chart = new_chart("curves", x_range=Range1d(0, 1), y_range=Range1d(-10, 0), min_border_right=22)
        chart.xaxis.formatter, chart.xaxis.ticker = (
            NumeralTickFormatter(format="0,0.[00]"),
            BasicTicker(desired_num_ticks=4),
        )
        self._rules, self._words = Table("x"), Table("x", "y", "text", "offset")
        self._earlier = Table("xs", "ys", "colour")
        self._names = Table("x", "y", "text", "colour")
        chart.multi_line("xs", "ys", source=self._earlier.source, color="colour", line_width=1.2)
        chart.vspan("x", source=self._rules.source, line_color=RED, line_dash=value([2, 3]))
        self._own = _Line(chart, color=AMBER, line_width=1)
        self._mean = _Line(chart, color=BLUE, line_width=2.5)
        self._theory = _Line(chart, color=INK, line_width=1.5, line_dash=[7, 5])
        text = {"text_font": value(FONT), "text_font_size": "12px", "text_align": "right", "text_baseline": "bottom"}
        chart.text(
            "x", "y", source=self._words.source, angle=pi / 2, text_color=RED, x_offset="offset", y_offset=4, **text
        )
        chart.text("x", "y", source=self._names.source, text_color="colour", x_offset=-4, y_offset=-2, **text)
        self._shown_earlier: tuple[Any, ...] = ()

    def show(self, picture: Picture, chosen: Subject | None) -> None:
        own = picture.by_node.get(chosen) if isinstance(chosen, int) else None
        for line, curve in ((self._mean, picture.curve), (self._theory, picture.theory), (self._own, own)):
            line.show(curve)
        self._mean.glyph.line_color = picture.colour
        curves = filter(None, (picture.curve, picture.theory, *picture.earlier.values()))
        peak = [np.fmax.reduce(own.db)] if own else []  # one node's curve has deep dips
        levels = np.concatenate([peak, *(curve.db for curve in curves)])
        levels = levels[np.isfinite(levels)]
        low, high = (5 * ((levels.min() - 1) // 5), -5 * ((-levels.max() - 1) // 5)) if len(levels) else (-10, 0)
        start, end = picture.span
        self.chart.x_range.update(start=start, end=end)
        self.chart.y_range.update(start=float(low), end=float(high))
        self.chart.xaxis.axis_label, self.chart.yaxis.axis_label = picture.axis, f"{picture.metric} (dB)"
        self._rules.show([(x,) for x, _ in picture.marks])
        words = _spaced(picture.marks, spacing := (end - start) * WORD_SPACING)
        self._words.show([(x, float(high), word, -1 if x > start + 2 * spacing else 16) for x, word in words])
        if (shown := (len(picture.earlier), end, high - low)) != self._shown_earlier:
            self._shown_earlier = shown
            self._show_earlier(picture, end, (high - low) / 22)

    def _show_earlier(self, picture: Picture, end: float, gap_db: float) -> None:
        earlier = picture.earlier
        colours = picture.colours
        known = {name: Curve(*(part[np.isfinite(c.db) & (c.x <= end)] for part in c)) for name, c in earlier.items()}
        self._earlier.show([(curve.x.tolist(), curve.db.tolist(), colours[name]) for name, curve in known.items()])
        ends = sorted((float(np.median(c.db[-10:])), float(c.x[-1]), name) for name, c in known.items() if len(c.x))
        names: list[tuple[float, float, str, str]] = []
        for level, x, name in ends:
            height = max(level, names[-1][1] + gap_db) if names else level
            names.append((max(x, end / 6), height, name[:30], colours[name]))
        self._names.show(names)


def _spaced(marks: list[tuple[float, str]], spacing: float) -> list[tuple[float, str]]:
    """Words that would overlap are joined."""
    groups: list[tuple[float, list[str]]] = []
    for x, word in marks:
        if groups and x - groups[-1][0] < spacing:
            groups[-1][1].append(word)
        else:
            groups.append((x, [word]))
    return [(x, ", ".join(words[:3]) + ", \u2026" * (len(words) > 3)) for x, words in groups]


class ReadingsView:
    def __init__(self) -> None:
        self.chart = chart = new_chart(
            "readings", x_range=Range1d(1, -2), y_range=Range1d(0, 1), x_axis_label="steps ago", visible=False
        )
        chart.sizing_mode, chart.height = "stretch_width", 230
        self._steps, self._anomalies = Table("x", "target", "forecast"), Table("x", "y")
        chart.line("x", "target", source=self._steps.source, color=INK, line_width=1.6)
        chart.line("x", "forecast", source=self._steps.source, color=BLUE, line_width=1.4, line_dash=[5, 3])
        chart.scatter("x", "y", source=self._anomalies.source, marker="x", size=11, color=RED, line_width=2.5)

    def show(self, steps: list[dict[str, Any]]) -> None:
        """A wild reading is drawn at the edge."""
        usual = [x for step in steps if not step.get("refused") and (x := _number(step, "target")) == x]
        self.chart.visible = bool(usual)
        if usual:
            margin = (max(usual) - min(usual) or 1) / 4
            low, high = min(usual) - margin, max(usual) + margin
            self.chart.y_range.update(start=low - margin / 4, end=high + margin / 4)
            self.chart.x_range.start = len(steps)
            ago = range(len(steps) - 1, -1, -1)
            targets = np.clip([_number(step, "target") for step in steps], low, high).tolist()
            rows = [(at, x, _number(step, "prediction")) for at, x, step in zip(ago, targets, steps, strict=True)]
            self._steps.show([*rows, (-1, nan, _number(steps[-1], "forecast"))])
            self._anomalies.show(
                [(at, x) for at, x, step in zip(ago, targets, steps, strict=True) if step.get("anomaly")]
            )


def _number(step: dict[str, Any], key: str) -> float:
    return number if isinstance(number := step.get(key), float) else nan
