"""A member that no launcher has started, with its sensor and its outputs. `node start` and `Node` both wrap it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lmsnet.sensor.event_logger import EventLogger
from lmsnet.sensor.options import NodeOptions
from lmsnet.sensor.plan import Setup, set_up
from lmsnet_coordinator.build import NetworkAssembly
from lmsnet_node.arrays import Array
from lmsnet_node.errors import BadInput, require
from lmsnet_node.graph import COORDINATOR
from lmsnet_node.live.commands import Reader
from lmsnet_node.live.forecast import Answer, RoundSteps, Step
from lmsnet_node.live.lines import Readings
from lmsnet_node.live.outputs import Outputs
from lmsnet_node.live.source import Live
from lmsnet_node.member.events import Event
from lmsnet_node.parsing.steps import step_seconds
from lmsnet_node.round.runner import RoundDone
from lmsnet_node.runtime.addresses import EVERYWHERE, LOOPBACK, Address, Wiring
from lmsnet_node.runtime.keys import Key
from lmsnet_node.runtime.loop import EventLoop
from lmsnet_node.runtime.observer import Observer
from lmsnet_node.runtime.peers import PeerBook
from lmsnet_node.runtime.process import Ending, NodeProcess
from lmsnet_node.runtime.resuming import Resume, inheritance_of
from lmsnet_node.settings import Layout
from lmsnet_node.sources.samples import Coverage


@dataclass(frozen=True)
class IoOptions:
    """The options that do not shape what a member computes."""

    listen: str | None = None
    key: Path | None = None
    out: Path | None = None  # None keeps no files
    resume: Resume = Resume.UNASKED
    reader: str | None = None
    output: Path | None = None
    output_command: str | None = None


class StandaloneNode:
    """Raises BadInput if the member cannot start. Otherwise it has bound its port, and must be `run`."""

    def __init__(self, typed: NodeOptions, around: IoOptions, warn: Callable[[str], None]) -> None:
        self.id, self.setup, self._around, self._warn = typed.member, set_up(typed), around, warn
        setup, folder = self.setup, around.out
        require(
            not folder or folder.is_dir() or not folder.exists(), f"--out is {folder}, which is a file; name a folder"
        )
        require(folder or around.resume is not Resume.ALWAYS, "resume needs out, the folder that holds the saved model")
        require(not (around.output and around.output.is_dir()), f"--output is {around.output}, a folder; name a file")
        inheritance = inheritance_of(folder, setup.plan, around.resume, _step_of(setup))
        self.plan = setup.plan
        book = self._peer_book(typed, inheritance.goes_on)
        if self.plan.takes_newcomers:
            peers = [peer for peer in book.peers if self.plan.has_room_for(peer)]
            self.plan = replace(self.plan, layout=Layout.around(self.id, peers))
        plan, key = self.plan, Key.read(around.key) if around.key else None
        listen = Address.parse(around.listen or "", self.id, EVERYWHERE if key else LOOPBACK)
        self.wiring = Wiring(listen, {peer: book.peers[peer][0] for peer in plan.peers(self.id)}, key, by_hand=True)

        self.live: Live | None = None
        if setup.data and plan.model.live and self.id != COORDINATOR:
            self.live = Live(self.id, setup.data, bool(plan.method.guard), plan.goes_by_readings)
        self._recorded = setup.recording.source(setup.sensor, plan.run.samples_per_round) if setup.recording else None
        for remark in setup.remarks:
            warn(remark)
        about: dict[str, Any] = {"id": self.id, "step": plan.model.step}
        about |= (
            {"data": replace(setup.data, files=None).given()}
            if setup.data
            else {"signal": plan.signal and plan.signal.given()}
        )
        if self._recorded:
            about["coverage"] = asdict(self.coverage)
        builder, source = NetworkAssembly(plan, setup.code), self.live or self._recorded
        self.life = NodeProcess(builder, self.id, self.wiring, inheritance, source, book, about)
        self.reader: Reader | None = None
        self.outputs = Outputs(self.id, node_can_wait=not around.reader, warn=warn)

    def _peer_book(self, typed: NodeOptions, goes_on: bool) -> PeerBook:
        plan = self.setup.plan
        given = {peer: typed.peers.get(peer) or Address.parse("", peer) for peer in plan.peers(self.id)}
        return PeerBook(given, self._around.out, goes_on and plan.takes_newcomers)

    @property
    def coverage(self) -> Coverage:
        """How many of the sensor's rows its error figures cover."""
        if self._recorded and self.id != COORDINATOR:
            rounds = self.plan.run.rounds
            return self._recorded.coverage(rounds and rounds * self.plan.run.samples_per_round)
        return self.live.coverage if self.live else Coverage()

    @property
    def losses(self) -> list[str]:
        """What a member that has ended could not deliver or save."""
        member = self.life.member
        trouble = self.life.recorder.trouble
        is_unsaved = trouble and member and member.position.has_learnt
        return self.outputs.losses + ([f"this node's last model is not saved: {trouble}"] if is_unsaved else [])

    def new_readings(self, owner: str) -> Readings:
        assert self.setup.data
        return Readings(self.setup.data, self._warn, owner)

    def run(self, event_logger: EventLogger, when_ready: Callable[[EventLoop], None]) -> Ending:
        with closing(self.outputs), ExitStack() as stack:

            def get_ready(event_loop: EventLoop) -> None:
                if self.live:
                    self.live.on_arrival = event_loop.poke
                    stack.callback(self.live.abandon)
                self._open_outputs()
                self._start_reader(stack)
                when_ready(event_loop)

            has_outputs = bool(self.outputs or self._around.output or self._around.output_command)
            round_steps = self._round_steps() if has_outputs and not self.live else None
            return self.life.run(_NodeObserver(self, event_logger, round_steps), get_ready)

    def _open_outputs(self) -> None:
        path = self._around.output
        limit_mb = self.setup.output_limit_mb
        if path:
            try:
                self.outputs.add_file(path, limit_mb and limit_mb * 1e6)
            except OSError as error:
                raise BadInput(f"--output is {path}, which cannot be opened: {error.strerror}") from None
        if self._around.output_command:
            self.outputs.add_command(self._around.output_command)

    def _round_steps(self) -> RoundSteps:
        """Return what makes output lines of the rounds of a recording or a synthetic signal."""
        recording = self.setup.recording
        per_round = self.plan.run.samples_per_round
        times = partial(recording.times_of_round, self._recorded, per_round) if recording and self._recorded else None
        return RoundSteps(self.id, self.setup.data, times, self.put_out)

    def put_out(self, step: Step) -> None:
        if self.outputs:
            self.outputs.put(step.as_line())

    def _start_reader(self, stack: ExitStack) -> None:
        if self._around.reader and self.live:
            readings = self.new_readings("the reader")
            self.reader = stack.enter_context(Reader(self._around.reader, self.id, self._warn, self.live, readings))
            stack.callback(self.live.abandon)  # before the reader is stopped, which may be waiting for room


class _NodeObserver(Observer):
    """Hands what the event loop does on to a node's outputs, and to its event logger."""

    def __init__(self, node: StandaloneNode, event_logger: EventLogger, round_steps: RoundSteps | None) -> None:
        self._node = node
        self._event_logger = event_logger
        self._round_steps = round_steps
        self.wants_each_round = round_steps is not None

    def saw_event(self, event: Event) -> None:
        self._event_logger.saw_event(event)

    def saw_rounds(self, rounds: Sequence[RoundDone], rows: Array) -> None:
        if self._round_steps:
            self._round_steps.tell(rounds)
        self._event_logger.saw_rounds(rounds, rows)

    def saw_answers(self, answers: Sequence[Answer]) -> None:
        for answer in answers:
            if not answer.is_left_out:
                self._node.put_out(answer.step)
            if answer.reply:
                answer.reply(answer.step)
        live = self._node.live
        if live and live.has_ended:
            live.on_arrival()  # so that the loop asks at once whether it has had enough

    def look_around(self) -> None:
        if self._node.reader:
            self._node.reader.watch()

    def has_had_enough(self) -> bool:
        return self._event_logger.has_had_enough()

    def is_behind(self) -> bool:
        return self._node.outputs.hold_node_back()

    def output_trouble(self) -> str:
        return self._node.outputs.trouble()


def _step_of(setup: Setup) -> float | None:
    """Return the time between two readings, if the recording shows it or the user has given it."""
    if setup.data and setup.data.step and setup.plan.model.live:
        return step_seconds(setup.data.step)
    return setup.plan.model.step
