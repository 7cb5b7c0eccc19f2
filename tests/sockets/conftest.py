"""Fixtures that start members by hand, each on a free port of loopback."""

import pytest

from lmsnet_node.graph import COORDINATOR
from support import free_ports


@pytest.fixture
def ports():
    """A free port for each id. The last one is the coordinator's, whose id is -1."""
    return free_ports(9)


@pytest.fixture
def start(spawn, ports):
    """Starts a member that lists these peers, and returns its process. `port` replaces the member's own."""

    def start(member, peers, *options, port=None, **pipes):
        command = ["lmsnet", "coordinator", "start"] if member == COORDINATOR else ["node", "start", "--id", member]
        wiring = ["--listen", f"127.0.0.1:{port or ports[member]}"]
        if peers:
            wiring += ["--peers", ",".join(f"{peer}=:{ports[peer]}" for peer in peers)]
        return spawn(*command, *wiring, *options, **pipes)

    return start
