"""One boot of a member, from binding its port and loading its model to recording how it ended."""

import os
import secrets
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import numpy as np

from lmsnet_node.build import Builder
from lmsnet_node.errors import BadInput, Diverged, traceback_of
from lmsnet_node.faults.kinds import ProcessFault
from lmsnet_node.graph import NodeId
from lmsnet_node.installation import missing_on_host
from lmsnet_node.live.source import Live
from lmsnet_node.member.events import Started, Warned
from lmsnet_node.member.member import Member
from lmsnet_node.protocols.base import Reach
from lmsnet_node.runtime import files
from lmsnet_node.runtime.addresses import Wiring
from lmsnet_node.runtime.admin import AdminHandler
from lmsnet_node.runtime.loop import EventLoop
from lmsnet_node.runtime.observer import EventLog, Observer
from lmsnet_node.runtime.peer_manager import PeerManager
from lmsnet_node.runtime.peers import KnownPeers
from lmsnet_node.runtime.recorder import LastingRecorder, Recorder, Unrecorded
from lmsnet_node.runtime.resuming import Inheritance
from lmsnet_node.runtime.sockets import Links, OpenLinks, allow_descriptors
from lmsnet_node.runtime.wire import Wire
from lmsnet_node.settings import Fault, Plan
from lmsnet_node.sources.samples import Source

EXIT_STATUS = {"finished": 0, "stopped": 0, "diverged": 1, "crashed": 1, "refused": 2}


class Ending(NamedTuple):
    """How a boot has ended, and in which round."""

    kind: str  # one of files.ENDINGS
    round: int
    reason: str = ""


class NodeProcess:
    """Puts a member together with its sockets, its recorder and its event loop, and runs it once.

    The constructor binds the port, and adds a boot to the member's folder if it has one. It raises BadInput if the
    member cannot start, and OSError if it cannot write. `run` releases all that it holds.
    """

    def __init__(
        self,
        builder: Builder,
        node: NodeId,
        wiring: Wiring,
        inheritance: Inheritance,
        source: Source | None = None,
        known_peers: KnownPeers | None = None,
        about: Mapping[str, object] | None = None,
    ) -> None:
        """Only a member that was started by hand has `known_peers`. `about` is saved with its model."""
        self._builder = builder
        self._node = node
        self._wiring = wiring
        self._inheritance = inheritance
        self._source = source
        self._known_peers = known_peers
        self._is_by_hand = known_peers is not None
        resumed_folder = inheritance.folder if inheritance.goes_on else None
        self._faults = _faults_to_come(builder.plan, node, resumed_folder)
        # `run` makes these three.
        self.member: Member | None = None
        self.admin: AdminHandler | None = None
        self._event_loop: EventLoop | None = None
        allow_descriptors(self._descriptors_needed())
        with ExitStack() as stack:
            # The port comes first, so that a second node with this id stops before it touches the first one's files.
            self.links = stack.enter_context(closing(self._new_links()))
            inheritance.set_aside()
            self.recorder = stack.enter_context(closing(self._new_recorder(about or {})))
            self._resources = stack.pop_all()

    def _descriptors_needed(self) -> int:
        links_at_once = len(self._wiring.peers)
        if self._builder.plan.reach is Reach.RING:
            links_at_once = min(links_at_once, 16)  # a member of a ring lists all the others, but dials only a few
        per_link = 5 if self._is_by_hand else 3  # two connections and a socket, and by hand its monitor
        return 32 + links_at_once * per_link

    def _new_links(self) -> Links:
        plan = self._builder.plan
        if self._is_by_hand:
            return OpenLinks(self._wiring, plan.largest_message_bytes, plan.run.silence_s, plan.goes_by_readings)
        return Links(self._wiring, plan.largest_message_bytes, plan.run.silence_s)

    def _new_recorder(self, about: Mapping[str, object]) -> Unrecorded:
        plan = self._builder.plan
        folder = self._inheritance.folder
        if folder is None:
            return Unrecorded(plan, monotonic())
        if self._is_by_hand and (plan.model.live or plan.run.rounds is None):
            return LastingRecorder(folder, plan, monotonic(), about, self._warn)
        return Recorder(folder, plan, monotonic(), about)

    def _warn(self, text: str) -> None:
        """Log a warning of the recorder's between two polls, or at the start if the loop does not exist yet."""
        if event_loop := self._event_loop:
            event_loop.call_soon(lambda: event_loop.warn(text))
        else:
            self._inheritance.warnings.append(text)

    @property
    def boot_folder(self) -> Path | None:
        return self.recorder.boot_folder

    def run(self, observer: Observer, when_ready: Callable[[EventLoop], None]) -> Ending:
        """Run the member to its end. `when_ready` gets the event loop just before that starts."""
        with self._resources, np.errstate(all="ignore"):
            kind, reason = self._run_event_loop(observer, when_ready)
            last_round = self.member.position.round if self.member else 0
            self.recorder.ending(kind, last_round, reason)
            if self._is_failed_start(kind):
                # A failed start is no boot, or a loop of them would push the real logs out.
                self.recorder.discard()
                if news := self._inheritance.bring_back():
                    observer.saw_event(Warned(0, news))
            return Ending(kind, last_round, reason)

    def _is_failed_start(self, ending_kind: str) -> bool:
        """Return whether a hand-started member has learnt nothing, and has either failed or displaced a model."""
        has_learnt = self.member is not None and self.member.position.has_learnt
        if not self._is_by_hand or has_learnt:
            return False
        return ending_kind in ("refused", "crashed") or bool(self._inheritance.reason_to_set_aside)

    def _run_event_loop(self, observer: Observer, when_ready: Callable[[EventLoop], None]) -> tuple[str, str]:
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
            if advice := missing_on_host(error):
                return "refused", advice
            reason = traceback_of(error, bool(self._builder.plan.users_classes))
            if self.boot_folder:
                with suppress(OSError), (self.boot_folder / files.STDERR).open("a") as log:
                    log.write(reason)
            return "crashed", reason

    def _new_event_loop(self, observer: Observer) -> EventLoop:
        plan = self._builder.plan
        boot = secrets.randbelow(2**31) + 1
        member = self._builder.member(self._node, boot, monotonic(), self._source)
        self.member = member
        self._inheritance.pass_to(member, plan)
        log = EventLog(self.recorder, observer)
        reply_address = self._wiring.reply_address if self._is_by_hand else ""
        packer = member.protocol if member.protocol.packs else None
        wire = Wire(plan.model.dtype, reply_address, packer)
        links = self.links
        if self._known_peers and isinstance(links, OpenLinks):
            peer_manager = PeerManager(self._builder, member, links, wire, self._wiring.key, self._known_peers, log)
            live = self._source if isinstance(self._source, Live) else None
            self.admin = AdminHandler(member, links, peer_manager, live, self.recorder, log, observer.output_trouble)
        event_loop = EventLoop(member, links, wire, self.recorder, observer, log, self._faults, self.admin)
        log.record(Started(0, os.getpid(), str(self._wiring.listen)))
        for text in list(self._inheritance.warnings):
            log.record(Warned(0, text))
        return event_loop


def stop_on_signals(event_loop: EventLoop) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, event_loop.stop)


def run_process(process: NodeProcess, observer: Observer) -> Ending:
    """Run a member that a launcher has started. It has nobody to print to, so all it prints goes to a file."""
    assert process.boot_folder
    stderr_file = os.open(process.boot_folder / files.STDERR, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    os.dup2(stderr_file, 2)
    sys.stdout = sys.stderr  # for what a user's class prints
    return process.run(observer, stop_on_signals)


def _faults_to_come(plan: Plan, node: NodeId, resumed_folder: Path | None) -> dict[int, Fault]:
    """Return the node's scripted kills and pauses by their index, without those that an earlier boot has suffered."""
    faults = {
        index: fault for index, fault in enumerate(plan.faults) if fault.is_a(ProcessFault) and fault.target == node
    }
    if faults and resumed_folder:
        for boot in files.boots(resumed_folder):
            for event in files.read_records(boot / files.EVENTS):
                if event["event"] == "fault":
                    faults.pop(event["index"], None)
    return faults
