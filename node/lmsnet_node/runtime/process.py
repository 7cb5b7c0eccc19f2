"""One life of a member, from loading its model to recording how it ended."""

import errno
import os
import secrets
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from lmsnet_node.assembly import Assembly
from lmsnet_node.errors import BadInput, Diverged, require, traceback_of
from lmsnet_node.faults.kinds import ProcessFault
from lmsnet_node.graph import NodeId
from lmsnet_node.member.events import Started, Warned
from lmsnet_node.member.member import Member
from lmsnet_node.memory import from_json
from lmsnet_node.migration import read_memory
from lmsnet_node.protocols.base import Reach
from lmsnet_node.runtime import files
from lmsnet_node.runtime.addresses import Wiring
from lmsnet_node.runtime.agent import Agent, Observer
from lmsnet_node.runtime.descriptors import allow_descriptors
from lmsnet_node.runtime.desk import Desk
from lmsnet_node.runtime.housekeeping import prune_boots
from lmsnet_node.runtime.links import Links
from lmsnet_node.runtime.open_links import OpenLinks
from lmsnet_node.runtime.peer_book import PeerBook
from lmsnet_node.runtime.recorder import Recorder, Unrecorded
from lmsnet_node.runtime.wire import Wire
from lmsnet_node.settings import Fault, Plan
from lmsnet_node.sources.live import Live
from lmsnet_node.sources.samples import Source

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
EXIT_STATUS = {"finished": 0, "stopped": 0, "diverged": 1, "crashed": 1, "refused": 2}
MODEL_SETTINGS = ("protocol", "filter", "taps", "numbers", "target", "inputs")  # that a resumed node must keep


class Ending(NamedTuple):
    kind: str  # one of files.ENDINGS
    round: int
    reason: str = ""


class Life:
    """Adds a boot to any `folder`. Raises BadInput if the member cannot start, and OSError if it cannot write."""

    def __init__(
        self,
        assembly: Assembly,
        node: NodeId,
        wiring: Wiring,
        folder: Path | None,
        source: Source | None = None,
        resume: bool = False,
        book: PeerBook | None = None,
        about: dict[str, Any] | None = None,
    ) -> None:
        """A member that was started by hand has a `book`. `about` is saved with its model."""
        self._assembly, self._node, self._wiring, self._source, self._book = assembly, node, wiring, source, book
        plan, self._warnings = assembly.plan, list[str]()
        self._saved = files.last_model(folder, self._warnings.append) if resume and folder else None
        if self._saved and folder:
            _require_same_model(self._saved, plan, folder)
        elif resume:
            self._warnings.append(f"{folder} holds no model to resume, so this node starts afresh")
        self._faults = _faults_to_come(plan, node, folder if resume else None)
        links_at_once = min(len(wiring.peers), 16 if plan.reach is Reach.RING else len(wiring.peers))
        allow_descriptors(32 + links_at_once * (5 if book else 3))  # two connections, a socket, and its monitor
        sizes = plan.largest_message_bytes, plan.run.silence_s
        with ExitStack() as stack:
            self.links = OpenLinks(wiring, *sizes, plan.goes_by_readings) if book else Links(wiring, *sizes)
            stack.callback(self.links.close)
            self.boot_folder = folder and files.new_boot(folder)
            self._recorder = Unrecorded(plan, monotonic())
            if self.boot_folder:
                self._recorder = stack.enter_context(
                    closing(Recorder(self.boot_folder, plan, monotonic(), about or {}))
                )
            if folder and plan.run.rounds is None and plan.run.log_limit_mb:
                prune_boots(folder, plan.run.log_limit_mb * 1e6 / 2)
            self._resources = stack.pop_all()
        self.member: Member | None = None
        self.desk: Desk | None = None

    def run(self, observer: Observer, when_ready: Callable[[Agent], None]) -> Ending:
        reason = ""
        with self._resources, np.errstate(all="ignore"):
            try:
                when_ready(agent := self._agent(observer))
                kind = agent.run()
            except Diverged as error:
                kind, reason = "diverged", str(error)
            except BadInput as error:
                kind, reason = "refused", str(error)
            except Exception as error:
                if isinstance(error, OSError) and error.errno in DISK_FULL:
                    raise
                kind, reason = "crashed", traceback_of(error, bool(self._assembly.plan.users_classes))
                if self.boot_folder:
                    with suppress(OSError), (self.boot_folder / files.STDERR).open("a") as log:
                        log.write(reason)
            ending = Ending(kind, self.member.position.round if self.member else 0, reason)
            self._recorder.ending(*ending)
            return ending

    def _agent(self, observer: Observer) -> Agent:
        plan, links = self._assembly.plan, self.links
        member = self.member = self._assembly.member(
            self._node, secrets.randbelow(2**31) + 1, monotonic(), self._source
        )
        if self._saved:
            _resume(member, self._saved, plan)
        if self._book and isinstance(links, OpenLinks):
            live, boots = (
                self._source if isinstance(self._source, Live) else None,
                int(self.boot_folder.name) if self.boot_folder else 1,
            )
            self.desk = Desk(self._assembly, member, links, self._wiring, self._book, live, boots)
        packer = member.protocol if member.protocol.packs else None
        wire = Wire(plan.model.dtype, self._wiring.reply_address if self._book else "", packer)
        agent = Agent(member, links, wire, self._recorder, observer, self._faults, self.desk)
        agent.record(Started(0, os.getpid(), str(self._wiring.listen)))
        for text in self._warnings:
            agent.record(Warned(0, text))
        return agent


def stop_on_signals(agent: Agent) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, agent.stop)


def run_process(life: Life, observer: Observer) -> Ending:
    """A launched process, which has nobody to print to."""
    assert life.boot_folder
    os.dup2(os.open(life.boot_folder / files.STDERR, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644), 2)
    sys.stdout = sys.stderr  # for what a user's class prints
    return life.run(observer, stop_on_signals)


def _require_same_model(saved: files.Record, plan: Plan, folder: Path) -> None:
    ours = plan.agreement()
    for key in MODEL_SETTINGS:
        require(
            saved["settings"][key] == ours[key],
            f"the model saved in {folder} has {key} = {saved['settings'][key]}, and this node has {ours[key]}; "
            "drop --resume or choose another --out",
        )


def _resume(member: Member, saved: files.Record, plan: Plan) -> None:
    """The scaling follows the rounds that are trained on, so it may have changed. The weights in raw units hold."""
    weights = None
    if saved["settings"]["scaling"] != plan.agreement()["scaling"] and saved["weights"] is not None:
        weights = from_json(saved["weights"])
        require(weights.shape == member.learner.state.shape, "the saved model has another scaling; drop --resume")
    member.resume(saved["round"], read_memory(saved["memory"]), weights)


def _faults_to_come(plan: Plan, node: NodeId, earlier_lives: Path | None) -> dict[int, Fault]:
    faults = {i: f for i, f in enumerate(plan.faults) if f.is_a(ProcessFault) and f.target == node}
    for boot in files.boots(earlier_lives) if earlier_lives and faults else ():
        for event in files.read_records(boot / files.EVENTS):
            if event["event"] == "fault":
                faults.pop(event["index"], None)
    return faults
