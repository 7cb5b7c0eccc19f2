"""One browser's page: it shows the feed's latest picture, and keeps only what that browser has selected."""

from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from bokeh.document import Document
from bokeh.events import DocumentReady, Tap
from bokeh.models import Button, CustomJS, Row, Select

from lmsnet.results.marks import event_cells
from lmsnet.results.tables import number
from lmsnet.web.curve_views import CurvesView, ReadingsView
from lmsnet.web.feed import Feed
from lmsnet.web.looks import RAMP, markup, new_text
from lmsnet.web.network_view import NetworkView
from lmsnet.web.picture import CUT, Detail, Picture, Subject
from lmsnet_deploy.cluster import ALLOWED_STATES
from lmsnet_node.graph import as_written, label

FRAME = Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8")  # Bokeh puts it in a page of its own
REFRESH_MS = 100
MOST_LISTED_LINKS, MOST_WEIGHTS = 400, 64


class Page:
    def __init__(self, document: Document, feed: Feed) -> None:
        self._feed = feed
        self._shown: Picture | None = None
        self._chosen: Subject | None = None
        self._outcome: Future[str] | None = None
        self._subjects: dict[str, Subject] = {}
        self._network, self._curves, self._readings = NetworkView(), CurvesView(), ReadingsView()
        self._texts = {name: new_text(name) for name in ("header", "key", "legend", "chosen", "detail")}
        self._menu = Select(height=36, width=120, margin=(4, 8, 4, 0))
        self._buttons = {action: self._button(action) for action in (*ALLOWED_STATES, "cut", "heal", "stop")}
        self._menu.on_change("value", lambda attr, old, new: self._choose(self._subjects.get(new)))
        self._network.chart.on_event(Tap, self._on_tap)
        *actions, stop = self._buttons.values()
        stop.update(name="stop", label="Stop the run", button_type="default")
        controls = Row(self._menu, *actions, name="controls", sizing_mode="stretch_width", styles={"flex-wrap": "wrap"})
        document.title, document.template = f"{feed.picture.title} \u00b7 lmsnet", FRAME
        for root in (
            *self._texts.values(),
            controls,
            stop,
            self._network.chart,
            self._curves.chart,
            self._readings.chart,
        ):
            document.add_root(root)
        document.js_on_event("connection_lost", CustomJS(code="document.getElementById('lost').hidden = false"))
        document.js_on_event(DocumentReady, CustomJS(code="document.body.classList.add('ready')"))
        document.add_periodic_callback(self._refresh, REFRESH_MS)
        self._refresh()

    def _button(self, action: str) -> Button:
        kind: Any = "danger" if action in ("kill", "cut") else "primary"
        button = Button(label=action.capitalize(), button_type=kind, visible=False, height=36, margin=(4, 8, 4, 0))
        button.on_click(partial(self._act, action))
        return button

    def _on_tap(self, tap: Any) -> None:
        self._choose(self._network.subject_at(self._feed.picture, tap.x, tap.y))

    def _choose(self, subject: Subject | None) -> None:
        if subject != self._chosen:
            self._chosen, self._outcome, self._shown = subject, None, None
            self._refresh()

    def _act(self, action: str) -> None:
        if action in self._actions(self._feed.picture):
            self._outcome = self._feed.act(action, None if action == "stop" else self._chosen)

    def _actions(self, picture: Picture) -> list[str]:
        chosen = self._chosen
        if not picture.can_act:
            return []
        if isinstance(chosen, tuple) and chosen in picture.links:
            return ["heal" if picture.links[chosen] == CUT else "cut", "stop"]
        state = picture.nodes[chosen].state if isinstance(chosen, int) and chosen in picture.nodes else ""
        return [*(action for action, states in ALLOWED_STATES.items() if state in states), "stop"]

    def _refresh(self) -> None:
        picture, chosen = self._feed.picture, self._chosen
        if isinstance(chosen, int):
            self._feed.watch(chosen)
        if picture is self._shown:
            return
        self._shown = picture
        self._network.show(picture, chosen)
        self._curves.show(picture, chosen)
        self._show_controls(picture)
        detail = picture.details.get(chosen, Detail()) if isinstance(chosen, int) else Detail()
        self._readings.show(detail.steps)
        failure = self._outcome.result() if self._outcome and self._outcome.done() else ""
        texts = {
            "header": markup("header", picture),
            "key": markup("key", picture.metric, *self._network.scale_db, RAMP[::15]),
            "legend": markup(
                "legend",
                picture,
                label(chosen) if isinstance(chosen, int) and chosen in picture.by_node else "",
                failure,
            ),
            "chosen": markup("chosen", *self._describe(picture), self._readings.chart.visible),
            "detail": markup(
                "detail", _bars(detail.weights), len(detail.weights), list(map(event_cells, detail.events[::-1]))
            ),
        }
        for name, text in texts.items():
            self._texts[name].text = text

    def _show_controls(self, picture: Picture) -> None:
        near = set(self._chosen if isinstance(self._chosen, tuple) else [self._chosen])
        links = [pair for pair in picture.links if len(picture.links) <= MOST_LISTED_LINKS or near.intersection(pair)]
        subjects: list[Subject] = [*picture.nodes, *links]
        self._subjects = {_name(subject): subject for subject in subjects}
        self._menu.options = [("", "Select\u2026"), *((name, name) for name in self._subjects)]
        if self._chosen is None or _name(self._chosen) in self._subjects:
            self._menu.value = "" if self._chosen is None else _name(self._chosen)
        actions = self._actions(picture)
        for action, button in self._buttons.items():
            button.visible = action in actions

    def _describe(self, picture: Picture) -> tuple[str, str, dict[str, str]]:
        """What is selected, its state, and facts about it."""
        chosen = self._chosen
        if isinstance(chosen, tuple) and chosen in picture.links:
            return _name(chosen), picture.links[chosen], {}
        if not isinstance(chosen, int) or chosen not in picture.nodes:
            return "", "", {}
        node = picture.nodes[chosen]
        error = {picture.metric: f"{node.level_db:.1f} dB"} if node.level_db is not None else {}
        return _name(chosen), node.state, {"sensor": node.name} | error | node.facts


def _name(subject: Subject) -> str:
    if isinstance(subject, tuple):
        return f"Link {as_written(subject[0])}\u2013{as_written(subject[1])}"
    return label(subject).removeprefix("the ").capitalize()


def _bars(weights: dict[str, Any]) -> list[tuple[str, str, float, float]]:
    """Each input, its weight, and where its bar starts and how wide it is, in per cent."""
    largest = max(map(abs, weights.values()), default=0) or 1
    shares = {name: (abs(w) if isinstance(w, complex) else w) / largest for name, w in weights.items()}
    bars = [(name, number(weights[name]), round(50 + 50 * min(x, 0)), round(50 * abs(x))) for name, x in shares.items()]
    return list(bars[:MOST_WEIGHTS])
