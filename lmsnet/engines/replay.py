"""Runs a real run again, giving each node exactly the messages that its log says it heard."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lmsnet.results.error_sums import ErrorSums
from lmsnet.results.method_run import MethodRun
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
class Session:
    """A node from one join until it ended or joined again."""

    node: NodeId
    boot: int
    start: int
    memory: files.Record | None
    stop: int  # where its own log ends
    counts_from: int  # the rounds before were done by an earlier session
    hearing: dict[int, dict[NodeId, int]] = field(default_factory=dict)  # from a round on: peer -> boot
    saved: tuple[int, Array] | None = None  # the round and weights of its last model
    heard: dict[NodeId, int] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)
    algorithm: Algorithm = field(init=False)


def read_sessions(node: NodeId, folder: Path) -> list[Session]:
    sessions: list[Session] = []
    for boot in files.boots(folder):
        require(
            not files.older_part(boot / files.EVENTS).exists(),
            f"{boot} has lost its early events to log_limit_mb; only a whole log can be replayed",
        )
        logged, first = files.logged_rounds(boot), len(sessions)
        for event in files.read_records(boot / files.EVENTS):
            if event["event"] == "joined":
                done = max((session.stop for session in sessions), default=0)
                sessions.append(Session(node, event["boot"], event["round"], event["memory"], logged, done))
            elif len(sessions) == first:
                continue
            elif event["event"] == "hearing":
                sessions[-1].hearing[event["round"]] = {int(k): heard for k, heard in event["boots"].items()}
            elif event["event"] == "left behind":
                sessions[-1].stop = event["round"]
        if model := files.read_model(boot):
            for session in sessions[first:]:
                if session.start < model["round"] <= session.stop and model["weights"] is not None:
                    session.saved = model["round"], from_json(model["weights"])
    return sessions


class Replay:
    def __init__(self, assembly: NetworkAssembly, sessions: list[Session], sources: dict[NodeId, Source]) -> None:
        self._assembly, self._sessions, plan = assembly, sessions, assembly.plan
        self._sources = {k: sources.get(k) or assembly.synthetic(k) for k in plan.layout.nodes}
        self._channels = {k: assembly.channel(k) for k in plan.layout.nodes}
        self._sums = ErrorSums.of(plan, max((session.stop for session in sessions), default=0))
        self._weights: dict[NodeId, Array] = {}
        self._differences: list[float] = []

    def run(self, measured: MethodRun) -> MethodRun:
        """Its extras give the largest difference from any weight that a node saved."""
        starting: dict[int, list[Session]] = {}
        for session in self._sessions:
            starting.setdefault(session.start, []).append(session)
        active: list[Session] = []
        with np.errstate(all="ignore"):
            for number in range(max((session.stop for session in self._sessions), default=0)):
                for session in starting.get(number, []):
                    session.algorithm = self._assembly.algorithm(session.node, self._assembly.learner(session.node))
                    session.algorithm.load(from_json(session.memory or {}))
                    active.append(session)
                active = self._play_round(number, self._still_needed(number, active))
            for session in self._sessions:
                self._flush(session)
        node_results = {
            k: node_result.with_weights(self._weights.get(k)) for k, node_result in measured.node_results.items()
        }
        unreached = [session for session in self._sessions if session.saved]
        require(not unreached, "the logs are incomplete, so the replay cannot reach the end; collect every host's")
        extras = {"largest_difference": max(self._differences, default=None)}
        return MethodRun(self._sums, node_results, measured.faults, extras=extras)

    def _still_needed(self, number: int, active: list[Session]) -> list[Session]:
        """A killed node got further than its log shows, for as long as anyone still heard it."""
        for session in active:
            session.heard = session.hearing.get(number, session.heard)
        by_name = {(session.node, session.boot): session for session in active}
        needed = {session: None for session in active if number < session.stop}
        frontier = list(needed) if len(needed) < len(active) else []
        while frontier:
            for name in frontier.pop().heard.items():
                if name in by_name and by_name[name] not in needed:
                    needed[by_name[name]] = None
                    frontier.append(by_name[name])
        # One that nobody hears in this round may yet be heard in the next, by a node that is just joining.
        return [session for session in active if session in needed or number < self._last_heard(session)]

    def _last_heard(self, session: Session) -> int:
        mentions = (
            at
            for other in self._sessions
            for at, heard in other.hearing.items()
            if heard.get(session.node) == session.boot
        )
        return max(mentions, default=-1)

    def _play_round(self, number: int, sessions: list[Session]) -> list[Session]:
        begun: list[tuple[Session, Samples, Round, Exchange]] = []
        sent: dict[tuple[NodeId, int, NodeId], Payload] = {}
        survivors = []
        for session in sessions:
            samples = self._sources[session.node].take(number)
            if number >= (self._assembly.plan.run.training_rounds or 0):
                self._complete(session, number, samples, session.algorithm.learner.score(samples), ((), ()), {})
                survivors.append(session)
                continue
            rest = session.algorithm.play(number, samples)
            try:
                exchange = next(rest)
            except StopIteration as end:
                self._complete(session, number, samples, end.value, ((), ()), {})
                survivors.append(session)
            except Diverged:
                pass
            else:
                begun.append((session, samples, rest, exchange))
                for to, vector, side in exchange[0]:
                    data = Payload(session.node, session.boot, number * STEPS_PER_ROUND, vector, side)
                    sent |= {(session.node, session.boot, peer): data for peer in to}
        for session, samples, rest, exchange in begun:
            names = [(peer, boot, session.node) for peer, boot in session.heard.items()]
            if not all(name in sent for name in names):
                continue  # it died before this round ended
            channel = self._channels[session.node]
            carried = (channel.carry(sent[name]) if channel else sent[name] for name in names)
            heard = {data.sender: data for data in carried if data}
            try:
                rest.send(heard)
            except StopIteration as end:
                self._complete(session, number, samples, end.value, exchange, heard)
                survivors.append(session)
            except Diverged:
                pass
        return survivors

    def _complete(
        self, session: Session, number: int, samples: Samples, errors: Array, exchange: Exchange, heard: Heard
    ) -> None:
        if number >= session.stop:
            return
        learner = session.algorithm.learner
        messages = sum(len(to) for to, _, _ in exchange[0])
        size = sum(len(to) * message_bytes(vector, side) for to, vector, side in exchange[0])
        missed = len(exchange[1]) - len(heard)
        if number >= session.counts_from:
            session.outcomes.append(Outcome(number, 0.0, 0.0, missed, messages, size, samples, errors, learner.state))
        if len(session.outcomes) >= 1024:
            self._flush(session)
        if session.saved and session.saved[0] == number + 1:
            self._weights[session.node] = learner.weights
            self._differences.append(float(abs(learner.weights - session.saved[1]).max()))
            session.saved = None

    def _flush(self, session: Session) -> None:
        if outcomes := session.outcomes:
            metrics = measure(outcomes, session.algorithm.learner.filter)
            self._sums.add(session.node, as_rows(outcomes, metrics))
            session.outcomes = []
