"""Messages go to standard error, results to standard output. Losing either is no reason to stop a run."""

import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from lmsnet.basics.text import printable

if TYPE_CHECKING:
    from lmsnet_node.live.backlog import Backlog

CLEAR_LINE = "\r\x1b[K"


class _Outlet(io.FileIO):
    """A standard stream that swallows what it is given once it has failed in a `forgiven` way."""

    is_lost = False

    backlog: "Backlog | None" = None  # if there is one, a thread does the writing

    def __init__(self, descriptor: int, forgiven: type[OSError]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._forgiven = forgiven

    def write(self, content: Any) -> int:
        if self.backlog is None:
            self.write_all(bytes(content))
        else:
            self.backlog.put(bytes(content))
        return len(content)

    def write_all(self, content: bytes) -> None:
        try:
            while content:
                content = content[os.write(self.fileno(), content) :]
        except self._forgiven:
            self.is_lost = True


_outlets: dict[str, _Outlet] = {}


def secure_streams() -> None:
    """Results that do not fit the disk are an error, but a reader that has gone, as `head` does, is none."""
    while (lowest_free := os.open(os.devnull, os.O_RDWR)) <= 2:  # or a socket or a log would take the number
        os.set_inheritable(lowest_free, True)
    os.close(lowest_free)
    for descriptor, name, forgiven in ((1, "stdout", BrokenPipeError), (2, "stderr", OSError)):
        outlet = _outlets[name] = _Outlet(descriptor, forgiven)
        encoding, by_line = getattr(getattr(sys, name), "encoding", None), outlet.isatty() or name == "stderr"
        # A sensor's name may not fit the locale.
        setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(outlet), encoding, "backslashreplace", None, by_line))


def write_output(content: bytes) -> None:
    """Write to standard output without Python's buffer, whose lock a blocked thread would keep."""
    _outlets["stdout"].write_all(content)


@contextmanager
def messages_in_background() -> Iterator[None]:
    """Within this block, a terminal or a log that takes no messages holds nobody up."""
    from lmsnet_node.live.backlog import Backlog
    from lmsnet_node.live.outputs import PATIENCE_IN_A_HURRY_S, Copier

    outlet = _outlets["stderr"]
    outlet.backlog = backlog = Backlog("standard error", node_can_wait=False)
    copier = Copier(backlog, outlet.write_all, warn=lambda text: None)
    copier.start()
    try:
        yield
    finally:
        backlog.close()
        copier.join(PATIENCE_IN_A_HURRY_S)
        if not copier.is_alive():
            outlet.backlog = None


def has_lost_output() -> bool:
    return _outlets["stdout"].is_lost


def say(text: str) -> None:
    start = CLEAR_LINE if sys.stderr.isatty() else ""
    print(start + printable(text, keep="\n"), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))
