"""The command line. Each command imports what it needs when it runs, so that a sensor stays small."""

import gc
import os
import sys
from collections.abc import Sequence

import click

from lmsnet.cli.terminal import say, secure_streams
from lmsnet_node.errors import BadInput
from lmsnet_node.threads import ONE_THREAD


def main(arguments: Sequence[str] | None = None, name: str = "lmsnet") -> None:
    for variable, value in ONE_THREAD.items():
        os.environ.setdefault(variable, value)
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # so that numpy can reuse what Arrow has freed
    gc.set_threshold(20_000)  # imports and rounds make many objects and hardly a cycle

    secure_streams()
    try:
        _dispatch(arguments, name)
    except BadInput as error:
        say(f"error: {error}")
        sys.exit(2)
    except (KeyboardInterrupt, click.Abort):
        sys.exit(130)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error.strerror or error}")
        sys.stdout = None  # or Python would try to flush it again as it exits
        sys.exit(1)


def _dispatch(arguments: Sequence[str] | None, name: str) -> None:
    from lmsnet.cli.app import app, node_app

    try:
        (node_app if name == "node" else app).main(arguments, name, standalone_mode=False, max_content_width=120)
    finally:
        sys.stdout.flush()  # here, where a full disk is reported
