"""The command line. Each command imports what it needs when it runs, so that a sensor stays small."""

import gc
import io
import os
import sys
from collections.abc import Sequence

from lmsnet_node.threads import ONE_THREAD


def main(arguments: Sequence[str] | None = None, name: str = "lmsnet") -> None:
    for variable, value in ONE_THREAD.items():
        os.environ.setdefault(variable, value)
    gc.set_threshold(20_000)  # imports and rounds make many objects and hardly a cycle

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a sensor's name may not fit the locale

    from lmsnet.cli.app import app, node_app
    from lmsnet.cli.console import say
    from lmsnet_node.errors import BadInput

    try:
        (node_app if name == "node" else app)(args=arguments, prog_name=name)
    except BadInput as error:
        say(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        say(f"error: {error.filename or 'cannot write'}: {error.strerror or error}")
        sys.exit(1)
