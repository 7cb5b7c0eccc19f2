"""The hosts file: which machines there are, and which members run on each."""

import re
from dataclasses import dataclass, field

from lmsnet_node.errors import require, require_range
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.runtime.addresses import BASE_PORT
from lmsnet_node.table import Table


@dataclass(frozen=True)
class Host(Table):
    ssh: str
    address: str | None = None
    nodes: list[int] | None = None
    dir: str = "lmsnet"  # in the home folder, unless absolute
    python: str = "python3"
    reader: str | None = None  # of a permanent deployment

    def __post_init__(self) -> None:
        for key in ("ssh", "dir", "python"):
            value = getattr(self, key)
            require(value.strip() and value.isprintable(), f"{key} is {value!r}; give one line of text")
        require(
            self.address is None or re.fullmatch(r"\w[\w.-]*", self.address, re.ASCII),
            f"address is {self.address!r}; give a host name or an IPv4 address, with no port",
        )

    @property
    def folder(self) -> str:
        """As a path that no command can take for an option."""
        return self.dir if self.dir.startswith("/") else "./" + self.dir.removeprefix("~/")

    @property
    def place(self) -> tuple[str, str]:
        """What tells it from other hosts."""
        return self.ssh, self.folder


@dataclass(frozen=True)
class Hosts(Table):
    host: list[Host] = field(default_factory=list)
    ssh_config: str | None = None
    base_port: int = BASE_PORT

    def __post_init__(self) -> None:
        require(self.host, 'there is no host; add a [[host]] table with ssh = "pi@pi1.local"')
        require_range("base_port", self.base_port, 1025, 64_000)
        placed = [node for host in self.host for node in host.nodes or []]
        for node in placed:
            require_range("an entry of nodes", node, 0)
            require(placed.count(node) == 1, f"node {node} is placed twice; list it under one host")
        places = [host.place for host in self.host]
        for place in places:
            require(places.count(place) == 1, f"the host {place[0]} is listed twice; merge the two tables")

    def place(self, members: list[NodeId]) -> list[list[NodeId]]:
        """Each host's members. Unplaced nodes go round-robin to the hosts that list none."""
        shares = [list(host.nodes or []) for host in self.host]
        for node in (node for share in shares for node in share):
            require(node in members, f"the hosts file places node {node}, which the experiment lacks; remove it")
        free = [share for share, host in zip(shares, self.host, strict=True) if host.nodes is None]
        placed = {COORDINATOR, *(node for share in shares for node in share)}
        for turn, node in enumerate(node for node in members if node not in placed):
            require(free, f"the hosts file places node {node} nowhere; add it to a host's nodes")
            free[turn % len(free)].append(node)
        if COORDINATOR in members:
            shares[0].append(COORDINATOR)
        return shares

    def default_nodes(self) -> list[NodeId]:
        """Without an experiment: the nodes that the file places, and one more for each host that lists none."""
        placed = [node for host in self.host for node in host.nodes or []]
        free = sum(host.nodes is None for host in self.host)
        return sorted(placed + [node for node in range(len(placed) + free) if node not in placed][:free])

    def port(self, member: NodeId) -> int:
        return self.base_port + member
