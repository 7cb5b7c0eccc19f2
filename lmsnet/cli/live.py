"""The live view of a run, and the progress bar of a simulation."""

import time
from collections import deque
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table as Grid
from rich.text import Text

from lmsnet.basics.text import printable
from lmsnet.cli.printing import render
from lmsnet.cli.terminal import say
from lmsnet.results import health
from lmsnet.results.tables import ABSENT, TextTable, count, level, waits
from lmsnet.results.timing import describe_holdup, holding_up
from lmsnet.store.folder import Entry
from lmsnet.workflows.progress import Progress
from lmsnet_deploy.overview import NetworkStatus
from lmsnet_node.arrays import decibels
from lmsnet_node.graph import COORDINATOR, as_written, label

BARS = "\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
CURVE_POINTS = 24
PLAIN_EVERY_S = 5.0
Curves = dict[int, deque[tuple[int, float]]]  # per member: round and dB


def name_of(member: int) -> str:
    return str(as_written(member))


def overview_table(
    entry: Entry, overview: NetworkStatus, curves: Curves | None = None, most: int | None = None
) -> TextTable:
    """With `curves` it is the live view; without, it gives process ids. Troubled members are cut last."""
    members = sorted(overview.members, key=lambda member: member["state"] in ("running", "finished"))[:most]
    columns: dict[str, Any] = {"node": lambda m: name_of(m["id"])}
    if entry.samples:
        columns["sensor"] = lambda m: entry.sensors[m["id"]][-18:] if m["id"] != COORDINATOR else ABSENT
    if len({member["host"] for member in overview.members}) > 1:
        columns["host"] = lambda m: m["host"]
    columns["state"] = lambda m: m["state"]
    if curves is None:
        columns |= {"pid": lambda m: str(m["pid"] or ABSENT), "boots": lambda m: str(m["boots"])}
    columns |= {"round": lambda m: count(m["round"]), "MSE dB": lambda m: level(decibels(m["mse"]))}
    if curves is not None:
        columns["error"] = lambda m: _sparkline([db for _, db in curves.get(m["id"], [])])
    columns["neighbours"] = _neighbours
    if any(member["barred"] for member in members):
        columns["barred"] = lambda m: " ".join(map(name_of, m["barred"][:8])) or ABSENT
    if any(overview.waits.values()):
        columns["waits for"] = lambda m: waits(m["waiting_for"] if m["state"] == "running" else {})
    return TextTable(
        list(columns), [[cell(m) for cell in columns.values()] for m in sorted(members, key=lambda m: m["id"])]
    )


def _neighbours(member: dict[str, Any]) -> str:
    alive = member["neighbours"] if member["state"] == "running" else []
    return " ".join(map(name_of, alive)) or ABSENT if len(alive) <= 8 else f"{len(alive)} alive"


def _sparkline(levels: list[float]) -> str:
    low = min(levels, default=0.0)
    span = max(max(levels, default=0.0) - low, 10.0)  # so that a flat floor looks flat
    return "".join(BARS[round((db - low) / span * (len(BARS) - 1))] for db in levels).ljust(CURVE_POINTS)


class Terminal(Progress):
    """On a terminal it redraws in place. Elsewhere it prints changes, and a line now and then."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live: Live | None = None
        self._curves: Curves = {}
        self._states: dict[int, str] = {}
        self._unreachable: set[str] = set()
        self._blamed: set[int] = set()
        self._done, self._drawn_at = 0.0, -PLAIN_EVERY_S

    def say(self, text: str) -> None:
        say(text)

    def show(self, entry: Entry, overview: NetworkStatus) -> None:
        reached = max((member["round"] for member in overview.members), default=0)
        rounds = entry.plan.run.rounds or 1
        running = sum(member["state"] == "running" for member in overview.members)
        title = f"{entry.name}: round {reached:,} of {rounds:,}, {running} of {len(entry.plan.members)} running"
        if not self._console.is_terminal:
            self._tell_changes(entry, overview, reached)
            if overview.members:
                self._now_and_then(title)
            return
        for member in overview.members:
            curve = self._curves.setdefault(member["id"], deque(maxlen=CURVE_POINTS))
            db = decibels(member["mse"])
            if db is not None and (not curve or curve[-1][0] != member["round"]):
                curve.append((member["round"], db))
        table = overview_table(entry, overview, self._curves, most=max(self._console.height - 6, 4))
        lost = [Text(f"{printable(host)} is out of reach", style="red") for host in overview.unreachable]
        more = [Text(f"and {hidden} more")] if (hidden := len(overview.members) - len(table.rows)) else []
        holdup = [Text(text, style="yellow")] if (text := describe_holdup(overview.waits)) else []
        self._draw(Group(_bar(title, reached / rounds), render(table), *more, *holdup, *lost))

    def _tell_changes(self, entry: Entry, overview: NetworkStatus, reached: int) -> None:
        for member in overview.members:
            before, state = self._states.get(member["id"], "running"), member["state"]
            self._states[member["id"]] = state
            if state != before and state in ("killed", "paused", "running"):
                word = "is back" if state == "running" else f"is {state}"
                say(f"{entry.name}: {label(member['id'])} {word} (round {reached:,})")
        for host in overview.unreachable.keys() ^ self._unreachable:
            say(f"{host} is {'out of reach' if host in overview.unreachable else 'back'}")
        self._unreachable = set(overview.unreachable)
        if not self._blamed.issuperset(culprits := holding_up(overview.waits)):
            self._blamed.update(culprits)
            say(f"{entry.name}: {describe_holdup(overview.waits, culprits)}")

    def show_network(self, nodes: health.Nodes, addresses: health.Addresses) -> None:
        """Nodes that no launcher has started."""
        if self._console.is_terminal:
            lines = [Text(printable(text), style="yellow") for text in health.troubles(nodes, addresses)]
            self._draw(Group(render(health.health_table(nodes, addresses)), *lines))
            return
        for k, node in nodes.items():
            if node.status != self._states.get(k):
                say(f"{time.strftime('%F %T')} {label(k)} is {node.status}" + f": {node.reason}" * bool(node.reason))
        self._states = {k: node.status for k, node in nodes.items()}

    def advance(self, share: float) -> None:
        self._done = min(self._done + share, 1.0)
        if not self._console.is_terminal:
            self._now_and_then(f"simulating: {self._done:.0%}")
        elif time.monotonic() - self._drawn_at > 0.1:
            self._draw(_bar(f"simulating {self._done:4.0%}", self._done))

    def _now_and_then(self, text: str) -> None:
        if time.monotonic() - self._drawn_at > PLAIN_EVERY_S:
            self._drawn_at = time.monotonic()
            say(text)

    def _draw(self, view: Any) -> None:
        if self._live is None:
            self._live = Live(console=self._console, auto_refresh=False, transient=True)
            self._live.start()
        self._drawn_at = time.monotonic()
        self._live.update(view, refresh=True)

    def clear(self) -> None:
        if self._live:
            self._live.stop()
        self._live, self._curves, self._states, self._drawn_at = None, {}, {}, -PLAIN_EVERY_S
        self._blamed = set()


def _bar(title: str, share: float) -> Grid:
    row = Grid.grid(padding=(0, 2))
    row.add_row(ProgressBar(1.0, share, width=24), Text(printable(title)))
    return row
