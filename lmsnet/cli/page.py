"""`--web`: serves the live page until Ctrl-C."""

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
    from lmsnet_deploy.status import StatusClient


def listen(web: bool, port: int | None) -> list[socket]:
    """Before anything starts, since the port may be taken. Without --web there are none."""
    require(web or port is None, "--port goes with --web")
    if not web:
        return []
    from lmsnet.web import server

    return server.listen(port)


def show_run(
    launch: "Launch", sockets: list[socket], announce: Callable[[str], None], when_over: Callable[[], None]
) -> None:
    from lmsnet.web.run_feed import RunFeed
    from lmsnet.web.server import serve

    launch.current()  # which explains a folder that has started nothing
    serve(RunFeed(launch, when_over), sockets, launch.folder.path.absolute(), announce)


def attend(launch: "Launch", attendant: "Popen[bytes]", sockets: list[socket], as_json: bool) -> int:
    """Shows a run that another process takes through, so that killing this one does it no harm. Returns its status."""
    told = threading.Lock()

    def announce(address: str) -> None:
        print(address, file=sys.stderr if as_json else sys.stdout, flush=True)
        say(f"open that in a browser; Ctrl-C stops the run, which is in {launch.folder.path}")

    def tell_results() -> None:
        attendant.wait()
        if told.acquire(blocking=False):
            if as_json:
                print_json(launch.gather().summary)
            print(launch.log_path.read_text(), end="", file=sys.stderr if as_json else sys.stdout, flush=True)

    def when_over() -> None:
        tell_results()
        say("the page stays until Ctrl-C")

    show_run(launch, sockets, announce, when_over)
    if launch.is_attended:
        attendant.terminate()
    tell_results()
    return abs(attendant.returncode)


def show_network(network: "StatusClient", sockets: list[socket]) -> None:
    from lmsnet.web.network_feed import NetworkFeed
    from lmsnet.web.server import serve

    serve(NetworkFeed(network, "Live sensors"), sockets, None, announce_view)


def announce_view(address: str) -> None:
    print(address, flush=True)
    say("open that in a browser; Ctrl-C ends only the view")
