"""The standard streams of a command.

Messages go to standard error, and results to standard output. Losing either is no reason to stop a run.
"""

import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lmsnet.basics.text import printable

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from lmsnet_node.live.backlog import Backlog

CLEAR_LINE = "\r\x1b[K"


class _ForgivingStream(io.FileIO):
    """A standard stream that swallows what it is given once it has failed in a `forgiven` way."""

    def __init__(self, descriptor: int, forgiven: type[OSError]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._forgiven = forgiven
        self.is_lost = False
        self.backlog: Backlog | None = None  # if there is one, a thread does the writing

    def write(self, buffer: "ReadableBuffer") -> int:
        content = bytes(buffer)
        if self.backlog is None:
            self.write_all(content)
        else:
            self.backlog.put(content)
        return len(content)

    def write_all(self, content: bytes) -> None:
        """Write all of the content now, in this thread."""
        try:
            while content:
                written = os.write(self.fileno(), content)
                content = content[written:]
        except self._forgiven:
            self.is_lost = True


_streams: dict[str, _ForgivingStream] = {}


def secure_streams() -> None:
    """Replace standard output and standard error with streams that survive being closed or left unread.

    Results that do not fit the disk are still an error, but a reader that has gone, as `head` does, is none.
    """
    _fill_closed_descriptors()
    _replace_stream("stdout", 1, forgiven=BrokenPipeError)
    _replace_stream("stderr", 2, forgiven=OSError)


def _fill_closed_descriptors() -> None:
    """Open the null device as any of the descriptors 0 to 2 that is closed, or a socket or a log would take it."""
    while True:
        lowest_free = os.open(os.devnull, os.O_RDWR)
        if lowest_free > 2:
            os.close(lowest_free)
            return
        os.set_inheritable(lowest_free, True)


def _replace_stream(name: str, descriptor: int, forgiven: type[OSError]) -> None:
    stream = _ForgivingStream(descriptor, forgiven)
    _streams[name] = stream
    original = getattr(sys, name)  # None if the descriptor was closed
    text_stream = io.TextIOWrapper(
        io.BufferedWriter(stream),
        encoding=getattr(original, "encoding", None),
        errors="backslashreplace",  # a sensor's name may not fit the locale
        line_buffering=stream.isatty() or name == "stderr",
    )
    setattr(sys, name, text_stream)


def write_output(content: bytes) -> None:
    """Write to standard output without Python's buffer, whose lock a blocked thread would keep."""
    _streams["stdout"].write_all(content)


@contextmanager
def messages_in_background() -> Iterator[None]:
    """Within this block, a terminal or a log that takes no messages holds nobody up."""
    from lmsnet_node.live.backlog import PATIENCE_IN_A_HURRY_S, Backlog
    from lmsnet_node.live.outputs import Copier

    stream = _streams["stderr"]
    backlog = Backlog("standard error", node_can_wait=False)
    stream.backlog = backlog
    copier = Copier(backlog, stream.write_all, warn=lambda text: None)
    copier.start()
    try:
        yield
    finally:
        backlog.close()
        copier.join(PATIENCE_IN_A_HURRY_S)
        if not copier.is_alive():
            stream.backlog = None


def has_lost_output() -> bool:
    """Return whether the program that was reading standard output has gone."""
    return _streams["stdout"].is_lost


def say(text: str) -> None:
    """Print a message to standard error, over any progress line, with its control characters spelt out."""
    start = CLEAR_LINE if sys.stderr.isatty() else ""
    print(start + printable(text, keep="\n"), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))
