"""Calls a function in a process of its own, so that the libraries that it loads take no memory afterwards."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

from lmsnet_node.errors import BadInput

T = TypeVar("T")


def call_apart(function: Callable[[], T], purpose: str) -> T:
    """Return the result of a function that can be pickled, or raise its BadInput. `purpose` begins the messages."""
    command = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(command, input=pickle.dumps(function), capture_output=True)
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise BadInput(f"{purpose}: it cannot be read: {last_words or 'its reader was killed, perhaps for its size'}")
    result = pickle.loads(done.stdout)
    if isinstance(result, BadInput):
        raise BadInput(f"{purpose}: {result}")
    return result


def _serve() -> None:
    """Call the function that comes on standard input, and write its result or its complaint to standard output."""
    output = sys.stdout.buffer
    sys.stdout = sys.stderr
    try:
        result = pickle.load(sys.stdin.buffer)()
    except BadInput as error:
        result = BadInput(str(error))
    except ModuleNotFoundError as error:
        result = BadInput(f"reading it needs {error.name}, which is not installed here; install all of lmsnet")
    pickle.dump(result, output)
    output.flush()


if __name__ == "__main__":
    _serve()
