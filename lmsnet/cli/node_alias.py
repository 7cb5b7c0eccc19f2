"""The `node` command. Node.js owns that name too, so every call that is not ours is handed on to it."""

import os
import signal
import sys
from pathlib import Path
from zlib import crc32

TRAIL = "LMSNET_NODE_CALLS"
MOST_RETURNS = 16


def main() -> None:
    arguments = sys.argv[1:]
    if not _is_ours(arguments):
        _hand_on(arguments)
        if arguments and arguments != ["--help"]:
            print("node: this is lmsnet's `node start`, and there is no Node.js on PATH", file=sys.stderr)
            sys.exit(127)
    from lmsnet.cli import main as lmsnet

    lmsnet(arguments, name="node")


def _is_ours(arguments: list[str]) -> bool:
    """To Node.js, `node start` means the script start.js."""
    names_a_node = any(argument.partition("=")[0] in ("--id", "--peers", "--hosts") for argument in arguments)
    if arguments[:1] != ["start"]:
        return names_a_node and arguments[0] in ("remove", "admit")
    return names_a_node or not any(Path(name).exists() for name in ("start", "start.js"))


def _hand_on(arguments: list[str]) -> None:
    """Returns only if there is nobody to hand on to.

    A version manager's shim may come straight back here, so the programs tried so far travel in the environment.
    A script may also start `node` again with the same arguments, and that is a call of its own. A shim that execs
    shows by its process id, and one that forks by coming back again and again.
    """
    call = str(crc32(os.fsencode("\0".join([str(Path.cwd()), *arguments]))))
    earlier_call, pid, returns, *tried = os.environ.get(TRAIL, os.pathsep * 2).split(os.pathsep)
    if earlier_call != call:
        returns, tried = "0", []
    elif pid == str(os.getpid()) or int(returns) >= MOST_RETURNS:
        returns = "0"
    else:
        returns, tried = str(int(returns) + 1), tried[:-1]
    for folder in os.get_exec_path():
        program = Path(folder).absolute() / "node"
        is_new = str(program.resolve()) not in (*tried, str(Path(sys.argv[0]).resolve()))
        if program.is_file() and os.access(program, os.X_OK) and is_new:
            os.environ[TRAIL] = os.pathsep.join([call, str(os.getpid()), returns, *tried, str(program.resolve())])
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that
                signal.signal(number, signal.SIG_DFL)
            os.execv(program, [str(program), *arguments])
