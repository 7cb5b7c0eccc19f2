"""Messages go to standard error, results to standard output."""

import json
import sys
from contextlib import suppress
from typing import Any

from lmsnet.text import printable

CLEAR_LINE = "\r\x1b[K"


def say(text: str) -> None:
    """A closed or full standard error is no reason to stop a run."""
    with suppress(OSError):
        start = CLEAR_LINE if sys.stderr.isatty() else ""
        print(start + printable(text, keep="\n"), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))
