"""Shell commands that a live node keeps running: one that reads its sensor, and one that takes its output."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from io import BufferedReader
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from time import monotonic
from typing import Any, Self, cast

from lmsnet_node.errors import BadInput, RareWarnings
from lmsnet_node.graph import NodeId
from lmsnet_node.sources.lines import Lines
from lmsnet_node.sources.live import Live
from lmsnet_node.sources.sensor import SECOND_READING_S

FIRST_RETRY_S, LONGEST_RETRY_S = 1.0, 15.0
HUNG_SILENCES, SHORTEST_HANG_S = 2, 60.0  # a reader is started anew after this many times the sensor's patience
LONGEST_BACKLOG = 10_000  # lines
MINDER = "trap '' TERM; read line; sleep 1; kill 0; sleep 1; kill -KILL 0"  # its input ends when this process does


class Kept:
    """Runs a command again and again while its `with` block lasts.

    The command joins the process group of a minder, which ends that group even if this process is killed.
    """

    def __init__(self, command: str, node: NodeId, warn: Callable[[str], None]) -> None:
        self._command, self._warn = command, RareWarnings(warn, monotonic)
        self._environment = os.environ | {"LMSNET_NODE": str(node), "PYTHONUNBUFFERED": "1"}
        self._group: int | None = None
        self._is_stopped, self._lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_stopped.set()
        self._signal(signal.SIGTERM)
        self._thread.join(1)
        self._signal(signal.SIGKILL)

    def _keep(self) -> None:
        retry_s = FIRST_RETRY_S
        while not self._is_stopped.is_set():
            has_served = False
            try:
                has_served = self._run_once()
            except OSError as error:
                self._warn(f"cannot run {self._command!r}: {error.strerror}; trying again")
            retry_s = FIRST_RETRY_S if has_served else min(2 * retry_s, LONGEST_RETRY_S)
            self._is_stopped.wait(retry_s)

    def _run_once(self) -> bool:
        with ExitStack() as stack:
            with self._lock:
                if self._is_stopped.is_set():
                    return False
                minder = stack.enter_context(
                    Popen(MINDER, shell=True, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0)
                )
                process = Popen(
                    self._command, shell=True, env=self._environment, process_group=minder.pid, **self._pipes()
                )
                self._group = minder.pid
            stack.enter_context(process)
            stack.callback(self._signal, signal.SIGKILL)
            return self._attend(process)

    def _signal(self, number: signal.Signals) -> None:
        """To the command, and all that it has started."""
        with self._lock, suppress(ProcessLookupError, PermissionError):
            group, self._group = self._group, None if number == signal.SIGKILL else self._group
            if group:
                os.killpg(group, number)

    def _pipes(self) -> dict[str, Any]:
        raise NotImplementedError

    def _attend(self, process: "Popen[bytes]") -> bool:
        """Until it ends. Returns whether it did its job for a while."""
        raise NotImplementedError


class Reader(Kept):
    def __init__(
        self, command: str, node: NodeId, warn: Callable[[str], None], live: Live, new_lines: Callable[[], Lines]
    ) -> None:
        super().__init__(command, node, warn)
        self._live, self._new_lines = live, new_lines
        self._started_at = monotonic()

    def _pipes(self) -> dict[str, Any]:
        return {"stdin": DEVNULL, "stdout": PIPE}

    def _attend(self, process: "Popen[bytes]") -> bool:
        self._started_at, count, problem = monotonic(), 0, ""
        try:
            for reading in self._new_lines().read(cast(BufferedReader, process.stdout)):
                self._live.put(reading)
                count += 1
        except BadInput as error:
            problem = str(error)
        if status := _exit_status(process):
            problem = f"the reader failed with status {status}"
        if problem and not self._is_stopped.is_set():
            self._live.sensor.trouble = problem
            self._warn(f"{problem}; starting it again")
        return count > 0

    def watch(self) -> None:
        """Call it now and then. A reader may hang, and not end."""
        sensor = self._live.sensor
        patience_s = sensor.patience_s if sensor.usual_s is not None else SECOND_READING_S
        if min(sensor.silent_s, monotonic() - self._started_at) > max(HUNG_SILENCES * patience_s, SHORTEST_HANG_S):
            self._started_at = monotonic()
            self._signal(signal.SIGKILL)


class Writer(Kept):
    """The node never waits for it. While it is down or slow, the newest lines are kept for it."""

    def __init__(self, command: str, node: NodeId, warn: Callable[[str], None]) -> None:
        super().__init__(command, node, warn)
        self._lines: deque[bytes | None] = deque(maxlen=LONGEST_BACKLOG)
        self._has_more = threading.Event()

    def write(self, line: str) -> None:
        if len(self._lines) == LONGEST_BACKLOG:
            self._warn(f"the output command is {LONGEST_BACKLOG:,} lines behind, so the oldest are dropped")
        self._lines.append(line.encode())
        self._has_more.set()

    def __exit__(self, *_: object) -> None:
        """It gets a moment for what is left."""
        self._lines.append(None)
        self._has_more.set()
        self._thread.join(3)
        super().__exit__()

    def _pipes(self) -> dict[str, Any]:
        return {"stdin": PIPE, "bufsize": 0}

    def _attend(self, process: "Popen[bytes]") -> bool:
        assert process.stdin
        began = monotonic()
        while self._has_more.wait():
            self._has_more.clear()
            while self._lines:
                if (line := self._lines.popleft()) is None:
                    process.stdin.close()
                    _exit_status(process)
                    self._is_stopped.set()
                    return True
                try:
                    process.stdin.write(line)
                except BrokenPipeError:
                    self._lines.appendleft(line)
                    self._has_more.set()
                    self._warn(f"the output command ended with status {_exit_status(process)}; starting it again")
                    return monotonic() - began > LONGEST_RETRY_S
        return True


def _exit_status(process: "Popen[bytes]") -> int:
    """As a shell gives it. 0 for one that has closed its pipe and runs on."""
    with suppress(TimeoutExpired):
        return status if (status := process.wait(1)) >= 0 else 128 - status
    return 0
