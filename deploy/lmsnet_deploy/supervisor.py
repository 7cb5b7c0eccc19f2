"""Looks after one job's processes on one machine: records what befalls them, and restarts or thaws them."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from lmsnet_deploy.folder import CUTS, FAULTS, REQUEST, STATE, Job
from lmsnet_deploy.member import EXIT_DISK_FULL
from lmsnet_node.graph import NodeId, as_written, label
from lmsnet_node.runtime import files
from lmsnet_node.settings import Plan

POLL_S = 0.02
AT_ONCE = 0.0  # as a time of revival: a restart was asked for
STOP_PATIENCE_S = 5.0
SIGNALS = {"kill": signal.SIGKILL, "pause": signal.SIGSTOP, "resume": signal.SIGCONT}


class Change(NamedTuple):
    """Something that has happened to a member's process."""

    member: NodeId
    kind: Literal["paused", "running", "ended"]
    exit_status: int = 0  # of one that has ended; negative if a signal ended it


class Processes(Protocol):
    def start(self, member: NodeId) -> int:
        """Returns the process id."""

    def changes(self) -> list[Change]:
        """What has happened since the last call: "paused", "running", or "ended" with an exit status."""


@dataclass
class Child:
    pid: int
    state: str = "running"  # paused, killed, or one of files.ENDINGS
    boots: int = 1
    revives_at: float | None = None
    by_script: bool = False
    fault_seen: int | None = None

    @property
    def has_process(self) -> bool:
        return self.state in ("running", "paused")


class Supervisor:
    def __init__(self, job: Job, plan: Plan, processes: Processes, patience_s: float) -> None:
        """`patience_s` is how long to wait for a restart by hand once every member here is dead."""
        self._job, self._plan, self._processes, self._patience_s = job, plan, processes, patience_s
        self._children: dict[NodeId, Child] = {}
        self._control, self._log = job.control, files.Log(job.root / FAULTS)
        self._is_stopping = False
        self._cuts: dict[tuple[NodeId, NodeId], int | None] = {}
        self.problem: dict[str, str] | None = None
        self._published: dict[str, object] = {}

    def run(self, members: list[NodeId]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_is_stopping", True))
        try:
            for member in members:
                self._children[member] = Child(self._processes.start(member))
            busy_at = time.monotonic()
            while not (self._is_stopping or self.problem):
                self._observe()
                self._obey()
                if self._is_busy():
                    busy_at = time.monotonic()
                elif self._is_over(time.monotonic() - busy_at):
                    break
                time.sleep(POLL_S)
        finally:
            self._stop_all()

    def _is_busy(self) -> bool:
        return any(c.state == "running" or c.revives_at is not None for c in self._children.values())

    def _is_over(self, idle_s: float) -> bool:
        children = self._children.values()
        if any(child.state in files.ENDINGS for child in children):
            return True
        if len(children) == len(self._plan.members) and all(child.by_script for child in children):
            return True
        return idle_s > self._patience_s and not any(c.state == "paused" and not c.by_script for c in children)

    def _observe(self) -> None:
        changes = self._processes.changes()
        for member, change, status in changes:
            child = self._children[member]
            if change == "ended":
                self._ended(member, child, status)
            elif change == "paused":
                self._struck(member, child, "pause")
            elif child.state == "paused":
                child.state, child.revives_at = "running", None
                self._record("resume", member, child)
        now = time.monotonic()
        for member, child in self._children.items():
            if child.revives_at is not None and now >= child.revives_at and not self._is_stopping:
                self._revive(member, child)
        self._publish()

    def _ended(self, member: NodeId, child: Child, status: int) -> None:
        events = self._job.last_events(member)
        last = events[-1] if events else {"event": ""}
        name = label(member)
        if status == EXIT_DISK_FULL:
            child.state = "crashed"
            self._fail("disk", f"the disk is full, so {name} could not write to {self._job.path}; free some space")
        elif last["event"] == "stopped" and not self._is_stopping:
            self._struck(member, child, "kill")  # a plain `kill PID`
        elif last["event"] in files.ENDINGS:
            child.state, child.revives_at = last["event"], None
            if last["event"] in ("crashed", "refused"):
                self._fail(last["event"], f"{name} {last['event']} in round {last['round']}:\n{last['reason']}")
        elif (refusal := self._job.refusal(member)).exists():
            child.state = "refused"
            self._fail("refused", f"{name}: {refusal.read_text()}")
        elif status > 0:
            child.state = "crashed"
            self._fail("crashed", f"{name} ended with status {status}; see {self._job.member(member)}")
        else:
            self._struck(member, child, "kill")

    def _fail(self, kind: str, text: str) -> None:
        self.problem = self.problem or {"kind": kind, "text": text}

    def _struck(self, member: NodeId, child: Child, kind: str) -> None:
        """A process that strikes itself by the script says so first; anything else was done by hand."""
        last = (self._job.last_events(member) or [{}])[-1]
        is_scripted = last.get("event") == "fault" and last["kind"] == kind and last["index"] != child.fault_seen
        restarts_now = child.revives_at == AT_ONCE
        child.state, child.by_script = "killed" if kind == "kill" else "paused", is_scripted
        child.revives_at = AT_ONCE if restarts_now else None
        if is_scripted:
            child.fault_seen = last["index"]
            if (lasts_s := self._plan.faults[last["index"]].lasts_s) is not None:
                child.revives_at = time.monotonic() + lasts_s
        self._record(kind, member, child)

    def _revive(self, member: NodeId, child: Child) -> None:
        if child.state == "paused" and child.revives_at != AT_ONCE:
            self._signal(child, signal.SIGCONT)
        elif not child.has_process:
            child.revives_at = None
            try:
                child.pid = self._processes.start(member)
            except OSError as error:  # the others run on
                print(f"cannot restart {label(member)}: {error}", file=sys.stderr)
                return
            child.state, child.boots = "running", child.boots + 1
            self._record("restart", member, child)

    def _obey(self) -> None:
        for name in sorted(name for name in os.listdir(self._control) if name.endswith(REQUEST)):  # noqa: PTH208
            path = self._control / name
            request = json.loads(path.read_bytes())
            if request["action"] == "stop":
                self._is_stopping = True
            elif request["action"] in ("cut", "heal"):
                self._change_link(request["action"], *request["member"])
            elif child := self._children.get(request["member"]):
                child.by_script = False
                if request["action"] == "restart":
                    child.revives_at = AT_ONCE
                self._signal(child, SIGNALS.get(request["action"], signal.SIGKILL))
            path.unlink(missing_ok=True)

    def _change_link(self, action: str, a: NodeId, b: NodeId) -> None:
        """The keepers of both ends are asked, and that of the first records it."""
        reached = max(map(self._logged_rounds, self._children))
        self._cuts[a, b] = reached if action == "heal" else None
        cuts = json.dumps([[*link, healed_in] for link, healed_in in self._cuts.items()])
        self._write(lambda text: files.write_whole(self._control / CUTS, text, sync=False), cuts)
        if a in self._children:
            self._note(action, a, reached, "hand", peer=as_written(b))

    def _signal(self, child: Child, number: int) -> None:
        if child.has_process:
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)

    def _stop_all(self) -> None:
        self._is_stopping = True
        for numbers in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
            for child in self._children.values():
                for number in numbers:
                    self._signal(child, number)
            gives_up_at = time.monotonic() + STOP_PATIENCE_S
            while any(c.has_process for c in self._children.values()) and time.monotonic() < gives_up_at:
                time.sleep(POLL_S)
                self._observe()

    def _record(self, kind: str, member: NodeId, child: Child) -> None:
        if self._is_stopping:
            return
        # A member that is away does not count rounds, so take the furthest that any has logged.
        witnesses = [member] if kind in ("kill", "pause") else list(self._children)
        self._note(kind, member, max(map(self._logged_rounds, witnesses)), "script" if child.by_script else "hand")

    def _note(self, kind: str, member: NodeId, round_: int, by: str, **more: object) -> None:
        record = {"method": self._plan.method.name, "kind": kind, "node": as_written(member), **more}
        record |= {"round": round_, "by": by, "time": round(time.time(), 3)}
        self._write(self._log.append, json.dumps(record) + "\n")

    def _logged_rounds(self, member: NodeId) -> int:
        return max(map(files.logged_rounds, files.boots(self._job.member(member))[-2:]), default=0)

    def _publish(self) -> None:
        members = {k: (c.pid, c.state, c.boots, c.revives_at is not None) for k, c in self._children.items()}
        state: dict[str, object] = {"members": members, "problem": self.problem}
        if state != self._published:
            self._published = state
            self._write(lambda text: files.write_whole(self._control / STATE, text, sync=False), json.dumps(state))

    def _write(self, write: Callable[[str], None], text: str) -> None:
        try:
            write(text)
        except OSError as error:
            self._fail("disk", f"cannot write to {self._job.root}: {error.strerror}; free some space on the disk")
