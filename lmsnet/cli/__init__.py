"""The command line. Each command imports what it needs when it runs, so that a sensor stays small."""

import gc
import os
import sys
from collections.abc import Sequence

from lmsnet.cli.console import say, secure_streams
from lmsnet_node.threads import ONE_THREAD


def main(arguments: Sequence[str] | None = None, name: str = "lmsnet") -> None:
    for variable, value in ONE_THREAD.items():
        os.environ.setdefault(variable, value)
    gc.set_threshold(20_000)  # imports and rounds make many objects and hardly a cycle

    secure_streams()

    from lmsnet.cli.app import app, node_app
    from lmsnet_node.errors import BadInput

    try:
        try:
            (node_app if name == "node" else app)(args=arguments, prog_name=name)
        finally:
            sys.stdout.flush()  # here, where a full disk is reported
    except BadInput as error:
        say(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        say(f"error: {error.filename or 'cannot write'}: {error.strerror or error}")
        sys.exit(1)
