"""Runs a real run again, giving each node exactly the messages that its log says it heard."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lmsnet.engines.meter import Meter
from lmsnet.engines.seat import Seat
from lmsnet.results.method_run import MethodRun
from lmsnet_node.arrays import Array
from lmsnet_node.assembly import Assembly
from lmsnet_node.errors import Diverged, require
from lmsnet_node.graph import NodeId
from lmsnet_node.member.events import Hearing, Joined, LeftBehind
from lmsnet_node.memory import from_json
from lmsnet_node.protocols.participant import RoundDone
from lmsnet_node.runtime import files
from lmsnet_node.sources.samples import Source

Boots = dict[NodeId, int]


@dataclass(eq=False)
class Session:
    """A node from one join until it ended or joined again."""

    node: NodeId
    boot: int
    start: int
    memory: files.Record | None
    stop: int  # where its own log ends
    counts_from: int  # the rounds before were done by an earlier session
    hearing: dict[tuple[int, int], Boots] = field(default_factory=dict)  # from a round and an exchange on
    saved: tuple[int, Array] | None = None  # the round and weights of its last model
    heard: Boots = field(default_factory=dict)  # at present
    seat: Seat = field(init=False)


def read_sessions(node: NodeId, folder: Path) -> list[Session]:
    sessions: list[Session] = []
    for boot in files.boots(folder):
        require(
            not files.older_part(boot / files.EVENTS).exists(),
            f"{boot} has lost its early events to log_limit_mb; only a whole log can be replayed",
        )
        logged, first = files.logged_rounds(boot), len(sessions)
        for event in files.read_records(boot / files.EVENTS):
            if event["event"] == Joined.name:
                done = max((session.stop for session in sessions), default=0)
                sessions.append(Session(node, event["boot"], event["round"], event["memory"], logged, done))
            elif len(sessions) == first:
                continue
            elif event["event"] == Hearing.name:
                boots = {int(k): heard for k, heard in event["boots"].items()}
                sessions[-1].hearing[event["round"], event.get("exchange", 0)] = boots
            elif event["event"] == LeftBehind.name:
                sessions[-1].stop = event["round"]
        if model := files.read_model(boot):
            for session in sessions[first:]:
                if session.start < model["round"] <= session.stop and model["weights"] is not None:
                    session.saved = model["round"], from_json(model["weights"])
    return sessions


class Replay:
    """Each session has a seat, as a single node has in the array engine. The logs say whose mail it gets."""

    def __init__(self, assembly: Assembly, sessions: list[Session], sources: dict[NodeId, Source]) -> None:
        self._assembly, self._sessions, plan = assembly, sessions, assembly.plan
        self._sources = {k: sources.get(k) or assembly.synthetic(k) for k in plan.layout.nodes}
        self._rounds = max((session.stop for session in sessions), default=0)
        self._meter = Meter(plan, 1, lambda share: None, self._rounds)
        self._weights: dict[NodeId, Array] = {}
        self._differences: list[float] = []
        self._last_named: dict[tuple[NodeId, int], int] = {}  # the last round in which anyone begins to hear a boot
        for (round_, _), boots in sorted(
            (pair for s in sessions for pair in s.hearing.items()), key=lambda pair: pair[0]
        ):
            self._last_named |= dict.fromkeys(boots.items(), round_)

    def run(self, measured: MethodRun) -> MethodRun:
        """Its extras give the largest difference from any weight that a node saved."""
        starting: dict[int, list[Session]] = {}
        for session in self._sessions:
            starting.setdefault(session.start, []).append(session)
        active: list[Session] = []
        with np.errstate(all="ignore"):
            for round_ in range(self._rounds):
                active += map(self._seated, starting.get(round_, []))
                active = self._play(round_, self._still_needed(round_, active))
        self._meter.finish()
        results = {k: result.with_weights(self._weights.get(k)) for k, result in measured.node_results.items()}
        unreached = [session for session in self._sessions if session.saved]
        require(not unreached, "the logs are incomplete, so the replay cannot reach the end; collect every host's")
        extras = {"largest_difference": max(self._differences, default=None)}
        return MethodRun(self._meter.sums, results, measured.faults, extras=extras)

    def _seated(self, session: Session) -> Session:
        session.seat = Seat([session.node], self._assembly.participant([session.node]), self._sources[session.node])
        session.seat.participant.load(from_json(session.memory or {}))
        session.seat.participant.restart()
        return session

    def _still_needed(self, round_: int, active: list[Session]) -> list[Session]:
        """A killed node got further than its log shows, for as long as anyone still heard it."""
        by_name = {(session.node, session.boot): session for session in active}
        # One that nobody hears in this round may yet be heard in the next, by a node that is just joining.
        needed = {s: None for name, s in by_name.items() if round_ < s.stop or round_ <= self._last_named.get(name, -1)}
        frontier = list(needed) if len(needed) < len(active) else []
        while frontier:
            for name in frontier.pop().heard.items():
                if name in by_name and by_name[name] not in needed:
                    needed[by_name[name]] = None
                    frontier.append(by_name[name])
        return [session for session in active if session in needed]

    def _play(self, round_: int, sessions: list[Session]) -> list[Session]:
        """Returns those that live through the round."""
        if round_ >= (self._assembly.plan.run.training_rounds or 0):
            for session in sessions:
                self._count(session, session.seat.participant.recall(round_, session.seat.source.take(round_)))
            return sessions
        alive = []
        for session in sessions:
            with suppress(Diverged):
                session.seat.begin(round_)
                alive.append(session)
        while alive and alive[0].seat.participant.share:
            alive = self._exchange(round_, alive)
        for session in alive:
            self._count(session, session.seat.participant.end())
        return alive

    def _exchange(self, round_: int, sessions: list[Session]) -> list[Session]:
        seats, alive = {(session.node, session.boot): session.seat for session in sessions}, []
        for seat in seats.values():
            seat.post()
        for session in sessions:
            seat = session.seat
            session.heard = session.hearing.get((round_, seat.participant.exchange), session.heard)
            if all(name in seats for name in session.heard.items()):  # or else it died before this round ended
                seat.senders = {k: seats[k, boot] for k, boot in session.heard.items()}
                with suppress(Diverged):
                    seat.collect()
                    alive.append(session)
        return alive

    def _count(self, session: Session, done: RoundDone) -> None:
        learner = session.seat.participant.learner
        if session.counts_from <= done.round < session.stop:
            self._meter.gauge([session.node], learner.filter).add(done)
        if session.saved and session.saved[0] == done.round + 1:
            self._weights[session.node] = learner.weights
            self._differences.append(float(abs(learner.weights - session.saved[1]).max()))
            session.saved = None
