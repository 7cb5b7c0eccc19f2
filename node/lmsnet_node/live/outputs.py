"""Where a node's lines go. Each output has a thread of its own, so that no write can block the node."""

import os
import shutil
import threading
from collections.abc import Callable
from contextlib import ExitStack
from math import inf
from pathlib import Path
from time import monotonic, sleep

from lmsnet_node.errors import RareWarnings
from lmsnet_node.graph import NodeId
from lmsnet_node.live.backlog import PATIENCE_IN_A_HURRY_S, Backlog
from lmsnet_node.live.commands import Writer
from lmsnet_node.runtime import files

LINES_AT_ONCE = 16  # which a pipe takes in one piece
GATHERING_S = 0.002  # between two writes, since waking a thread for each line would slow a busy node down
RETRY_S = 1.0


class OutputFile:
    """A file that the user has named. It is only appended to, unless the user has given a limit."""

    def __init__(self, path: Path, limit_bytes: float | None) -> None:
        self._path = path
        self._limit_bytes = limit_bytes
        self._log: files.Log | None = None
        self._needs_newline = files.ends_mid_line(path)  # as a power cut may leave it
        try:
            if not path.is_fifo():  # opening one of those waits for its reader
                self._open()
        except OSError as error:
            if error.errno not in files.DISK_TROUBLES:  # which may pass, so the first write tries again
                raise

    def _open(self) -> files.Log:
        if not self._path.parent.exists():
            self._path.parent.mkdir(parents=True)
        self._log = files.Log(self._path)
        return self._log

    def write(self, content: bytes) -> None:
        """Append whole lines. A file that would pass its limit is first copied to its older part, and emptied."""
        log = self._log or self._open()
        if self._limit_bytes and self._path.is_file() and log.size + len(content) > self._limit_bytes:
            # The file itself stays in its place, so that links to it and `tail -f` go on working.
            older = files.older_part(self._path.resolve())
            with self._path.open("rb") as full:
                files.write_whole(older, lambda copy: shutil.copyfileobj(full, copy))
            os.truncate(self._path, 0)
            self._needs_newline = False
        text = content.decode()
        log.append("\n" + text if self._needs_newline else text)
        self._needs_newline = False

    def close(self) -> None:
        if self._log:
            self._log.close()


class Copier(threading.Thread):
    """Hands a backlog's lines to `write`, and tries again whenever that fails."""

    def __init__(self, backlog: Backlog, write: Callable[[bytes], object], warn: Callable[[str], None]) -> None:
        super().__init__(daemon=True)
        self._backlog = backlog
        self._write = write
        self._warn = warn
        self._is_given_up = threading.Event()

    def run(self) -> None:
        backlog = self._backlog
        while not self._is_given_up.is_set():
            lines = backlog.take(LINES_AT_ONCE)
            if not lines:  # the backlog is closed and empty
                return
            try:
                self._write(b"".join(lines))
            except OSError as error:
                backlog.give_back()
                if not backlog.failure:
                    self._warn(f"cannot write to {backlog.name}: {error.strerror}; trying again")
                backlog.failure = f"cannot write to {backlog.name}: {error.strerror}"
                self._is_given_up.wait(RETRY_S)
            else:
                backlog.handed_over()
                backlog.works()
                if len(lines) < LINES_AT_ONCE:
                    sleep(GATHERING_S)

    def give_up(self) -> None:
        self._is_given_up.set()


class Outputs:
    """All the outputs of one node. Each gets every line, through a backlog and a thread of its own."""

    def __init__(self, node: NodeId, node_can_wait: bool, warn: Callable[[str], None]) -> None:
        self._node = node
        self._node_can_wait = node_can_wait
        self._warn = RareWarnings(warn, monotonic)
        self._outputs: list[tuple[Backlog, Copier | Writer]] = []
        self._resources = ExitStack()
        self._gives_up_at = inf
        self.undelivered = 0  # lines; this and the next are known after `close`
        self.losses: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._outputs)

    def add_stream(self, name: str, write: Callable[[bytes], object], may_pause: bool) -> None:
        """Add an output that `write` delivers to. If it `may_pause`, as a pager does, the node waits for it."""
        backlog = self._new_backlog(name, may_pause)
        copier = Copier(backlog, write, self._warn)
        copier.start()
        self._resources.callback(copier.give_up)
        self._outputs.append((backlog, copier))

    def add_file(self, path: Path, limit_bytes: float | None) -> None:
        file = OutputFile(path, limit_bytes)
        self._resources.callback(file.close)
        self.add_stream(str(path), file.write, may_pause=path.is_fifo())

    def add_command(self, command: str) -> None:
        backlog = self._new_backlog("the output command", may_pause=False)
        writer = self._resources.enter_context(Writer(command, self._node, self._warn, backlog))
        self._outputs.append((backlog, writer))

    def _new_backlog(self, name: str, may_pause: bool) -> Backlog:
        backlog = Backlog(name, self._node_can_wait, may_pause)
        backlog.warn = self._warn
        return backlog

    def put(self, line: str) -> None:
        content = line.encode()
        for backlog, _ in self._outputs:
            backlog.put(content)

    def hold_node_back(self) -> bool:
        """Return whether the node should wait until an output has caught up."""
        return any(backlog.holds_node_back for backlog, _ in self._outputs)

    def trouble(self) -> str:
        """Return why an output does not work, or an empty string if all do."""
        troubles = [backlog.trouble for backlog, _ in self._outputs]
        return "; ".join(filter(None, troubles))

    def hurry(self) -> None:
        """Have `close` wait only a moment. A signal handler may call this."""
        self._gives_up_at = min(self._gives_up_at, monotonic() + PATIENCE_IN_A_HURRY_S)

    def close(self) -> None:
        """Wait until every line is delivered, for as long as the outputs make progress, and count what is lost."""
        for backlog, _ in self._outputs:
            backlog.close()
        with self._resources:
            while any(self._is_worth_waiting_for(backlog, deliverer) for backlog, deliverer in self._outputs):
                sleep(0.005)
            for backlog, deliverer in self._outputs:
                self._count_losses(backlog, deliverer)

    def _is_worth_waiting_for(self, backlog: Backlog, deliverer: Copier | Writer) -> bool:
        return deliverer.is_alive() and monotonic() <= self._gives_up_at and backlog.may_yet_deliver

    def _count_losses(self, backlog: Backlog, deliverer: Copier | Writer) -> None:
        if backlog.undelivered:
            self.undelivered += backlog.undelivered
            self.losses.append(backlog.loss)
        elif deliverer.is_alive() and isinstance(deliverer, Writer) and not backlog.failure:
            self.losses.append(f"{backlog.name} did not end after its last line, and was stopped; lines may be lost")
