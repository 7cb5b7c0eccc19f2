"""Messages go to standard error, results to standard output. Losing either is no reason to stop a run."""

import io
import json
import os
import sys
from typing import Any

from lmsnet.basics.text import printable

CLEAR_LINE = "\r\x1b[K"


class _Outlet(io.FileIO):
    """A standard stream that swallows what it is given once it has failed in a `forgiven` way."""

    is_lost = False

    def __init__(self, descriptor: int, forgiven: type[OSError]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._forgiven = forgiven

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except self._forgiven:
            self.is_lost = True
            return len(content)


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


def has_lost_output() -> bool:
    return _outlets["stdout"].is_lost


def say(text: str) -> None:
    start = CLEAR_LINE if sys.stderr.isatty() else ""
    print(start + printable(text, keep="\n"), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))
