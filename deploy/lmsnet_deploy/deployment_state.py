"""What is remembered of a permanent deployment: its options, and which ids run where.

It is kept beside the hosts file, and every host has a copy, so any workstation can take over.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Literal

from lmsnet_deploy.hosts import DEPLOYMENT_NAME, Host, Hosts
from lmsnet_node.errors import require
from lmsnet_node.graph import NodeId

COMMANDS = ("reader", "output_command")  # the options that are shell commands
DefaultGraph = Literal["ring", "nearest"]  # how nodes are linked if the user gives no graph


@dataclass
class DeploymentState:
    """One version of a deployment. The names of its fields are the keys of the stored files."""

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
    default_graph: DefaultGraph = "ring"  # fixed at the first deployment; records before release 0.3.0 lack it
    name: str = ""  # as the hosts file gives it
    label: str = ""  # in the names of its units: its name, or one that was chosen because it shares a host
    locked_out: list[str] = field(default_factory=list)  # the logins of hosts that have left, and lack the present key

    def __post_init__(self) -> None:
        require(not self.label or DEPLOYMENT_NAME.fullmatch(self.label), f"{self.label!r} is no name of a deployment")

    def knows(self, host: Host) -> bool:
        """Return whether the host is part of this deployment, or has yet to be cleared of it."""
        return any(known.place == host.place for known in (*self.hosts, *self.retired))

    def is_same_deployment(self, copy: "DeploymentState", host: Host) -> bool:
        """Return whether the copy that was found on a host is a version of this state."""
        if self.identity and copy.identity:
            return self.identity == copy.identity
        return self.knows(host) or copy == self

    def without_commands(self) -> "DeploymentState":
        """Return the next version, without the readers and output commands, which may hold passwords."""
        options = {name: value for name, value in self.options.items() if name not in COMMANDS}
        hosts = [replace(host, reader=None) for host in self.hosts]
        retired = [replace(host, reader=None) for host in self.retired]
        return replace(self, serial=self.serial + 1, options=options, hosts=hosts, retired=retired)

    def with_key(self, fingerprint: str, earlier_keys: set[str], holders: Sequence[Host]) -> "DeploymentState":
        """Return the state with this key, which goes to the `holders`. All of the `earlier_keys` but it are retired."""
        locked_out = set(self.locked_out)
        if fingerprint not in earlier_keys:
            locked_out.update(host.ssh for host in (*self.hosts, *self.retired))
        return replace(
            self,
            key=fingerprint,
            retired_keys=sorted(earlier_keys - {fingerprint}),
            locked_out=sorted(locked_out - {host.ssh for host in holders}),
        )

    def nodes_on(self, host: Host) -> list[NodeId]:
        return next((known.nodes or [] for known in self.hosts if known.place == host.place), [])

    def placed(self, hosts: Hosts, found: Sequence[list[NodeId] | None], wanted: list[NodeId] | None) -> Hosts:
        """Return the hosts, each with its nodes listed.

        `found` has the nodes that each host says it has, and `wanted` any fixed set of ids. The hosts file decides
        first, then this state, and then the host, which may have a new name or a cloned card.
        """
        shares = [list(host.nodes or []) for host in hosts.host]
        taken = {node for share in shares for node in share}
        open_hosts = [index for index, host in enumerate(hosts.host) if host.nodes is None]

        def is_available(node: NodeId) -> bool:
            return node not in taken and (not wanted or node in wanted)

        remembered = [self.nodes_on(host) for host in hosts.host]
        for claims in (remembered, found):
            for index in open_hosts:
                if not shares[index]:
                    shares[index] = list(filter(is_available, claims[index] or ()))
                    taken.update(shares[index])

        open_shares = [shares[index] for index in open_hosts]
        if wanted is None:
            unused_ids = (node for node in count(self.next_id) if node not in taken)
            unplaced = [next(unused_ids) for share in open_shares if not share]
        else:
            unplaced = sorted(set(wanted) - taken)
        if open_shares:
            for node in unplaced:
                min(open_shares, key=len).append(node)
        return replace(hosts, host=[replace(host, nodes=share) for host, share in zip(hosts.host, shares, strict=True)])

    def moved_on_to(self, hosts: Hosts, has_coordinator: bool) -> "DeploymentState":
        """Return the next version, which runs on these hosts and retires all others."""
        places = {host.place for host in hosts.host}
        highest_id = max((node for host in hosts.host for node in host.nodes or ()), default=-1)
        return replace(
            self,
            serial=self.serial + 1,
            hosts=hosts.host,
            retired=[host for host in (*self.hosts, *self.retired) if host.place not in places],
            next_id=max(self.next_id, highest_id + 1),
            has_coordinator=has_coordinator,
            name=hosts.name or "",
        )


@dataclass
class ForeignUnit:
    """A unit of lmsnet that the same login has enabled from another folder."""

    name: str
    folder: str
    ports: list[int]
    roster: DeploymentState | None = None  # the state of its deployment, unless the unit was copied by hand


@dataclass
class HostRecord:
    """What earlier deployments have left on one host."""

    units: list[str] = field(default_factory=list)
    key: str = ""
    nodes: list[NodeId] | None = None
    roster: DeploymentState | None = None  # the host's copy of the state, under its key in the stored file
    retired_keys: list[str] = field(default_factory=list)
    password: str = ""  # for the MQTT broker
    foreign_units: list[ForeignUnit] = field(default_factory=list)
    foreign_ports: list[int] = field(default_factory=list)  # on which the programs of other users listen

    @property
    def deployment(self) -> DeploymentState | None:
        """The state of the deployment that runs here, if one does."""
        return self.roster if self.units else None

    @property
    def ids(self) -> list[NodeId]:
        """The nodes that the host has. Units that were copied by hand have no record, so their names must tell."""
        names = (re.fullmatch(r"lmsnet-(?:.+-)?node-(\d+)\.service", name) for name in self.units)
        return self.nodes or [int(name[1]) for name in names if name]
