"""Runs a real run again, giving each node exactly the messages that its log says it heard."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lmsnet.results.course import Course
from lmsnet.results.ledger import Ledger
from lmsnet_coordinator.assembly import NetworkAssembly
from lmsnet_node.arrays import Array
from lmsnet_node.errors import Diverged, require
from lmsnet_node.graph import NodeId
from lmsnet_node.memory import from_json
from lmsnet_node.metrics import as_rows, measure
from lmsnet_node.protocols.algorithm import Algorithm, Exchange, Heard, Round
from lmsnet_node.protocols.messages import STEPS_PER_ROUND, Outcome, Payload, message_bytes
from lmsnet_node.runtime import files
from lmsnet_node.sources.samples import Samples, Source

REPLAYABLE = ("alone", "atc", "cta", "dlms")


@dataclass(eq=False)
class Stint:
    """A node from one join until it ended or joined again."""

    node: NodeId
    boot: int
    start: int
    memory: files.Record | None
    stop: int  # where its own log ends
    counts_from: int  # the rounds before were done by an earlier stint
    hearing: dict[int, dict[NodeId, int]] = field(default_factory=dict)  # from a round on: peer -> boot
    saved: tuple[int, Array] | None = None  # the round and weights of its last model
    heard: dict[NodeId, int] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)
    algorithm: Algorithm = field(init=False)


def read_stints(node: NodeId, folder: Path) -> list[Stint]:
    stints: list[Stint] = []
    for boot in files.boots(folder):
        require(
            not files.older_part(boot / files.EVENTS).exists(),
            f"{boot} has lost its early events to log_limit_mb; only a whole log can be replayed",
        )
        logged, first = files.logged_rounds(boot), len(stints)
        for event in files.read_records(boot / files.EVENTS):
            if event["event"] == "joined":
                done = max((stint.stop for stint in stints), default=0)
                stints.append(Stint(node, event["boot"], event["round"], event["memory"], logged, done))
            elif len(stints) == first:
                continue
            elif event["event"] == "hearing":
                stints[-1].hearing[event["round"]] = {int(k): heard for k, heard in event["boots"].items()}
            elif event["event"] == "left behind":
                stints[-1].stop = event["round"]
        if model := files.read_model(boot):
            for stint in stints[first:]:
                if stint.start < model["round"] <= stint.stop and model["weights"] is not None:
                    stint.saved = model["round"], from_json(model["weights"])
    return stints


class Replay:
    def __init__(self, assembly: NetworkAssembly, stints: list[Stint], sources: dict[NodeId, Source]) -> None:
        self._assembly, self._stints, plan = assembly, stints, assembly.plan
        self._sources = {k: sources.get(k) or assembly.synthetic(k) for k in plan.layout.nodes}
        self._channels = {k: assembly.channel(k) for k in plan.layout.nodes}
        self._ledger = Ledger.of(plan, max((stint.stop for stint in stints), default=0))
        self._weights: dict[NodeId, Array] = {}
        self._differences: list[float] = []

    def run(self, measured: Course) -> Course:
        """Its extras give the largest difference from any weight that a node saved."""
        starting: dict[int, list[Stint]] = {}
        for stint in self._stints:
            starting.setdefault(stint.start, []).append(stint)
        active: list[Stint] = []
        with np.errstate(all="ignore"):
            for number in range(max((stint.stop for stint in self._stints), default=0)):
                for stint in starting.get(number, []):
                    stint.algorithm = self._assembly.algorithm(stint.node, self._assembly.learner(stint.node))
                    stint.algorithm.load(from_json(stint.memory or {}))
                    active.append(stint)
                active = self._play_round(number, self._still_needed(number, active))
            for stint in self._stints:
                self._flush(stint)
        fates = {k: fate.with_weights(self._weights.get(k)) for k, fate in measured.fates.items()}
        unreached = [stint for stint in self._stints if stint.saved]
        require(not unreached, "the logs are incomplete, so the replay cannot reach the end; collect every host's")
        extras = {"largest_difference": max(self._differences, default=None)}
        return Course(self._ledger, fates, measured.faults, extras=extras)

    def _still_needed(self, number: int, active: list[Stint]) -> list[Stint]:
        """A killed node got further than its log shows, for as long as anyone still heard it."""
        for stint in active:
            stint.heard = stint.hearing.get(number, stint.heard)
        by_name = {(stint.node, stint.boot): stint for stint in active}
        needed = {stint: None for stint in active if number < stint.stop}
        frontier = list(needed) if len(needed) < len(active) else []
        while frontier:
            for name in frontier.pop().heard.items():
                if name in by_name and by_name[name] not in needed:
                    needed[by_name[name]] = None
                    frontier.append(by_name[name])
        # One that nobody hears in this round may yet be heard in the next, by a node that is just joining.
        return [stint for stint in active if stint in needed or number < self._last_heard(stint)]

    def _last_heard(self, stint: Stint) -> int:
        mentions = (
            at for other in self._stints for at, heard in other.hearing.items() if heard.get(stint.node) == stint.boot
        )
        return max(mentions, default=-1)

    def _play_round(self, number: int, stints: list[Stint]) -> list[Stint]:
        begun: list[tuple[Stint, Samples, Round, Exchange]] = []
        sent: dict[tuple[NodeId, int, NodeId], Payload] = {}
        survivors = []
        for stint in stints:
            samples = self._sources[stint.node].take(number)
            if number >= (self._assembly.plan.run.training_rounds or 0):
                self._complete(stint, number, samples, stint.algorithm.learner.score(samples), ((), ()), {})
                survivors.append(stint)
                continue
            rest = stint.algorithm.play(number, samples)
            try:
                exchange = next(rest)
            except StopIteration as end:
                self._complete(stint, number, samples, end.value, ((), ()), {})
                survivors.append(stint)
            except Diverged:
                pass
            else:
                begun.append((stint, samples, rest, exchange))
                for to, vector, side in exchange[0]:
                    data = Payload(stint.node, stint.boot, number * STEPS_PER_ROUND, vector, side)
                    sent |= {(stint.node, stint.boot, peer): data for peer in to}
        for stint, samples, rest, exchange in begun:
            names = [(peer, boot, stint.node) for peer, boot in stint.heard.items()]
            if not all(name in sent for name in names):
                continue  # it died before this round ended
            channel = self._channels[stint.node]
            carried = (channel.carry(sent[name]) if channel else sent[name] for name in names)
            heard = {data.sender: data for data in carried if data}
            try:
                rest.send(heard)
            except StopIteration as end:
                self._complete(stint, number, samples, end.value, exchange, heard)
                survivors.append(stint)
            except Diverged:
                pass
        return survivors

    def _complete(
        self, stint: Stint, number: int, samples: Samples, errors: Array, exchange: Exchange, heard: Heard
    ) -> None:
        if number >= stint.stop:
            return
        learner = stint.algorithm.learner
        messages = sum(len(to) for to, _, _ in exchange[0])
        size = sum(len(to) * message_bytes(vector, side) for to, vector, side in exchange[0])
        missed = len(exchange[1]) - len(heard)
        if number >= stint.counts_from:
            stint.outcomes.append(Outcome(number, 0.0, 0.0, missed, messages, size, samples, errors, learner.state))
        if len(stint.outcomes) >= 1024:
            self._flush(stint)
        if stint.saved and stint.saved[0] == number + 1:
            self._weights[stint.node] = learner.weights
            self._differences.append(float(abs(learner.weights - stint.saved[1]).max()))
            stint.saved = None

    def _flush(self, stint: Stint) -> None:
        if outcomes := stint.outcomes:
            metrics = measure(outcomes, stint.algorithm.learner.filter)
            self._ledger.add(stint.node, as_rows(outcomes, metrics))
            stint.outcomes = []
