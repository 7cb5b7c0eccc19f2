"""What is remembered of a permanent deployment: its options, and which ids run where.

It is kept beside the hosts file, and every host has a copy, so any workstation can take over.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_node.graph import NodeId

COMMANDS = ("reader", "output_command")


@dataclass
class DeploymentState:
    serial: int = 0  # the highest is the latest
    options: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)  # of --set, as typed
    hosts: list[Host] = field(default_factory=list)  # each with its nodes
    retired: list[Host] = field(default_factory=list)  # whose units are still to be taken away
    next_id: int = 0  # ids are not used again, as neighbours remember who was removed
    has_coordinator: bool = False
    identity: str = ""  # tells this deployment from any other; release 0.1.0 gave none
    key: str = ""  # the fingerprint of the present key
    retired_keys: list[str] = field(default_factory=list)  # those of earlier keys, which must never come back

    def knows(self, host: Host) -> bool:
        return any(known.place == host.place for known in (*self.hosts, *self.retired))

    def is_same_deployment(self, copy: "DeploymentState", host: Host) -> bool:
        """Return whether the copy that was found on a host is a version of this roster."""
        if self.identity and copy.identity:
            return self.identity == copy.identity
        return self.knows(host) or copy == self

    def without_commands(self) -> "DeploymentState":
        """Commands may hold passwords."""
        options = {name: value for name, value in self.options.items() if name not in COMMANDS}
        hosts, retired = ([replace(host, reader=None) for host in each] for each in (self.hosts, self.retired))
        return replace(self, serial=self.serial + 1, options=options, hosts=hosts, retired=retired)

    def nodes_on(self, host: Host) -> list[NodeId]:
        return next((known.nodes or [] for known in self.hosts if known.place == host.place), [])

    def placed(self, hosts: Hosts, found: Sequence[list[NodeId] | None], wanted: list[NodeId] | None) -> Hosts:
        """Gives every host its nodes. `found` has those that each host says it has, and `wanted` any fixed set of ids.

        The hosts file decides first, then this roster, then the host, which may have a new name or a cloned card.
        """
        shares = [list(host.nodes or []) for host in hosts.host]
        free = [at for at, host in enumerate(hosts.host) if host.nodes is None]
        for claims in ([self.nodes_on(host) for host in hosts.host], found):
            for at in free:
                taken = {node for share in shares for node in share}
                shares[at] = shares[at] or [k for k in claims[at] or () if k not in taken and k in (wanted or [k])]
        taken = {node for share in shares for node in share}
        if wanted is None:
            unused = (k for k in range(self.next_id, self.next_id + len(taken) + len(free)) if k not in taken)
            wanted = [next(unused) for at in free if not shares[at]]
        for node in sorted(set(wanted) - taken) if free else ():
            min((shares[at] for at in free), key=len).append(node)
        return replace(hosts, host=[replace(host, nodes=share) for host, share in zip(hosts.host, shares, strict=True)])

    def moved_on_to(self, hosts: Hosts, has_coordinator: bool) -> "DeploymentState":
        places = {host.place for host in hosts.host}
        retired = [host for host in (*self.hosts, *self.retired) if host.place not in places]
        next_id = max([self.next_id, *(node + 1 for host in hosts.host for node in host.nodes or ())])
        changes = {"hosts": hosts.host, "retired": retired, "next_id": next_id, "has_coordinator": has_coordinator}
        return replace(self, serial=self.serial + 1, **changes)  # type: ignore[arg-type]


@dataclass
class HostRecord:
    """What earlier deployments have left on one host."""

    units: list[str] = field(default_factory=list)
    key: str = ""
    nodes: list[NodeId] | None = None
    roster: DeploymentState | None = None
    retired_keys: list[str] = field(default_factory=list)

    @property
    def deployment(self) -> DeploymentState | None:
        """The roster of the deployment that runs here, if one does."""
        return self.roster if self.units else None

    @property
    def ids(self) -> list[NodeId]:
        """Units that were copied by hand come with no record, so their names have to tell."""
        names = (re.fullmatch(r"lmsnet-node-(\d+)\.service", name) for name in self.units)
        return self.nodes or [int(name[1]) for name in names if name]
