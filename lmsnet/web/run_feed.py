"""The pictures of a run, from the same looks at it that the terminal takes."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from lmsnet.report.style import colours_of
from lmsnet.results.logs import read_measured
from lmsnet.results.marks import fault_marks
from lmsnet.results.predicted import THEORY_BESIDE_UP_TO, predicted_run
from lmsnet.results.tables import count
from lmsnet.results.timing import describe_holdup
from lmsnet.store.folder import REPORT, Entry
from lmsnet.web.feed import Feed
from lmsnet.web.picture import Curve, Detail, NodeMark, Picture, Subject
from lmsnet.web.run_graph import link_states, member_places
from lmsnet.workflows.launch import Launch
from lmsnet_deploy.cluster import Cluster
from lmsnet_deploy.curves import POINTS, halved
from lmsnet_deploy.overview import NetworkStatus
from lmsnet_node.arrays import decibels
from lmsnet_node.checkpoint import from_json
from lmsnet_node.graph import COORDINATOR, NodeId, as_written

SHOWN_POINTS = {True: POINTS, False: POINTS // 3}  # at most, of an MSD and of the noisier MSE
SHOWN_AT_FIRST_S = 90  # of a long run, so that its curve is seen to grow


class RunFeed(Feed):
    def __init__(self, launch: Launch, when_over: Callable[[], None]) -> None:
        super().__init__(launch.folder.manifest["title"])
        self._launch, self._when_over, self._resources = launch, when_over, ExitStack()
        self._entry: Entry | None = None
        self._theories: dict[str, Curve] = {}
        self._earlier: dict[str, Curve] = {}
        self._is_over = False
        entries = launch.folder.entries
        colours = colours_of([entry.plan.method for entry in entries])
        self._colours = {entry.name: colour for entry, colour in zip(entries, colours, strict=True)}

    def release(self) -> None:
        self._resources.close()

    def carry_out(self, action: str, subject: Subject | None) -> None:
        if subject is None:
            self._launch.request_stop()
        elif isinstance(subject, tuple):
            self._cluster.act_on_link(action, *subject)
        else:
            self._cluster.act(action, subject)

    def look(self, watched: list[NodeId]) -> Picture:
        is_attended = self._launch.is_attended
        if (entry := self._launch.current()) is not self._entry:
            self._turn_to(entry)
        plan, overview = entry.plan, self._cluster.look()
        reached, rounds = max((member["round"] for member in overview.members), default=0), plan.run.rounds or 1
        is_over = not (overview.is_supervised or is_attended or overview.unreachable)
        if is_over and not self._is_over:
            self._is_over = True
            self._when_over()
        first_end = SHOWN_AT_FIRST_S * (plan.rate_hz or 1000)
        end = min(first_end * 2 ** int(reached / first_end).bit_length(), rounds)
        by_node, curve = _curves(entry, overview.curves, end, reached)
        troubles = [
            describe_holdup(overview.waits),
            (overview.problem or {}).get("text"),
            *overview.unreachable.values(),
        ]
        return replace(
            self.picture,
            condition=self._condition(entry, overview, reached),
            nodes=self._nodes(entry, overview, reached),
            links=link_states(entry, overview, reached),
            metric="MSD" if plan.has_truth else "MSE",
            span=(0, end),
            curve=curve,
            theory=self._theories.get(entry.name),
            earlier=self._earlier,
            colours=self._colours,
            colour=self._colours[entry.name],
            by_node=by_node,
            marks=[mark for mark in fault_marks(plan, overview.faults) if mark[0] <= reached + plan.layout.diameter],
            details={node: self._detail(entry, node) for node in watched if node in plan.members},
            notes=list(filter(None, troubles)),
            can_act=overview.is_supervised,
            has_report=is_over and (self._launch.folder.path / REPORT).exists(),
        )

    def _turn_to(self, entry: Entry) -> None:
        self.release()
        self._cluster: Cluster = self._resources.enter_context(self._launch.cluster(entry, with_curves=True))
        self._entry, self._places = entry, member_places(entry, 0)
        done = (each for each in self._launch.started() if each is not entry and each.name not in self._earlier)
        self._earlier = self._earlier | {each.name: _reported_curve(each) for each in done}
        if len(entry.sensors) <= THEORY_BESIDE_UP_TO and entry.plan.signal:
            threading.Thread(target=self._predict, args=(entry,), daemon=True).start()

    def _predict(self, entry: Entry) -> None:
        plan, run = entry.plan, predicted_run(entry.plan)
        nodes, per_point = plan.run.score_nodes or plan.layout.nodes, max((plan.run.rounds or 0) // (10 * POINTS), 1)
        rounds, values = run.sums.curve("msd" if plan.has_truth else "mse", nodes, per_point)
        if np.isfinite(values).any():
            self._theories[entry.name] = Curve(rounds, _in_db(values))

    def _condition(self, entry: Entry, overview: NetworkStatus, reached: int) -> str:
        entries = self._launch.folder.entries
        name = entry.name + f" (method {entries.index(entry) + 1} of {len(entries)})" * (len(entries) > 1)
        if not overview.is_supervised:
            return f"{name} has ended, after {reached:,} rounds" if overview.members else f"{name} is starting"
        running = sum(member["state"] == "running" for member in overview.members)
        progress = f"round {reached:,} of {entry.plan.run.rounds:,}"
        return " \u00b7 ".join([name, progress, f"{running} of {len(entry.plan.members)} running"])

    def _nodes(self, entry: Entry, overview: NetworkStatus, reached: int) -> dict[NodeId, NodeMark]:
        places = member_places(entry, reached) if entry.plan.layout.motion else self._places
        seen, nodes = {member["id"]: member for member in overview.members}, {}
        for k, (x, y) in places.items():
            name = entry.sensors[k] if entry.samples and k != COORDINATOR else ""
            if member := seen.get(k):
                level = decibels(member["msd" if entry.plan.has_truth else "mse"])
                nodes[k] = NodeMark(name, x, y, member["state"], level, _facts(member))
            else:
                nodes[k] = NodeMark(name, x, y, "unreachable" if overview.unreachable else "starting", None, {})
        return nodes

    def _detail(self, entry: Entry, node: NodeId) -> Detail:
        found = self._cluster.inspect(node)
        weights = from_json(found["weights"]).tolist() if found.get("weights") else ()
        return Detail(
            dict(zip(entry.plan.model.inputs, weights, strict=False)), found.get("events", []), found.get("steps", [])
        )


def _facts(member: dict[str, Any]) -> dict[str, str]:
    def names(members: list[NodeId]) -> str:
        return ", ".join(str(as_written(k)) for k in members)

    facts = {"round": count(member["round"]), "boots": count(member["boots"]), "process": str(member["pid"] or "")}
    hears = (names(member["neighbours"]) or "nobody") if member["state"] == "running" else ""
    return facts | {"host": member["host"], "hears": hears, "bars": names(member["barred"])}


def _reported_curve(entry: Entry) -> Curve:
    """Return the curve of a method that has ended, as the report draws it."""
    run = read_measured(entry.job, entry.plan, {})
    run.scored = entry.plan.run.score_nodes
    rounds, values = run.plotted(entry.plan, "msd" if entry.plan.has_truth else "mse")
    return Curve(rounds, _in_db(values))


def _curves(
    entry: Entry, by_site: list[dict[str, Any]], span: float, reached: float
) -> tuple[dict[NodeId, Curve], Curve]:
    """Of each node, and their mean. The sites may be at different widths. A point that has only begun is left out."""
    least_width = 2 ** int(span / SHOWN_POINTS[entry.plan.has_truth]).bit_length()
    width, by_node = max([least_width, *(site["width"] for site in by_site)]), {}
    for site in by_site:
        for node, means in site["means"].items():
            totals = np.array([np.nan_to_num(means), np.isfinite(means)])
            for _ in range((width // site["width"]).bit_length() - 1):
                totals = halved(totals)
            by_node[int(node)] = totals
    rounds = np.arange(POINTS) * width + (width - 1) / 2
    scored = [by_node[k] for k in entry.plan.run.score_nodes or entry.plan.layout.nodes if k in by_node]

    def curve(sums: Any, counts: Any) -> Curve:
        return Curve(rounds, _in_db(sums / np.where((counts > 0) & (rounds < reached), counts, np.nan)))

    return {k: curve(*totals) for k, totals in by_node.items()}, curve(*sum(scored, np.zeros((2, POINTS))))


def _in_db(values: Any) -> Any:
    return 10 * np.log10(np.where(values > 0, values, np.nan))
