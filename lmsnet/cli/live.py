"""The live view of a run, and the progress bar of a simulation."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console, Group, RenderableType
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
from lmsnet_node.graph import COORDINATOR, NodeId, as_written, label

BARS = "\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
CURVE_POINTS = 24
LEAST_SPAN_DB = 10.0  # of a sparkline, so that a flat floor looks flat
MOST_NAMES_IN_CELL = 8
LINE_IN_LOG_EVERY_S = 5.0
REDRAW_BAR_EVERY_S = 0.1
Curves = dict[NodeId, deque[tuple[int, float]]]  # each member's latest points: the round, and the MSE in dB


def name_of(member: NodeId) -> str:
    """Return a member's id as users write it: a number, or "coordinator"."""
    return str(as_written(member))


def overview_table(
    entry: Entry, overview: NetworkStatus, curves: Curves | None = None, most: int | None = None
) -> TextTable:
    """Return a table with a row for each member of a run.

    With `curves` it is the live view, which has sparklines; without, it gives process ids. If there are more than
    `most` members, the healthy ones are left out first.
    """
    troubled_first = sorted(overview.members, key=lambda member: member["state"] in ("running", "finished"))
    members = sorted(troubled_first[:most], key=lambda member: member["id"])

    columns = {"node": [name_of(member["id"]) for member in members]}
    if entry.samples:
        columns["sensor"] = [_sensor(entry, member["id"]) for member in members]
    if len({member["host"] for member in overview.members}) > 1:
        columns["host"] = [member["host"] for member in members]
    columns["state"] = [member["state"] for member in members]
    if curves is None:
        columns["pid"] = [str(member["pid"] or ABSENT) for member in members]
        columns["boots"] = [str(member["boots"]) for member in members]
    columns["round"] = [count(member["round"]) for member in members]
    columns["MSE dB"] = [level(decibels(member["mse"])) for member in members]
    if curves is not None:
        columns["error"] = [_sparkline(curves.get(member["id"], ())) for member in members]
    columns["neighbours"] = [_neighbours(member) for member in members]
    if any(member["barred"] for member in members):
        columns["barred"] = [_names(member["barred"][:MOST_NAMES_IN_CELL]) for member in members]
    if any(overview.waits.values()):
        columns["waits for"] = [waits(member["waiting_for"] if _is_running(member) else {}) for member in members]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return TextTable(list(columns), rows)


def _is_running(member: Mapping[str, Any]) -> bool:
    return member["state"] == "running"


def _sensor(entry: Entry, member: NodeId) -> str:
    """Return the end of the name of a member's sensor."""
    return ABSENT if member == COORDINATOR else entry.sensors[member][-18:]


def _names(members: Sequence[NodeId]) -> str:
    return " ".join(map(name_of, members)) or ABSENT


def _neighbours(member: Mapping[str, Any]) -> str:
    """Return the names of a member's live neighbours, or their number if there are many."""
    alive = member["neighbours"] if _is_running(member) else []
    if len(alive) > MOST_NAMES_IN_CELL:
        return f"{len(alive)} alive"
    return _names(alive)


def _sparkline(points: Sequence[tuple[int, float]]) -> str:
    levels = [db for _, db in points]
    low = min(levels, default=0.0)
    high = max(levels, default=0.0)
    span = max(high - low, LEAST_SPAN_DB)
    heights = [round((db - low) / span * (len(BARS) - 1)) for db in levels]
    return "".join(BARS[height] for height in heights).ljust(CURVE_POINTS)


class Terminal(Progress):
    """Shows progress on standard error.

    On a terminal it redraws one view in place. In a log it prints what has changed, and a line now and then.
    """

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live: Live | None = None
        self._shown_at = -LINE_IN_LOG_EVERY_S
        self._curves: Curves = {}
        self._share_done = 0.0
        # What a log has been told already.
        self._states: dict[NodeId, str] = {}
        self._unreachable: set[str] = set()
        self._blamed: set[NodeId] = set()

    def say(self, text: str) -> None:
        say(text)

    def show(self, entry: Entry, overview: NetworkStatus) -> None:
        reached = max((member["round"] for member in overview.members), default=0)
        rounds = entry.plan.run.rounds or 1
        running = sum(map(_is_running, overview.members))
        title = f"{entry.name}: round {reached:,} of {rounds:,}, {running} of {len(entry.plan.members)} running"
        if self._console.is_terminal:
            self._extend_curves(overview)
            self._draw(Group(_bar(title, reached / rounds), *self._table_and_notes(entry, overview)))
        else:
            self._log_changes(entry, overview, reached)
            if overview.members:
                self._log_now_and_then(title)

    def _extend_curves(self, overview: NetworkStatus) -> None:
        """Add a point for each member that has moved on since the last look."""
        for member in overview.members:
            curve = self._curves.setdefault(member["id"], deque(maxlen=CURVE_POINTS))
            last_round = curve[-1][0] if curve else None
            db = decibels(member["mse"])
            if db is not None and member["round"] != last_round:
                curve.append((member["round"], db))

    def _table_and_notes(self, entry: Entry, overview: NetworkStatus) -> list[RenderableType]:
        """Return as much of the members' table as fits the terminal, and the lines that go beneath it."""
        room = max(self._console.height - 6, 4)
        table = overview_table(entry, overview, self._curves, most=room)
        parts: list[RenderableType] = [render(table)]
        if hidden := len(overview.members) - len(table.rows):
            parts.append(Text(f"and {hidden} more"))
        if holdup := describe_holdup(overview.waits):
            parts.append(Text(holdup, style="yellow"))
        for host in overview.unreachable:
            parts.append(Text(f"{printable(host)} is out of reach", style="red"))
        return parts

    def _log_changes(self, entry: Entry, overview: NetworkStatus, reached: int) -> None:
        """Print a line for each member or host that has gone or come back, and for each new cause of waiting."""
        for member in overview.members:
            state = member["state"]
            before = self._states.get(member["id"], "running")
            self._states[member["id"]] = state
            if state != before and state in ("killed", "paused", "running"):
                news = "is back" if state == "running" else f"is {state}"
                say(f"{entry.name}: {label(member['id'])} {news} (round {reached:,})")

        for host in self._unreachable.symmetric_difference(overview.unreachable):
            say(f"{host} is out of reach" if host in overview.unreachable else f"{host} is back")
        self._unreachable = set(overview.unreachable)

        culprits = holding_up(overview.waits)
        if not self._blamed.issuperset(culprits):
            self._blamed.update(culprits)
            say(f"{entry.name}: {describe_holdup(overview.waits, culprits)}")

    def show_network(self, nodes: health.Nodes, addresses: health.Addresses) -> None:
        """Show the nodes of a permanent network, which no launcher has started."""
        if self._console.is_terminal:
            troubles = [Text(printable(text), style="yellow") for text in health.troubles(nodes, addresses)]
            self._draw(Group(render(health.health_table(nodes, addresses)), *troubles))
            return
        for member, node in nodes.items():
            if node.status != self._states.get(member):
                line = f"{time.strftime('%F %T')} {label(member)} is {node.status}"
                say(f"{line}: {node.reason}" if node.reason else line)
        self._states = {member: node.status for member, node in nodes.items()}

    def advance(self, share: float) -> None:
        self._share_done = min(self._share_done + share, 1.0)
        if not self._console.is_terminal:
            self._log_now_and_then(f"simulating: {self._share_done:.0%}")
        elif time.monotonic() - self._shown_at > REDRAW_BAR_EVERY_S:
            self._draw(_bar(f"simulating {self._share_done:4.0%}", self._share_done))

    def _log_now_and_then(self, text: str) -> None:
        if time.monotonic() - self._shown_at > LINE_IN_LOG_EVERY_S:
            self._shown_at = time.monotonic()
            say(text)

    def _draw(self, view: RenderableType) -> None:
        if self._live is None:
            self._live = Live(console=self._console, auto_refresh=False, transient=True)
            self._live.start()
        self._shown_at = time.monotonic()
        self._live.update(view, refresh=True)

    def clear(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None
        self._shown_at = -LINE_IN_LOG_EVERY_S
        self._curves = {}
        self._states = {}
        self._blamed = set()


def _bar(title: str, share: float) -> Grid:
    row = Grid.grid(padding=(0, 2))
    row.add_row(ProgressBar(1.0, share, width=24), Text(printable(title)))
    return row
