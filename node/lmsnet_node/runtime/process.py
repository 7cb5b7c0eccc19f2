"""One life of a member, from loading its model to recording how it ended."""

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

from lmsnet_node.build import Builder
from lmsnet_node.errors import BadInput, Diverged, traceback_of
from lmsnet_node.faults.kinds import ProcessFault
from lmsnet_node.graph import NodeId
from lmsnet_node.live.source import Live
from lmsnet_node.member.events import Started, Warned
from lmsnet_node.member.member import Member
from lmsnet_node.protocols.base import Reach
from lmsnet_node.runtime import files
from lmsnet_node.runtime.addresses import Wiring
from lmsnet_node.runtime.admin import AdminHandler
from lmsnet_node.runtime.loop import EventLoop
from lmsnet_node.runtime.observer import EventLog, Observer
from lmsnet_node.runtime.peers import PeerBook
from lmsnet_node.runtime.recorder import LastingRecorder, Recorder, Unrecorded
from lmsnet_node.runtime.resuming import Inheritance
from lmsnet_node.runtime.sockets import Links, OpenLinks, allow_descriptors
from lmsnet_node.runtime.wire import Wire
from lmsnet_node.settings import Fault, Plan
from lmsnet_node.sources.samples import Source

EXIT_STATUS = {"finished": 0, "stopped": 0, "diverged": 1, "crashed": 1, "refused": 2}


class Ending(NamedTuple):
    kind: str  # one of files.ENDINGS
    round: int
    reason: str = ""


class NodeProcess:
    """Adds a boot to any folder. Raises BadInput if the member cannot start, and OSError if it cannot write."""

    def __init__(
        self,
        builder: Builder,
        node: NodeId,
        wiring: Wiring,
        inheritance: Inheritance,
        source: Source | None = None,
        book: PeerBook | None = None,
        about: dict[str, Any] | None = None,
    ) -> None:
        """A member that was started by hand has a `book`. `about` is saved with its model."""
        self._builder, self._node, self._wiring, self._source, self._book = builder, node, wiring, source, book
        self._inheritance = inheritance
        plan = builder.plan
        self._faults = _faults_to_come(plan, node, inheritance.folder if inheritance.goes_on else None)
        self.member: Member | None = None
        self.admin: AdminHandler | None = None
        self._event_loop: EventLoop | None = None
        links_at_once = min(len(wiring.peers), 16 if plan.reach is Reach.RING else len(wiring.peers))
        allow_descriptors(32 + links_at_once * (5 if book else 3))  # two connections, a socket, and its monitor
        sizes = plan.largest_message_bytes, plan.run.silence_s
        with ExitStack() as stack:
            # The port comes first, so that a second node with this id stops before it touches the first one's files.
            self.links = OpenLinks(wiring, *sizes, plan.goes_by_readings) if book else Links(wiring, *sizes)
            stack.callback(self.links.close)
            inheritance.set_aside()
            self.recorder = stack.enter_context(closing(self._new_recorder(about or {})))
            self._resources = stack.pop_all()

    def _new_recorder(self, about: dict[str, Any]) -> Unrecorded:
        plan = self._builder.plan
        folder = self._inheritance.folder
        if folder is None:
            return Unrecorded(plan, monotonic())
        if self._book and (plan.model.live or plan.run.rounds is None):
            return LastingRecorder(folder, plan, monotonic(), about, self._warn)
        return Recorder(folder, plan, monotonic(), about)

    def _warn(self, text: str) -> None:
        if event_loop := self._event_loop:
            event_loop.call_soon(lambda: event_loop.warn(text))
        else:
            self._inheritance.warnings.append(text)

    @property
    def boot_folder(self) -> Path | None:
        return self.recorder.boot_folder

    def run(self, observer: Observer, when_ready: Callable[[EventLoop], None]) -> Ending:
        with self._resources, np.errstate(all="ignore"):
            kind, reason = self._live(observer, when_ready)
            ending = Ending(kind, self.member.position.round if self.member else 0, reason)
            self.recorder.ending(*ending)
            has_begun = self.member and self.member.position.has_learnt
            has_failed = kind in ("refused", "crashed")
            if self._book and not has_begun and (has_failed or self._inheritance.reason_to_set_aside):
                # A failed start is no boot, or a loop of them would push the real logs out.
                self.recorder.discard()
                if news := self._inheritance.bring_back():
                    observer.saw_event(Warned(0, news))
            return ending

    def _live(self, observer: Observer, when_ready: Callable[[EventLoop], None]) -> tuple[str, str]:
        """Return how the member has ended, and why."""
        try:
            self._event_loop = self._new_event_loop(observer)
            when_ready(self._event_loop)
            return self._event_loop.run(), ""
        except Diverged as error:
            return "diverged", str(error)
        except BadInput as error:
            return "refused", str(error)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in files.DISK_FULL:
                raise
            reason = traceback_of(error, bool(self._builder.plan.users_classes))
            if self.boot_folder:
                with suppress(OSError), (self.boot_folder / files.STDERR).open("a") as log:
                    log.write(reason)
            return "crashed", reason

    def _new_event_loop(self, observer: Observer) -> EventLoop:
        plan = self._builder.plan
        links = self.links
        boot = secrets.randbelow(2**31) + 1
        member = self.member = self._builder.member(self._node, boot, monotonic(), self._source)
        self._inheritance.pass_to(member, plan)
        log = EventLog(self.recorder, observer)
        if self._book and isinstance(links, OpenLinks):
            live = self._source if isinstance(self._source, Live) else None
            self.admin = AdminHandler(
                self._builder,
                member,
                links,
                self._wiring,
                self._book,
                live,
                self.recorder,
                log,
                observer.output_trouble,
            )
        packer = member.protocol if member.protocol.packs else None
        wire = Wire(plan.model.dtype, self._wiring.reply_address if self._book else "", packer)
        event_loop = EventLoop(member, links, wire, self.recorder, observer, log, self._faults, self.admin)
        log.record(Started(0, os.getpid(), str(self._wiring.listen)))
        for text in list(self._inheritance.warnings):
            log.record(Warned(0, text))
        return event_loop


def stop_on_signals(event_loop: EventLoop) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, event_loop.stop)


def run_process(life: NodeProcess, observer: Observer) -> Ending:
    """A launched process, which has nobody to print to."""
    assert life.boot_folder
    os.dup2(os.open(life.boot_folder / files.STDERR, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644), 2)
    sys.stdout = sys.stderr  # for what a user's class prints
    return life.run(observer, stop_on_signals)


def _faults_to_come(plan: Plan, node: NodeId, earlier_lives: Path | None) -> dict[int, Fault]:
    faults = {i: f for i, f in enumerate(plan.faults) if f.is_a(ProcessFault) and f.target == node}
    for boot in files.boots(earlier_lives) if earlier_lives and faults else ():
        for event in files.read_records(boot / files.EVENTS):
            if event["event"] == "fault":
                faults.pop(event["index"], None)
    return faults
