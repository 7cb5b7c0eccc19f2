"""Finds a deployment's key, changes it, and sees that a key which has been replaced never comes back."""

import secrets
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lmsnet.workflows.deployed_hosts import DeployedHosts, as_record
from lmsnet.workflows.deployment_files import fingerprint_of, key_beside, place_for_key, save_state
from lmsnet_deploy.deployment_state import DeploymentState
from lmsnet_deploy.hosts import Host
from lmsnet_deploy.on_host.services import KEY
from lmsnet_deploy.ssh import in_parallel
from lmsnet_node.errors import require
from lmsnet_node.runtime.files import write_whole
from lmsnet_node.runtime.keys import Key


def _retired_keys(deployed: DeployedHosts, state: DeploymentState) -> set[str]:
    """Return the fingerprints of all keys that this workstation or any host knows to have been replaced."""
    on_hosts = (found.retired_keys for found in deployed.found)
    return set(state.retired_keys).union(deployed.local.retired_keys, *on_hosts)


def _keys_in_use(deployed: DeployedHosts, state: DeploymentState) -> set[str]:
    """Return the fingerprints of the keys that the deployment has had until now."""
    keys = {Key(found.key).fingerprint for found in deployed.found if found.key and found.deployment}
    if state.key:
        keys.add(state.key)
    return keys


def earlier_keys(deployed: DeployedHosts, state: DeploymentState) -> set[str]:
    """Return the fingerprints of all keys that the deployment is known to have had."""
    return _retired_keys(deployed, state) | _keys_in_use(deployed, state)


def present_key(deployed: DeployedHosts, state: DeploymentState) -> Key:
    """Return the key beside the hosts file. If there is none, fetch that of the hosts, or else make one."""
    path = key_beside(deployed.file)
    retired = _retired_keys(deployed, state)
    in_use = _keys_in_use(deployed, state)
    is_unnoted = deployed.local.serial and not in_use  # release 0.1.0 did not note its key
    if fingerprint_of(path) not in in_use and not is_unnoted:
        path = place_for_key(deployed.file, state.identity)
    if not path.exists():
        on_hosts = (Key(found.key) for found in deployed.found if found.key)
        theirs = next((key for key in on_hosts if key.fingerprint not in retired), None)
        (theirs or Key.generate()).write(path)
        deployed.say(f"{'fetched' if theirs else 'made'} the key {path}")
    key = Key.read(path)
    # Release 0.1.0 did not note retired keys. Then the sign is another key beside an older record.
    is_older = not state.key and 0 < deployed.local.serial < state.serial
    is_replaced = key.fingerprint in retired or (is_older and key.fingerprint not in in_use)
    require(
        not is_replaced,
        f"{path} is a key that has been replaced, so nothing was changed; delete it, and run the command again",
    )
    return key


def rekey(deployed: DeployedHosts) -> None:
    """Make a new key, give it to the hosts in the file, and restart their nodes. Nothing else changes.

    The key is stored here before any host has it, so after an interruption `deploy` or another `rekey` puts all right.
    """
    state = deployed.existing_state()
    deployed.require_no_host_unnamed(state)
    replaced = earlier_keys(deployed, state)
    path = place_for_key(deployed.file, state.identity)
    if path.exists():
        replaced.add(fingerprint_of(path))
    key = Key.generate()
    write_whole(path, key.secret + "\n", mode=0o600)
    state = replace(state, serial=state.serial + 1, identity=state.identity or secrets.token_hex(8))
    state = state.with_key(key.fingerprint, replaced, holders=deployed.hosts.host)
    save_state(deployed.file, state)
    deployed.say(f"made the key {path}")

    def send(index: int) -> None:
        host = deployed.hosts.host[index]
        found = deployed.found[index]
        if found.deployment or (found.units and state.knows(host)):
            files = as_record(found.ids, state.retired_keys, state) | {KEY: key.secret + "\n"}
            deployed.carry_out(host, "update", files)
        elif found.ids and not found.units:  # it has been cleared, and needs only to know which keys to refuse
            retired = sorted({*found.retired_keys, *state.retired_keys})
            deployed.carry_out(host, "update", as_record(found.ids, retired))

    in_parallel(send, range(len(deployed.found)))
    for host in deployed.unlisted(state):
        deployed.say(f"{host.ssh} is no longer in {deployed.file}, so it is shut out; deploy links the others anew")
    for host in deployed.hosts.host:
        if host.place in deployed.failures:
            deployed.failures[host.place] += (
                f"\n{host.ssh} may still run with the old key, and is then cut off from the others; when it is back, "
                f"run `{_rekey_command(deployed.file)}` again; if it is lost, take it out of {deployed.file}"
            )


def offer_of_new_key(lost: Sequence[Host], hosts_file: Path | None, state: DeploymentState) -> str:
    """Return the warning that these hosts could not be cleared, with the command that shuts them out.

    `hosts_file` lists the whole deployment, or is None if that file is not known.
    """
    holders = ", ".join(host.ssh for host in lost)
    verb = "holds" if len(lost) == 1 else "hold"
    command = _rekey_command(hosts_file or Path("HOSTS"))
    offer = f"{holders} still {verb} the key, which lets anyone into the deployment; to change it, run `{command}`"
    if not hosts_file:
        offer += ", where HOSTS is the file of the whole deployment"
    if "mqtt_password_file" in state.options:
        offer += "; change the password at the MQTT broker too"
    return offer


def _rekey_command(hosts_file: Path) -> str:
    """Return the command that changes the key, as it would be typed into a shell."""
    name = f"./{hosts_file}" if str(hosts_file).startswith("-") else str(hosts_file)
    return shlex.join(["lmsnet", "hosts", "rekey", name])
