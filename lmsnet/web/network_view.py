"""Draws the nodes and links, and finds which of them a click means."""

from math import hypot

import numpy as np
from bokeh.core.properties import value
from bokeh.models import DataRange1d

from lmsnet.web.looks import AMBER, FAINT, FONT, INK, LINK_LOOKS, MUTED, RAMP, RED, Table, new_chart
from lmsnet.web.picture import LIVE, NodeMark, Picture, Subject
from lmsnet_node.graph import COORDINATOR

LARGEST_RADIUS, SMALLEST_RADIUS, LABELLED_RADIUS, REACH = 0.14, 0.028, 0.062, 0.09
MOST_NAMED, SMALLEST_SPAN_DB = 16, 10
WELL = ("running", "ok", "finished", "stopped")
AILING = ("silent", "alone", "refused", "blocked", "unsaved")  # but still learning
SIGNS = {
    "killed": "\u2715",
    "crashed": "\u2715",
    "diverged": "\u2715",
    "paused": "II",
    "unreachable": "?",
    "starting": "",
}


class NetworkView:
    def __init__(self) -> None:
        ranges = {axis: DataRange1d(range_padding=0) for axis in ("x_range", "y_range")}
        self.chart = chart = new_chart("network", match_aspect=True, min_border=0, css_classes=["network"], **ranges)
        chart.axis.visible = chart.grid.visible = False
        chart.styles = {"cursor": "pointer"}
        self._frame = Table("x", "y")
        chart.x_range.renderers = chart.y_range.renderers = [
            chart.scatter("x", "y", source=self._frame.source, alpha=0)
        ]
        self._halo_link, self._halo_node = Table("x0", "y0", "x1", "y1"), Table("x", "y", "r")
        chart.segment(
            "x0", "y0", "x1", "y1", source=self._halo_link.source, color="#bfe0f5", line_width=14, line_cap="round"
        )
        chart.circle("x", "y", "r", source=self._halo_node.source, color="#bfe0f5")
        self._links = {state: Table("x0", "y0", "x1", "y1", "x", "y", "width", "size") for state in LINK_LOOKS}
        for state, (colour, dashes, marker) in LINK_LOOKS.items():
            source = self._links[state].source
            chart.segment(
                "x0", "y0", "x1", "y1", source=source, color=colour, line_dash=value(dashes), line_width="width"
            )
            if marker:
                chart.scatter(
                    "x",
                    "y",
                    size="size",
                    marker=marker,
                    source=source,
                    color=colour,
                    line_width=1 + 2 * (marker == "x"),
                )
        self._nodes, self._labels = (
            Table("x", "y", "r", "fill", "edge", "width"),
            Table("x", "y", "text", "colour", "size"),
        )
        chart.circle("x", "y", "r", source=self._nodes.source, fill_color="fill", line_color="edge", line_width="width")
        text = {"text_align": "center", "text_font": value(FONT), "text_color": "colour"}
        chart.text(
            "x",
            "y",
            source=self._labels.source,
            text_baseline="middle",
            text_font_size="size",
            text_font_style="bold",
            **text,
        )
        self._tags = Table("x", "y", "text", "colour")
        backing = {"background_fill_color": "white", "background_fill_alpha": 0.7, "padding": 2}
        chart.text("x", "y", source=self._tags.source, text_baseline="top", text_font_size="12px", **backing, **text)
        self._radius, self._places = LARGEST_RADIUS, list[tuple[float, float]]()
        self.scale_db = (-SMALLEST_SPAN_DB, 0)

    def show(self, picture: Picture, chosen: Subject | None) -> None:
        nodes = picture.nodes
        self._fit(picture)
        radius, is_small = self._radius, self._radius >= LABELLED_RADIUS
        self._frame.show([(-1.12 - radius, -1.16 - radius), (1.12 + radius, 1.06 + radius)])
        rows: dict[str, list[tuple[float, ...]]] = {state: [] for state in LINK_LOOKS}
        for (a, b), state in picture.links.items():
            p, q, width = nodes[a], nodes[b], (2.2 if is_small else 1.0) + (state != LIVE) * 0.8
            rows[state].append((p.x, p.y, q.x, q.y, *_along(p, q), width, 14 if is_small else 10))
        for state, table in self._links.items():
            table.show(rows[state])
        discs, labels, tags = [], [], []
        for k, node in nodes.items():
            fill, edge, ink = self._colours(node)
            name, is_well = "C" if k == COORDINATOR else str(k), node.state in WELL
            discs.append((node.x, node.y, radius, fill, edge, 1 if is_well else 2.5))
            if is_small:
                labels.append((node.x, node.y, SIGNS.get(node.state) or name, ink, "15px" if radius > 0.1 else "11px"))
            words = [name] * (not is_small or bool(SIGNS.get(node.state))) if k == chosen or not is_well else []
            words += [_short(node.name)] * bool(node.name and len(nodes) <= MOST_NAMED) + [node.state] * (not is_well)
            if words and node.state != "starting":
                tags.append((0.97 * node.x, node.y - radius - 0.015, " ".join(words), INK if is_well else edge))
        self._nodes.show(discs)
        self._labels.show(labels)
        self._tags.show(tags)
        ends = [nodes[k] for k in (chosen if isinstance(chosen, tuple) else [chosen]) if k in nodes]
        self._halo_node.show([(ends[0].x, ends[0].y, radius + 0.045)] if len(ends) == 1 else [])
        self._halo_link.show([(ends[0].x, ends[0].y, ends[1].x, ends[1].y)] if len(ends) == 2 else [])

    def _fit(self, picture: Picture) -> None:
        """The discs to the gaps between them, and the colours to the errors, in steps of 5 dB."""
        if (places := [(node.x, node.y) for node in picture.nodes.values()]) and len(places) != len(self._places):
            gaps = np.linalg.norm(np.array(places)[:, None] - places, axis=-1) + np.diag([np.inf] * len(places))
            crowding = min(0.36 * float(np.percentile(gaps.min(axis=1).clip(max=2), 30)), 0.5 / len(places) ** 0.5)
            self._places, self._radius = places, max(min(crowding, LARGEST_RADIUS), SMALLEST_RADIUS)
        levels = [node.level_db for node in picture.nodes.values() if node.level_db is not None]
        levels += [db for db in picture.curve.db.tolist() if db == db] if picture.curve else []
        if levels:
            low = 5 * int(min(levels) // 5)
            self.scale_db = low, max(-5 * int(-max(levels) // 5), low + SMALLEST_SPAN_DB)

    def _colours(self, node: NodeMark) -> tuple[str, str, str]:
        """Of its disc, its edge and its label."""
        edge = MUTED if node.state in (*WELL, "starting") else AMBER if node.state in (*AILING, "paused") else RED
        if node.state in SIGNS or node.level_db is None:
            return "white" if node.state in SIGNS else FAINT, edge, edge if node.state in SIGNS else INK
        low, high = self.scale_db
        share = (node.level_db - low) / (high - low)
        return RAMP[round(share * 15) * (len(RAMP) - 1) // 15], edge, "white" if share < 0.55 else INK

    def subject_at(self, picture: Picture, x: float, y: float) -> Subject | None:
        """A node under the pointer, or else the nearest link or node within reach."""
        gaps: dict[Subject, float] = {k: hypot(x - n.x, y - n.y) - self._radius for k, n in picture.nodes.items()}
        for a, b in picture.links if min(gaps.values(), default=0) > 0.2 * self._radius else ():
            p, q = picture.nodes[a], picture.nodes[b]
            dx, dy = q.x - p.x, q.y - p.y
            along = min(max(((x - p.x) * dx + (y - p.y) * dy) / (dx * dx + dy * dy or 1), 0), 1)
            gaps[a, b] = hypot(x - p.x - along * dx, y - p.y - along * dy)
        nearest = min(gaps, key=lambda subject: gaps[subject], default=None)
        return nearest if nearest is not None and gaps[nearest] < REACH else None


def _along(p: NodeMark, q: NodeMark) -> tuple[float, float]:
    """Where a link's marker goes. Long links tend to cross at their middles."""
    share = 0.5 if hypot(q.x - p.x, q.y - p.y) < 1.2 else 0.36
    return p.x + share * (q.x - p.x), p.y + share * (q.y - p.y)


def _short(name: str) -> str:
    return name if len(name) <= 14 else "\u2026" + name[-13:]
