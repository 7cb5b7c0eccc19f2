"""The event engine: a network in virtual time. It treats members as the ZeroMQ agent and the operating system would."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from math import inf
from typing import Any

import numpy as np

from lmsnet_coordinator.build import NetworkAssembly
from lmsnet_node.errors import Diverged, traceback_of
from lmsnet_node.faults.kinds import Kill, ProcessFault
from lmsnet_node.graph import NodeId, as_written
from lmsnet_node.member.events import Envelope, Poll, Snapshot
from lmsnet_node.member.member import Member
from lmsnet_node.member.messages import Message
from lmsnet_node.settings import Fault
from lmsnet_node.sources.samples import Source

LATENCY_S = 1e-4
CONNECT_S = 0.02
HEARTBEAT_TIMEOUT_S = 3.5  # after which a frozen process loses its connections


@dataclass(eq=False)
class Process:
    id: NodeId
    faults: list[Fault]
    member: Member = field(init=False)
    state: str = "killed"  # as the keeper names them
    reason: str = ""
    boots: int = 0
    timer_at: float = inf
    saved: Snapshot | None = None
    save_at: float = inf
    backlog: list[Message] = field(default_factory=list)
    unsent: list[Envelope] = field(default_factory=list)  # when it was frozen
    links: dict[NodeId, bool] = field(default_factory=dict)  # those it has dialled: is each open?
    pauses: int = 0

    def keep(self, snapshot: Snapshot | None) -> None:
        if snapshot and not snapshot.is_spoilt:
            self.saved = snapshot


class VirtualNetwork:
    def __init__(
        self,
        builder: NetworkAssembly,
        watch: Callable[[Member, Poll], None],
        sources: Mapping[NodeId, Source] | None = None,
        latency: Callable[[], float] | None = None,
    ) -> None:
        """`watch` is shown every poll that has events or rounds."""
        self._builder, self._watch, self._sources, self._latency = builder, watch, sources or {}, latency
        self.plan = plan = builder.plan
        faults = sorted((f for f in plan.faults if f.is_a(ProcessFault)), key=lambda fault: fault.round)
        self.processes = {k: Process(k, [f for f in faults if f.target == k]) for k in plan.members}
        self.faults_done: list[dict[str, Any]] = []
        self.now = 0.0
        self._agenda: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = count()
        self._last_arrival: dict[tuple[NodeId, NodeId], float] = {}
        self._has_crashed = False

    def at(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._agenda, (time, next(self._order), action, arguments))

    def run(self, until: float = inf, starts: Mapping[NodeId, float] | None = None) -> None:
        """Until nothing is left to happen."""
        for process in self.processes.values():
            self.at((starts or {}).get(process.id, 0.0), self._boot, process)
        with np.errstate(all="ignore"):
            while self._agenda and self.now <= until and not self._has_crashed:
                self.now, _, action, arguments = heapq.heappop(self._agenda)
                action(*arguments)
            for process in self.processes.values():
                if process.state in ("running", "paused"):
                    self._end(process, "stopped")

    def _boot(self, process: Process) -> None:
        builder = self._builder
        if process.boots:
            builder = replace(builder, plan=builder.plan.for_restart())
            self._record("restart", process)
        process.boots += 1
        try:
            process.member = builder.member(process.id, process.boots << 20, self.now, self._sources.get(process.id))
        except Exception as error:
            process.state, self._has_crashed = "crashed", True
            process.reason = traceback_of(error, bool(self.plan.users_classes))
            return
        if process.saved:
            process.member.resume(process.saved.round, process.saved.memory)
        process.state, process.links, process.timer_at = "running", {}, inf
        process.save_at = self.now if any(fault.is_a(Kill) for fault in process.faults) else inf
        self._reconnect(process)
        self._step(process)

    def _step(self, process: Process, message: Message | None = None) -> None:
        member = process.member
        try:
            if message is not None:
                member.receive(message, self.now)
            poll = member.poll(self.now)
        except Diverged as error:
            process.reason = str(error)
            self._end(process, "diverged")
            return
        except Exception as error:
            process.reason, self._has_crashed = traceback_of(error, bool(self.plan.users_classes)), True
            self._end(process, "crashed")
            return
        if poll.rounds or poll.events:
            self._watch(member, poll)
            process.keep(poll.snapshot)
        if member.position.has_learnt and self.now >= process.save_at:
            process.save_at = self.now + self.plan.save_every_s
            process.keep(member.snapshot())
        if process.faults and member.position.round >= process.faults[0].round:
            process.unsent += poll.sends
            self._strike(process, process.faults.pop(0))
            return
        sends, process.unsent = [*process.unsent, *poll.sends], []
        for to, outgoing in sends:
            for peer in to:
                self._send(process, peer, outgoing)
        if poll.is_done:
            self._end(process, "finished")
        elif (wake_at := min(poll.due_at, poll.review_at)) < process.timer_at:
            # Work takes time, or a node that waits for nobody would finish in an instant.
            process.timer_at = max(wake_at, self.now + LATENCY_S)
            self.at(process.timer_at, self._on_timer, process)

    def _on_timer(self, process: Process) -> None:
        if process.state == "running" and process.timer_at == self.now:
            process.timer_at = inf
            self._step(process)

    def _send(self, sender: Process, to: NodeId, message: Message) -> None:
        if not sender.links.get(to):
            if to not in sender.links:
                sender.links[to] = False
                self.at(self.now + CONNECT_S, self._connect, sender, self.processes[to])
            return
        arrival = self.now + LATENCY_S
        if self._latency:  # a link keeps its messages in order
            arrival = max(self.now + self._latency(), self._last_arrival.get((sender.id, to), 0.0))
            self._last_arrival[sender.id, to] = arrival
        receiver = self.processes[to]
        self.at(arrival, self._deliver, receiver, receiver.boots, message)

    def _deliver(self, process: Process, boot: int, message: Message) -> None:
        if process.boots == boot and process.state == "running":
            self._step(process, message)
        elif process.boots == boot and process.state == "paused":
            process.backlog.append(message)

    def _connect(self, sender: Process, receiver: Process) -> None:
        if sender.state == receiver.state == "running":
            self._set_link(sender, receiver.id, True)

    def _set_link(self, process: Process, peer: NodeId, is_open: bool) -> None:
        if process.links.get(peer, is_open) != is_open and process.state in ("running", "paused"):
            process.links[peer] = is_open
            process.member.link_changed(peer, is_open)
            if process.state == "running":
                self._step(process)

    def _reconnect(self, process: Process) -> None:
        for other in self.processes.values():
            for sender, receiver in ((other, process), (process, other)):
                if sender.links.get(receiver.id) is False:
                    self.at(self.now + CONNECT_S, self._connect, sender, receiver)

    def _disconnect(self, process: Process) -> None:
        for other in self.processes.values():
            if other.links.get(process.id):
                self.at(self.now + CONNECT_S / 2, self._set_link, other, process.id, False)

    def _end(self, process: Process, state: str) -> None:
        process.state, process.backlog, process.unsent = state, [], []
        self._watch(process.member, process.member.last_words())
        self._disconnect(process)

    def _strike(self, process: Process, fault: Fault) -> None:
        self._record(fault.kind, process, is_struck=True)
        if fault.is_a(Kill):
            self._end(process, "killed")
        else:
            process.state, process.pauses = "paused", process.pauses + 1
            self.at(self.now + HEARTBEAT_TIMEOUT_S, self._time_out_links, process, process.pauses)
        if fault.lasts_s is not None:
            revive = self._boot if fault.is_a(Kill) else self._thaw
            self.at(self.now + max(fault.lasts_s, CONNECT_S), revive, process)

    def _time_out_links(self, process: Process, pause: int) -> None:
        if process.state == "paused" and process.pauses == pause:
            self._disconnect(process)
            for peer in process.links:
                self._set_link(process, peer, False)

    def _thaw(self, process: Process) -> None:
        self._record("resume", process)
        backlog, process.backlog = process.backlog, []
        process.state, process.timer_at = "running", inf
        self._reconnect(process)
        self._step(process)
        for message in backlog:
            self._deliver(process, process.boots, message)

    def _record(self, kind: str, process: Process, is_struck: bool = False) -> None:
        witnesses = [process] if is_struck else [p for p in self.processes.values() if p.boots]
        reached = max(witness.member.position.round for witness in witnesses)
        self.faults_done.append({"kind": kind, "node": as_written(process.id), "round": reached})
