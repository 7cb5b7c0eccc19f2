"""The hosts file: which machines there are, and which members run on each."""

import re
from dataclasses import dataclass, field

from lmsnet_node.errors import require, require_range
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.runtime.addresses import BASE_PORT
from lmsnet_node.table import Table

DEPLOYMENT_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,31}", re.ASCII)  # it becomes part of the names of units and folders
# A name, any extras and any versions. pip would take anything else for an option, a path or a URL.
REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*(\[[\w., -]+\])? *([<>=!~]=?[\w.*+!<>=~, -]+)?", re.ASCII)


def _require_packages(packages: list[str]) -> None:
    for package in packages:
        require(
            REQUIREMENT.fullmatch(package),
            f'packages has {package!r}; give a name on PyPI, with or without versions, such as "scipy>=1.13"',
        )


@dataclass(frozen=True)
class Host(Table):
    """One [[host]] table. docs/lan.md describes the keys."""

    ssh: str
    address: str | None = None
    nodes: list[int] | None = None
    dir: str = "lmsnet"  # in the home folder, unless absolute
    python: str = "python3"
    reader: str | None = None  # of a permanent deployment
    sensor: str | None = None  # the name of that deployment's sensor here
    packages: list[str] = field(default_factory=list)  # beyond those of the whole file

    def __post_init__(self) -> None:
        for key in ("ssh", "dir", "python", "sensor"):
            value = getattr(self, key)
            is_one_line = value is None or (value.strip() and value.isprintable())
            require(is_one_line, f"{key} is {value!r}; give one line of text")
        require(
            self.address is None or re.fullmatch(r"\w[\w.-]*", self.address, re.ASCII),
            f"address is {self.address!r}; give a host name or an IPv4 address, with no port",
        )
        _require_packages(self.packages)

    @property
    def folder(self) -> str:
        """The host's `dir`, as a path that no command can take for an option."""
        return self.dir if self.dir.startswith("/") else "./" + self.dir.removeprefix("~/")

    @property
    def place(self) -> tuple[str, str]:
        """The login and the folder, which together tell this host from any other."""
        return self.ssh, self.folder

    @property
    def names(self) -> list[str]:
        """What a user may call the host, the most exact first: pi@pi1.local, pi1.local, pi1, and any `address`."""
        machine = self.ssh.rpartition("@")[2]
        names = [self.ssh, machine, machine.removesuffix(".local")]
        if self.address:
            names.append(self.address)
        return names


@dataclass(frozen=True)
class Hosts(Table):
    """A whole hosts file."""

    host: list[Host] = field(default_factory=list)
    ssh_config: str | None = None
    base_port: int = BASE_PORT
    name: str | None = None  # of a permanent deployment
    packages: list[str] = field(default_factory=list)  # for every host, beyond what a sensor needs

    def __post_init__(self) -> None:
        require(self.host, 'there is no host; add a [[host]] table with ssh = "pi@pi1.local"')
        require_range("base_port", self.base_port, 1025, 64_000)
        require(
            self.name is None or DEPLOYMENT_NAME.fullmatch(self.name),
            f"name is {self.name!r}; give up to 32 letters, digits, - and _, and begin with a letter or a digit",
        )
        _require_packages(self.packages)
        placed = self._listed_nodes()
        for node in placed:
            require_range("an entry of nodes", node, 0)
            require(placed.count(node) == 1, f"node {node} is placed twice; list it under one host")
        places = [host.place for host in self.host]
        for place in places:
            require(places.count(place) == 1, f"the host {place[0]} is listed twice; merge the two tables")

    def _listed_nodes(self) -> list[NodeId]:
        return [node for host in self.host for node in host.nodes or []]

    def place(self, members: list[NodeId]) -> list[list[NodeId]]:
        """Return each host's members.

        Nodes that the file does not place go round-robin to the hosts that list none, and the coordinator to the first.
        """
        listed = self._listed_nodes()
        for node in listed:
            require(node in members, f"the hosts file places node {node}, which the experiment lacks; remove it")
        shares = [list(host.nodes or []) for host in self.host]
        open_shares = [share for share, host in zip(shares, self.host, strict=True) if host.nodes is None]
        placed = {COORDINATOR, *listed}
        unplaced = [node for node in members if node not in placed]
        for turn, node in enumerate(unplaced):
            require(open_shares, f"the hosts file places node {node} nowhere; add it to a host's nodes")
            open_shares[turn % len(open_shares)].append(node)
        if COORDINATOR in members:
            shares[0].append(COORDINATOR)
        return shares

    def default_nodes(self) -> list[NodeId]:
        """Return the nodes to assume without an experiment: those listed, and one for each host that lists none."""
        listed = self._listed_nodes()
        open_hosts = sum(host.nodes is None for host in self.host)
        unused = [node for node in range(len(listed) + open_hosts) if node not in listed]
        return sorted(listed + unused[:open_hosts])

    def packages_of(self, host: Host) -> list[str]:
        """Return the packages that the file adds for a host, in a fixed order."""
        return sorted({*self.packages, *host.packages})

    def port(self, member: NodeId) -> int:
        return self.base_port + member
