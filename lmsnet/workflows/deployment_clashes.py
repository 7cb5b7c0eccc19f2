"""Keeps a deployment's units, folders and ports apart from those of other deployments on the same hosts."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from lmsnet.workflows.deployed_hosts import DeployedHosts
from lmsnet.workflows.unit_files import Unit
from lmsnet_deploy.deployment_state import DeploymentState, ForeignUnit, HostRecord
from lmsnet_deploy.hosts import DEPLOYMENT_NAME, Hosts
from lmsnet_node.errors import BadInput, require

PORTS_APART = 100  # between the base ports that are suggested


def _units_of_others(found: HostRecord, state: DeploymentState) -> list[ForeignUnit]:
    """Return the units of other deployments on a host. This one has units in another folder too, if `dir` changes."""

    def is_ours(roster: DeploymentState | None) -> bool:
        if roster and roster.identity:
            return roster.identity == state.identity
        return roster is not None and any(map(state.knows, roster.hosts))

    return [unit for unit in found.foreign_units if not is_ours(unit.roster)]


def label_for(deployed: DeployedHosts, state: DeploymentState, identity: str) -> str:
    """Return the word that sets the names of a deployment's units apart, or "" if they need none.

    It is the name in the hosts file. A deployment with no name keeps its label, and a new one that shares a host with
    another is called after its folder, or else after its identity.
    """
    if deployed.hosts.name:
        return deployed.hosts.name
    if state.serial or any(found.units for found in deployed.found):
        return state.label
    others = [unit for found in deployed.found for unit in _units_of_others(found, state)]
    if not others:
        return ""
    label = PurePosixPath(deployed.hosts.host[0].folder).name.removeprefix("lmsnet-")
    is_taken = any(unit.name.startswith(f"lmsnet-{label}-") for unit in others)
    return label if DEPLOYMENT_NAME.fullmatch(label) and not is_taken else identity[:8]


def require_same_folders(hosts: Hosts, state: DeploymentState) -> None:
    """Refuse a new name if it moves the deployment to other folders, since its models would stay behind."""
    if (hosts.name or "") == state.name:
        return
    for host in hosts.host:
        earlier = [known.dir for known in state.hosts if known.ssh == host.ssh]
        if earlier and not state.knows(host):
            raise BadInput(
                f"the change of name would move {host.ssh} from {earlier[0]} to {host.dir} without its models, so "
                f'nothing was changed; add dir = "{earlier[0]}" to each host, or give a second deployment its own file'
            )


def require_no_clash(deployed: DeployedHosts, state: DeploymentState, units: Sequence[Sequence[Unit]]) -> None:
    """Raise BadInput if the name or a port of a unit is taken on its host. `units` has those of each host."""
    clashes = []
    for (host, found), own_units in zip(deployed.each(), units, strict=True):
        others = _units_of_others(found, state)
        folder_by_name = {other.name: other.folder for other in others}
        owner_by_port = dict.fromkeys(found.foreign_ports, "another user's program")
        owner_by_port |= {port: f"the deployment in {other.folder}" for other in others for port in other.ports}
        own_ports = {unit.port for unit in own_units}
        for unit in own_units:
            if unit.name in folder_by_name:
                clashes.append(
                    f"{host.ssh}: the unit {unit.name} belongs to the deployment in {folder_by_name[unit.name]}; "
                    f'give {deployed.file} a name = "..." of its own'
                )
            if unit.port in owner_by_port:
                clashes.append(
                    f"{host.ssh}: port {unit.port} belongs to {owner_by_port[unit.port]}; "
                    f"put base_port = {_free_base_port(deployed)} at the top of {deployed.file}"
                )
            for port in unit.metrics_ports:
                if port in owner_by_port or port in own_ports:
                    owner = owner_by_port.get(port, "a member of this deployment")
                    clashes.append(f"{host.ssh}: port {port} belongs to {owner}; give --metrics another")
    require(not clashes, "\n".join([*clashes, "nothing was changed"]))


def _free_base_port(deployed: DeployedHosts) -> int:
    """Return a base port near which no host has a port that is known to be taken."""
    taken = {port for found in deployed.found for port in found.foreign_ports}
    taken.update(port for found in deployed.found for unit in found.foreign_units for port in unit.ports)
    base = deployed.hosts.base_port + PORTS_APART
    while taken.intersection(range(base - 1, base + PORTS_APART - 1)):  # the coordinator's port is below the base
        base += PORTS_APART
    return base
