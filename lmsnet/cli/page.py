"""Serves the live page of `--web` until Ctrl-C."""

import sys
import threading
from collections.abc import Callable
from socket import socket
from subprocess import Popen
from typing import TYPE_CHECKING

from lmsnet.cli.terminal import print_json, say
from lmsnet_node.errors import require

if TYPE_CHECKING:
    from lmsnet.workflows.launch import Launch
    from lmsnet_deploy.status_client import StatusClient


def listen(web: bool, port: int | None) -> list[socket]:
    """Return the page's listening sockets, or none without --web.

    Call this before anything starts, since the port may be taken.
    """
    require(web or port is None, "--port goes with --web")
    if not web:
        return []
    from lmsnet.web import server

    return server.listen(port)


def show_network(network: "StatusClient", sockets: list[socket]) -> None:
    """Serve the page of a permanent network."""
    from lmsnet.web.network_feed import NetworkFeed
    from lmsnet.web.server import serve

    serve(NetworkFeed(network, "Live sensors"), sockets, None, _announce_view)


def show_run(launch: "Launch", sockets: list[socket]) -> None:
    """Serve the page of a run that goes on after Ctrl-C."""
    _serve_run(launch, sockets, _announce_view, when_over=lambda: say("the run has ended"))


def show_own_run(launch: "Launch", runner: "Popen[bytes]", sockets: list[socket], as_json: bool) -> int:
    """Serve the page of a run that this command has started, and return the run's exit status. Ctrl-C stops the run.

    `runner` is the background process that takes the run through, so that killing this process does the run no harm.
    """
    text_stream = sys.stderr if as_json else sys.stdout
    # The page's feed and this thread may both come to print the results. Whichever takes the lock keeps it.
    has_printed = threading.Lock()

    def announce(address: str) -> None:
        print(address, file=text_stream, flush=True)
        say(f"open that in a browser; Ctrl-C stops the run, which is in {launch.folder.path}")

    def print_results_once() -> None:
        runner.wait()
        if has_printed.acquire(blocking=False):
            if as_json:
                print_json(launch.gather().summary)
            print(launch.log_path.read_text(), end="", file=text_stream, flush=True)

    def when_over() -> None:
        print_results_once()
        say("the page stays until Ctrl-C")

    _serve_run(launch, sockets, announce, when_over)
    if launch.is_attended:
        runner.terminate()
    print_results_once()
    return abs(runner.returncode)  # which is negative if a signal has ended it


def _serve_run(
    launch: "Launch", sockets: list[socket], announce: Callable[[str], None], when_over: Callable[[], None]
) -> None:
    from lmsnet.web.run_feed import RunFeed
    from lmsnet.web.server import serve

    serve(RunFeed(launch, when_over), sockets, launch.folder.path.absolute(), announce)


def _announce_view(address: str) -> None:
    print(address, flush=True)
    say("open that in a browser; Ctrl-C ends only the view")
