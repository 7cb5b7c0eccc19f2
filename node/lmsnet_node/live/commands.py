"""Shell commands that a live node keeps running: one that reads its sensor, and one that takes its output."""

import fcntl
import os
import signal
import sys
import termios
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from io import BufferedReader
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from time import monotonic, sleep
from typing import IO, NamedTuple, Self, cast

from lmsnet_node.errors import BadInput, RareWarnings
from lmsnet_node.graph import NodeId
from lmsnet_node.live.backlog import STALL_S, Backlog
from lmsnet_node.live.lines import Reading, Readings
from lmsnet_node.live.sensor import SECOND_READING_S
from lmsnet_node.live.source import Live

FIRST_RETRY_S = 1.0
LONGEST_RETRY_S = 15.0
HUNG_SILENCES = 2  # a reader is started anew after this many times the sensor's patience
SHORTEST_HANG_S = 60.0
LOOK_EVERY_S = 1.0  # whether an idle output command still runs
NOTHING_MATCHED = 1  # the status with which grep ends then
# The watchdog waits for its input to end, which it does when this process does, and then ends its process group.
WATCHDOG = "trap '' TERM; read line; sleep 1; kill 0; sleep 1; kill -KILL 0"


class _Streams(NamedTuple):
    """A command's standard input and output, as `Popen` takes them."""

    stdin: int | IO[bytes]
    stdout: int | None


class RespawningCommand:
    """Runs a command again and again, in a thread of its own, while its `with` block lasts.

    The command joins the process group of a watchdog, which ends that group even if this process is killed.
    A subclass says in `_streams` what the command is connected to, and deals with it in `_serve`.
    """

    def __init__(self, command: str, node: NodeId, warn: Callable[[str], None]) -> None:
        self._command = command
        self._warn = RareWarnings(warn, monotonic)
        self._environment = os.environ | {"LMSNET_NODE": str(node), "PYTHONUNBUFFERED": "1"}
        self._group: int | None = None
        self._is_stopped = threading.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._keep_running, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_stopped.set()
        self._signal(signal.SIGTERM)
        self._thread.join(1)
        self._signal(signal.SIGKILL)

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def _keep_running(self) -> None:
        retry_s = FIRST_RETRY_S
        while not self._is_stopped.is_set():
            has_served = False
            try:
                has_served = self._run_once()
            except OSError as error:
                self._warn(f"cannot run {self._command!r}: {error.strerror}; trying again")
            retry_s = FIRST_RETRY_S if has_served else min(2 * retry_s, LONGEST_RETRY_S)
            self._rest(retry_s)

    def _rest(self, seconds: float) -> None:
        """Wait before the command is started again."""
        self._is_stopped.wait(seconds)

    def _run_once(self) -> bool:
        """Run the command until it ends, and return whether it did its job for a while."""
        with ExitStack() as stack:
            with self._lock:
                if self._is_stopped.is_set():
                    return False
                watchdog = stack.enter_context(
                    Popen(WATCHDOG, shell=True, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0)
                )
                streams = self._streams(stack)
                process = Popen(
                    self._command,
                    shell=True,
                    env=self._environment,
                    process_group=watchdog.pid,
                    stdin=streams.stdin,
                    stdout=streams.stdout,
                )
                self._group = watchdog.pid
            stack.enter_context(process)
            stack.callback(self._signal, signal.SIGKILL)
            return self._serve(process)

    def _signal(self, number: signal.Signals) -> None:
        """Send a signal to the command, and to all that it has started."""
        with self._lock, suppress(ProcessLookupError, PermissionError):
            group = self._group
            if number == signal.SIGKILL:
                self._group = None  # its id may soon be another group's
            if group:
                os.killpg(group, number)

    def _streams(self, stack: ExitStack) -> _Streams:
        """Return the streams for one run of the command. `stack` is closed when that run ends."""
        raise NotImplementedError

    def _serve(self, process: "Popen[bytes]") -> bool:
        """Deal with the command until it ends, and return whether it did its job for a while."""
        raise NotImplementedError


class Reader(RespawningCommand):
    """Keeps the command running that prints a sensor's readings."""

    def __init__(self, command: str, node: NodeId, warn: Callable[[str], None], live: Live, readings: Readings) -> None:
        super().__init__(command, node, warn)
        self._live = live
        self._readings = readings
        self._started_at = monotonic()
        self._was_killed = False
        self._last: Reading | None = None
        self._may_repeat = False

    def _streams(self, stack: ExitStack) -> _Streams:
        return _Streams(stdin=DEVNULL, stdout=PIPE)

    def _serve(self, process: "Popen[bytes]") -> bool:
        """Put the command's readings into the live source, and return whether there were any."""
        self._started_at = monotonic()
        has_served = False
        problem = ""
        try:
            for reading in self._readings.read(cast(BufferedReader, process.stdout)):
                if not self._is_old(reading):
                    self._live.put(reading)
                    has_served = True
        except BadInput as error:
            problem = str(error)
        self._judge_ending(_exit_status(process), problem)
        return has_served

    def _judge_ending(self, status: int, problem: str) -> None:
        """Warn if the command has failed or hung. `problem` is what was wrong with its lines, if anything was."""
        was_killed = self._was_killed and status == 128 + signal.SIGKILL
        self._was_killed = False
        if was_killed:
            problem = ""  # whatever it had left unsaid is no fault of its own
            self._warn(f"the reader has given no reading for {self._live.sensor.silent_s:,.0f} s; starting it again")
        elif status:
            problem = f"the reader failed with status {status}"
        if problem and not self._is_stopped.is_set():
            self._live.sensor.trouble = problem
            self._warn(f"{problem}; starting it again")
        self._may_repeat = was_killed or bool(problem)

    def _is_old(self, reading: Reading) -> bool:
        """Return whether a restarted command's first reading only repeats the last one.

        A broker greets each new subscriber with the message that it has retained, even if the sensor is dead.
        """
        is_repeat = self._may_repeat and repr(reading) == repr(self._last)  # as text, since NaN differs from itself
        self._last = reading
        self._may_repeat = False
        return is_repeat

    def watch(self) -> None:
        """Kill the command if it has given no reading for too long. Call this now and then, since it may hang."""
        sensor = self._live.sensor
        patience_s = sensor.patience_s if sensor.usual_s is not None else SECOND_READING_S
        silent_s = min(sensor.silent_s, monotonic() - self._started_at)
        if silent_s > max(HUNG_SILENCES * patience_s, SHORTEST_HANG_S):
            self._started_at = monotonic()
            self._was_killed = True
            self._signal(signal.SIGKILL)


class Writer(RespawningCommand):
    """Keeps the command running that takes a node's lines.

    The command is given a line only when it has read the one before. So if it fails, the line that it was working on
    is known, and the next command gets that line again.
    """

    def __init__(self, command: str, node: NodeId, warn: Callable[[str], None], backlog: Backlog) -> None:
        super().__init__(command, node, warn)
        self._backlog = backlog

    def _streams(self, stack: ExitStack) -> _Streams:
        # The command's end stays open here too, so that what it leaves unread can be counted.
        their_end, our_end = os.pipe()
        self._their_end = stack.enter_context(os.fdopen(their_end, "rb", buffering=0))
        self._our_end = stack.enter_context(os.fdopen(our_end, "wb", buffering=0))
        return _Streams(stdin=self._their_end, stdout=None)

    def _serve(self, process: "Popen[bytes]") -> bool:
        """Give the command the backlog's lines, and return whether it has dealt with any."""
        backlog = self._backlog
        began_at = monotonic()
        in_work: list[bytes] = []  # the line that the command has read last
        while process.poll() is None:
            if lines := backlog.take(1, LOOK_EVERY_S):
                if not self._hand_over(lines[0], process):
                    break
                backlog.handed_over()
                if in_work:  # it has come back for more, so it has dealt with the line before
                    backlog.works()
                in_work = lines
            elif backlog.is_closed:
                self._our_end.close()
                process.wait()
            elif monotonic() - max(began_at, backlog.worked_at) > STALL_S:
                backlog.works()  # it has had no line to read for a while, and still runs
        self._judge_ending(_exit_status(process), in_work)
        return backlog.worked_at > began_at

    def _hand_over(self, line: bytes, process: "Popen[bytes]") -> bool:
        """Give the command a line, and wait. Return True once it has read that, or False if it ends first."""
        self._our_end.write(line)
        pause_s = 1e-5
        while True:
            has_ended = process.poll() is not None
            unread = fcntl.ioctl(self._their_end, termios.FIONREAD, bytes(4))
            if not int.from_bytes(unread, sys.byteorder):
                return True
            if has_ended:
                return False
            sleep(pause_s)
            pause_s = min(1.2 * pause_s, 0.05)

    def _judge_ending(self, status: int, in_work: list[bytes]) -> None:
        """Put back the lines that the command has not dealt with, and warn if it has failed."""
        backlog = self._backlog
        has_had_all = self._our_end.closed
        if self._is_stopped.is_set():
            return
        if has_had_all and status == NOTHING_MATCHED and not backlog.failure:
            self._warn(f"the output command ended with status {status} after its last line")
            status = 0
        if status == 0 and (in_work or has_had_all):
            backlog.give_back()
            backlog.works()
        else:
            backlog.give_back(*in_work)
            how = f"with status {status}" if status else "without reading a line"
            backlog.failure = f"the output command ended {how}"
            self._warn(f"{backlog.failure}; starting it again")

    def _rest(self, seconds: float) -> None:
        backlog = self._backlog
        rests_until = monotonic() + (seconds if backlog.failure else 0)
        while monotonic() < rests_until and not self._is_stopped.wait(0.2):
            if backlog.is_closed:  # the node does not wait long at its end
                rests_until = min(rests_until, monotonic() + FIRST_RETRY_S)
        if backlog.is_closed and not len(backlog):
            self._is_stopped.set()


def _exit_status(process: "Popen[bytes]") -> int:
    """Return a command's exit status as a shell gives it, or 0 if it has only closed its pipe and runs on."""
    try:
        status = process.wait(1)
    except TimeoutExpired:
        return 0
    return status if status >= 0 else 128 - status  # Popen gives minus the number of a signal
