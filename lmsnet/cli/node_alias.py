"""The `node` command. Node.js owns that name too, so every call but `node start ...` is handed on to it."""

import os
import signal
import sys
from pathlib import Path
from zlib import crc32

TRAIL = "LMSNET_NODE_TRAIL"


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
    if arguments[:1] != ["start"]:
        return False
    names_a_node = any(argument.partition("=")[0] in ("--id", "--peers") for argument in arguments)
    return names_a_node or not any(Path(name).exists() for name in ("start", "start.js"))


def _hand_on(arguments: list[str]) -> None:
    """Returns only if there is nobody to hand on to.

    A version manager's shim may come straight back here, so the programs tried so far travel in the
    environment. They count for this very call only, not for those that Node.js goes on to make.
    """
    call = str(crc32(os.fsencode("\0".join([str(Path.cwd()), *arguments]))))
    earlier_call, *tried = os.environ.get(TRAIL, "").split(os.pathsep)
    tried = [*(tried if earlier_call == call else []), str(Path(sys.argv[0]).resolve())]
    for folder in os.get_exec_path():
        program = Path(folder).absolute() / "node"
        if program.is_file() and os.access(program, os.X_OK) and str(program.resolve()) not in tried:
            os.environ[TRAIL] = os.pathsep.join([call, *tried, str(program.resolve())])
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that
                signal.signal(number, signal.SIG_DFL)
            os.execv(program, [str(program), *arguments])
