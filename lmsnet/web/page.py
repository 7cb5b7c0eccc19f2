"""One browser's page: it shows the feed's latest picture, and keeps only what that browser has selected."""

from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jinja2
from bokeh.document import Document
from bokeh.events import DocumentReady, Tap
from bokeh.models import Button, CustomJS, Div, Row, Select

from lmsnet.results.marks import event_cells
from lmsnet.results.tables import number
from lmsnet.web.charts import RAMP
from lmsnet.web.curve_views import CurvesView, ReadingsView
from lmsnet.web.feed import CUT, Detail, Feed, Picture, Subject
from lmsnet.web.network_view import NetworkView
from lmsnet_deploy.cluster import ALLOWED_STATES
from lmsnet_node.graph import as_written, label

FRAME = Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8")  # Bokeh puts it in a page of its own
TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
REFRESH_MS = 100
MOST_LISTED_LINKS = 400  # if there are more, the menu lists only those that touch the selection
MOST_WEIGHTS = 64
CONTROL_MARGIN = (4, 8, 4, 0)


class Page:
    """Fills one browser's document, and keeps it up to date with the feed."""

    def __init__(self, document: Document, feed: Feed) -> None:
        self._feed = feed
        self._shown: Picture | None = None
        self._chosen: Subject | None = None
        self._outcome: Future[str] | None = None  # of the last action on what is chosen
        self._subjects: dict[str, Subject] = {}  # by their names in the menu

        self._network = NetworkView()
        self._network.chart.on_event(Tap, self._on_tap)
        self._curves = CurvesView()
        self._readings = ReadingsView()
        self._texts = {name: _new_text(name) for name in ("header", "key", "legend", "chosen", "detail")}
        self._menu = Select(height=36, width=120, margin=CONTROL_MARGIN)
        self._menu.on_change("value", lambda attr, old, new: self._choose(self._subjects.get(new)))
        self._buttons = {action: self._new_button(action) for action in (*ALLOWED_STATES, "cut", "heal", "stop")}
        self._buttons["stop"].update(name="stop", label="Stop the run", button_type="default")

        self._fill(document)
        self._refresh()

    def _new_button(self, action: str) -> Button:
        kind = "danger" if action in ("kill", "cut") else "primary"
        button = Button(label=action.capitalize(), button_type=kind, visible=False, height=36, margin=CONTROL_MARGIN)
        button.on_click(partial(self._act, action))
        return button

    def _fill(self, document: Document) -> None:
        """Put all parts in the document, whose template places each by its name."""
        document.title = f"{self._feed.picture.title} \u00b7 lmsnet"
        document.template = FRAME
        buttons = [button for action, button in self._buttons.items() if action != "stop"]
        controls = Row(self._menu, *buttons, name="controls", sizing_mode="stretch_width", styles={"flex-wrap": "wrap"})
        charts = [self._network.chart, self._curves.chart, self._readings.chart]
        for part in [*self._texts.values(), controls, self._buttons["stop"], *charts]:
            document.add_root(part)
        document.js_on_event("connection_lost", CustomJS(code="document.getElementById('lost').hidden = false"))
        document.js_on_event(DocumentReady, CustomJS(code="document.body.classList.add('ready')"))
        document.add_periodic_callback(self._refresh, REFRESH_MS)

    def _on_tap(self, tap: Tap) -> None:
        self._choose(self._network.subject_at(self._feed.picture, tap.x, tap.y))

    def _choose(self, subject: Subject | None) -> None:
        if subject != self._chosen:
            self._chosen = subject
            self._outcome = None
            self._shown = None  # so that the same picture is drawn again
            self._refresh()

    def _act(self, action: str) -> None:
        if action in self._actions(self._feed.picture):
            self._outcome = self._feed.act(action, None if action == "stop" else self._chosen)

    def _actions(self, picture: Picture) -> list[str]:
        """Return the actions that make sense now, for the run and for what is chosen."""
        if not picture.can_act:
            return []
        chosen = self._chosen
        actions = ["stop"]
        if isinstance(chosen, tuple) and chosen in picture.links:
            actions.append("heal" if picture.links[chosen] == CUT else "cut")
        elif isinstance(chosen, int) and chosen in picture.nodes:
            state = picture.nodes[chosen].state
            actions += [action for action, states in ALLOWED_STATES.items() if state in states]
        return actions

    def _refresh(self) -> None:
        """Draw the feed's latest picture, unless it is the one that is shown."""
        picture = self._feed.picture
        chosen = self._chosen
        detail = Detail()
        if isinstance(chosen, int):
            self._feed.watch(chosen)
            detail = picture.details.get(chosen, detail)
        if picture is self._shown:
            return
        self._shown = picture
        self._network.show(picture, chosen)
        self._curves.show(picture, chosen)
        self._show_controls(picture)
        self._readings.show(detail.steps)
        self._show_texts(picture, detail)

    def _show_controls(self, picture: Picture) -> None:
        chosen = self._chosen
        links = list(picture.links)
        if len(links) > MOST_LISTED_LINKS:
            chosen_nodes = set(chosen) if isinstance(chosen, tuple) else {chosen}
            links = [link for link in links if chosen_nodes.intersection(link)]
        subjects: list[Subject] = [*picture.nodes, *links]
        self._subjects = {_name(subject): subject for subject in subjects}
        self._menu.options = [("", "Select\u2026"), *((_name(each), _menu_text(each, picture)) for each in subjects)]
        if chosen is None:
            self._menu.value = ""
        elif _name(chosen) in self._subjects:
            self._menu.value = _name(chosen)

        actions = self._actions(picture)
        for action, button in self._buttons.items():
            button.visible = action in actions

    def _show_texts(self, picture: Picture, detail: Detail) -> None:
        chosen = self._chosen
        own_curve_name = label(chosen) if isinstance(chosen, int) and chosen in picture.by_node else ""
        failure = self._outcome.result() if self._outcome and self._outcome.done() else ""
        latest_events_first = [event_cells(event) for event in reversed(detail.events)]
        self._write("header", picture)
        self._write("key", picture.metric, *self._network.scale_db, RAMP[::15])
        self._write("legend", picture, own_curve_name, failure)
        self._write("chosen", *self._describe(picture), self._readings.chart.visible)
        self._write("detail", _bars(detail.weights), len(detail.weights), latest_events_first)

    def _write(self, name: str, *arguments: object) -> None:
        """Fill one of the texts from the macro that has its name."""
        self._texts[name].text = _markup(name, *arguments)

    def _describe(self, picture: Picture) -> tuple[str, str, dict[str, str]]:
        """Return the name of what is chosen, its state, and facts about it. All are empty if nothing is."""
        chosen = self._chosen
        if isinstance(chosen, tuple) and chosen in picture.links:
            return _name(chosen), picture.links[chosen], {}
        if not isinstance(chosen, int) or chosen not in picture.nodes:
            return "", "", {}
        node = picture.nodes[chosen]
        facts = {"sensor": node.name}
        if node.level_db is not None:
            facts[picture.metric] = f"{node.level_db:.1f} dB"
        return _name(chosen), node.state, facts | node.facts


def _menu_text(subject: Subject, picture: Picture) -> str:
    """Return a subject's entry in the menu. That of a gateway's node also has its sensor and its quantity."""
    if isinstance(subject, int) and (quantity := picture.nodes[subject].facts.get("quantity")):
        return f"{_name(subject)}: {picture.nodes[subject].name}, {quantity}"
    return _name(subject)


def _markup(macro: str, *arguments: object) -> str:
    """Return what a macro of parts.html.j2 makes of the arguments, whose texts it escapes."""
    macros = TEMPLATES.get_template("parts.html.j2").module
    return str(getattr(macros, macro)(*arguments))


def _new_text(name: str) -> Div:
    return Div(name=name, sizing_mode="stretch_width", margin=0, disable_math=True, stylesheets=[_markup("style")])


def _name(subject: Subject) -> str:
    """Return what the menu calls a node or a link."""
    if isinstance(subject, tuple):
        a, b = subject
        return f"Link {as_written(a)}\u2013{as_written(b)}"
    return label(subject).removeprefix("the ").capitalize()


class _Bar(NamedTuple):
    """A row of the table of weights. Its bar grows from the middle of its cell."""

    input: str
    weight: str
    start_percent: int
    width_percent: int


def _bars(weights: dict[str, complex]) -> list[_Bar]:
    """Return the bars of the first weights, scaled to the largest of all. A complex weight shows its magnitude."""
    largest = max(map(abs, weights.values()), default=0) or 1
    bars = []
    for name, weight in list(weights.items())[:MOST_WEIGHTS]:
        length = abs(weight) if isinstance(weight, complex) else weight
        share = length / largest
        bars.append(_Bar(name, number(weight), round(50 + 50 * min(share, 0)), round(50 * abs(share))))
    return bars
