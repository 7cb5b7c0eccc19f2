"""The files of a deployment on the workstation: the hosts file, and the record and the key beside it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from lmsnet.basics.validation import read_toml, validate
from lmsnet.store.trust import damage_named
from lmsnet.workflows.unit_files import addresses_of
from lmsnet_deploy.deployment_state import DeploymentState
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.on_host.services import KEY
from lmsnet_node.errors import BadInput, require
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.runtime.addresses import Address
from lmsnet_node.runtime.files import write_whole
from lmsnet_node.runtime.keys import Key

RECORD_SUFFIX = ".deployed.json"
OWN_KEY_SUFFIX = ".deployed.key"


def load_hosts(path: Path) -> Hosts:
    """Read and check a hosts file.

    Its `ssh_config` is relative to the file, and is made absolute. Its `name` decides the default `dir`.
    """
    raw = read_toml(path)
    if isinstance(config := raw.get("ssh_config"), str):
        raw["ssh_config"] = str(path.parent.absolute() / Path(config).expanduser())
        require(Path(raw["ssh_config"]).exists(), f"{path}: ssh_config names {raw['ssh_config']}, which does not exist")
    hosts = validate(Hosts, raw, str(path), {"host": Host})
    if not hosts.name:
        return hosts
    tables = [{"dir": f"lmsnet-{hosts.name}"} | table for table in raw["host"]]
    return validate(Hosts, raw | {"host": tables}, str(path), {"host": Host})


def read_state(hosts_file: Path) -> DeploymentState:
    """Return the deployment as this workstation last left it. Its serial is 0 if there is no record."""
    path = hosts_file.with_suffix(RECORD_SUFFIX)
    with damage_named(path):
        return msgspec.json.decode(path.read_bytes(), type=DeploymentState) if path.exists() else DeploymentState()


def save_state(hosts_file: Path, state: DeploymentState) -> None:
    content = msgspec.json.format(msgspec.json.encode(state))
    write_whole(hosts_file.with_suffix(RECORD_SUFFIX), content, mode=0o600)


def states_beside(hosts_file: Path) -> dict[Path, DeploymentState]:
    """Return the records of the other hosts files in the same folder, by those files. Damaged ones are left out."""
    states = {}
    for path in sorted(hosts_file.parent.glob("*.toml")):
        if path.stem != hosts_file.stem and path.with_suffix(RECORD_SUFFIX).exists():
            with suppress(BadInput):
                states[path] = read_state(path)
    return states


def key_beside(hosts_file: Path) -> Path:
    """Return the path of the deployment's key on this workstation: a file of its own if it has one, or else lab.key."""
    own = hosts_file.with_suffix(OWN_KEY_SUFFIX)
    return own if own.exists() else hosts_file.with_name(KEY)


def place_for_key(hosts_file: Path, identity: str) -> Path:
    """Return where a deployment may write a key: to a file of its own, if lab.key belongs to another deployment."""
    path = key_beside(hosts_file)
    fingerprint = fingerprint_of(path)
    for other_file, other in states_beside(hosts_file).items():
        is_other = not identity or other.identity != identity
        may_be_its_key = not fingerprint or other.key in ("", fingerprint)  # release 0.1.0 did not note its key
        if is_other and may_be_its_key and key_beside(other_file) == path:
            return hosts_file.with_suffix(OWN_KEY_SUFFIX)
    return path


def fingerprint_of(path: Path) -> str:
    """Return the fingerprint of the key in a file, or "" if the file cannot be read."""
    with suppress(OSError, ValueError):
        return Key(path.read_text().strip()).fingerprint
    return ""


def deployed_addresses(hosts_file: Path) -> dict[NodeId, Address]:
    """Return the members' addresses as of the last deployment from here, or else as the file would place them."""
    hosts = load_hosts(hosts_file)
    state = read_state(hosts_file)
    if state.hosts:
        hosts = replace(hosts, host=state.hosts)
    members = hosts.default_nodes()
    if state.has_coordinator:
        members.append(COORDINATOR)
    return addresses_of(hosts, members)
