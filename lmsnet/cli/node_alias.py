"""The `node` command. Node.js owns that name too, so every call that is not ours is handed on to it."""

import os
import signal
import sys
from pathlib import Path
from zlib import crc32

TRAIL = "LMSNET_NODE_CALLS"  # the environment variable in which a call's history travels; see `_hand_on`
MOST_RETURNS = 16


def main() -> None:
    """Run `lmsnet node` if the arguments are ours, and otherwise become the next `node` on the PATH."""
    arguments = sys.argv[1:]
    if not _is_ours(arguments):
        _hand_on(arguments)
        asks_for_help = arguments in ([], ["--help"])
        if not asks_for_help:
            print("node: this is lmsnet's `node start`, and there is no Node.js on PATH", file=sys.stderr)
            sys.exit(127)
    from lmsnet.cli import main as lmsnet

    lmsnet(arguments, name="node")


def _is_ours(arguments: list[str]) -> bool:
    """Return whether the call is meant for lmsnet. To Node.js, `node start` means the script start.js."""
    if not arguments:
        return False
    command = arguments[0]
    names_a_node = any(argument.partition("=")[0] in ("--id", "--peers", "--hosts") for argument in arguments)
    if command == "start":
        return names_a_node or not (Path("start").exists() or Path("start.js").exists())
    return names_a_node and command in ("remove", "admit")


def _hand_on(arguments: list[str]) -> None:
    """Replace this process with the next `node` on the PATH. Return only if there is none.

    A version manager's shim may come straight back here, so the programs tried so far travel in the environment.
    The trail holds a checksum of the call, the process id, how often the call has returned, and those programs.
    """
    call = str(crc32(os.fsencode("\0".join([str(Path.cwd()), *arguments]))))
    returns, tried = _read_trail(call)
    this_program = str(Path(sys.argv[0]).resolve())
    for folder in os.get_exec_path():
        program = Path(folder).absolute() / "node"
        real_path = str(program.resolve())
        if real_path == this_program or real_path in tried:
            continue
        if program.is_file() and os.access(program, os.X_OK):
            os.environ[TRAIL] = os.pathsep.join([call, str(os.getpid()), str(returns), *tried, real_path])
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that
                signal.signal(number, signal.SIG_DFL)
            os.execv(program, [str(program), *arguments])


def _read_trail(call: str) -> tuple[int, list[str]]:
    """Return how often this call has come back from the program that it last went to, and the programs to skip.

    A call that comes back may be from a shim, or from a script that starts `node` again with the same arguments.
    A shim that execs shows by its process id, and one that forks by coming back again and again.
    """
    fields = os.environ.get(TRAIL, "").split(os.pathsep)
    if fields[0] != call:
        return 0, []
    _, pid, returns, *tried = fields
    last_was_shim = pid == str(os.getpid()) or int(returns) >= MOST_RETURNS
    if last_was_shim:
        return 0, tried
    return int(returns) + 1, tried[:-1]  # so the last program gets the call again
