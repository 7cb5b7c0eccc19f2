"""A member that no launcher has started, with its sensor and its outputs. `node start` and `Node` both wrap it."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lmsnet.workflows.by_hand import set_up
from lmsnet.workflows.commentary import Commentary
from lmsnet.workflows.node_options import NodeOptions
from lmsnet_coordinator.assembly import NetworkAssembly
from lmsnet_node.errors import require
from lmsnet_node.graph import COORDINATOR
from lmsnet_node.runtime import files
from lmsnet_node.runtime.addresses import EVERYWHERE, LOOPBACK, Address, Wiring
from lmsnet_node.runtime.agent import Agent
from lmsnet_node.runtime.commands import Reader, Writer
from lmsnet_node.runtime.keys import Key
from lmsnet_node.runtime.peer_book import PeerBook
from lmsnet_node.runtime.process import Ending, Life
from lmsnet_node.settings import Layout
from lmsnet_node.sources.forecasts import RoundSteps, Step
from lmsnet_node.sources.lines import Lines
from lmsnet_node.sources.live import Live


@dataclass(frozen=True)
class Surroundings:
    """The options that do not shape what a member computes."""

    listen: str | None = None
    key: Path | None = None
    out: Path | None = None  # None keeps no files
    resume: bool = False
    reader: str | None = None
    output: Path | None = None
    output_command: str | None = None


class Station:
    """Raises BadInput if the member cannot start. Otherwise it has bound its port, and must be `run`."""

    def __init__(self, typed: NodeOptions, around: Surroundings, warn: Callable[[str], None]) -> None:
        self.id, self.setup, self._around, self._warn = typed.member, set_up(typed), around, warn
        setup, folder = self.setup, around.out
        require(
            not folder or folder.is_dir() or not folder.exists(), f"--out is {folder}, which is a file; name a folder"
        )
        require(folder or not around.resume, "resume needs out, the folder that holds the saved model")
        require(not (around.output and around.output.is_dir()), f"--output is {around.output}, a folder; name a file")
        self.plan, book = setup.plan, self._peer_book(typed)
        if self.plan.takes_newcomers:
            peers = [peer for peer in book.peers if self.plan.has_room_for(peer)]
            self.plan = replace(self.plan, layout=Layout.around(self.id, peers))
        plan, key = self.plan, Key.read(around.key) if around.key else None
        listen = Address.parse(around.listen or "", self.id, EVERYWHERE if key else LOOPBACK)
        self.wiring = Wiring(listen, {peer: book.peers[peer][0] for peer in plan.peers(self.id)}, key, by_hand=True)

        self.live: Live | None = None
        if setup.data and plan.model.live and self.id != COORDINATOR:
            self.live = Live(self.id, setup.data, bool(plan.method.guard), warn, plan.goes_by_readings)
        self._recorded = setup.recording.source(setup.sensor, plan.run.samples_per_round) if setup.recording else None
        for remark in setup.remarks:
            warn(remark)
        about: dict[str, Any] = {"id": self.id, "step": plan.model.step}
        about |= (
            {"data": replace(setup.data, files=None).given()}
            if setup.data
            else {"signal": plan.signal and plan.signal.given()}
        )
        assembly, source = NetworkAssembly(plan, setup.code), self.live or self._recorded
        self.life = Life(assembly, self.id, self.wiring, folder, source, around.resume, book, about)
        self._outlets: list[Callable[[str], None]] = []

    def _peer_book(self, typed: NodeOptions) -> PeerBook:
        plan = self.setup.plan
        given = {peer: typed.peers.get(peer) or Address.parse("", peer) for peer in plan.peers(self.id)}
        return PeerBook(given, self._around.out, self._around.resume and plan.takes_newcomers)

    def add_outlet(self, write: Callable[[str], None]) -> None:
        """It gets a JSON line for each time step."""
        self._outlets.append(write)

    def new_lines(self, owner: str) -> Lines:
        assert self.setup.data
        return Lines(self.setup.data, self._warn, owner)

    def run(self, commentary: Commentary, when_ready: Callable[[Agent], None]) -> Ending:
        with ExitStack() as stack:

            def get_ready(agent: Agent) -> None:
                if self.live:
                    self.live.on_arrival = agent.poke
                self._open_outputs(stack)
                self._route_steps(commentary)
                self._start_reader(stack, commentary)
                when_ready(agent)

            return self.life.run(commentary, get_ready)

    def _open_outputs(self, stack: ExitStack) -> None:
        path, limit_mb = self._around.output, self.plan.run.log_limit_mb
        if path:
            self.add_outlet(stack.enter_context(closing(files.open_output(path, limit_mb and limit_mb * 1e6))).append)
        if self._around.output_command:
            writer = Writer(self._around.output_command, self.id, self._warn)
            self.add_outlet(stack.enter_context(writer).write)

    def _route_steps(self, commentary: Commentary) -> None:
        if self._outlets and self.live:
            self.live.on_step = self._put_out
        elif self._outlets:
            data, recording, per_round = self.setup.data, self.setup.recording, self.plan.run.samples_per_round
            times = (
                partial(recording.times_of_round, self._recorded, per_round) if recording and self._recorded else None
            )
            commentary.follow_rounds(RoundSteps(self.id, data, times, self._put_out).tell)

    def _put_out(self, step: Step) -> None:
        line = step.as_line()
        for write in self._outlets:
            write(line)

    def _start_reader(self, stack: ExitStack, commentary: Commentary) -> None:
        if self._around.reader and self.live:
            new_lines = partial(self.new_lines, "the reader")
            reader = stack.enter_context(Reader(self._around.reader, self.id, self._warn, self.live, new_lines))
            commentary.now_and_then.append(reader.watch)
