"""Finds out which deployment runs on the hosts of a file, and sends them requests. Every command on one begins here."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from lmsnet.store.trust import damage_named
from lmsnet.workflows.deployment_files import load_hosts, read_state
from lmsnet_deploy import on_host
from lmsnet_deploy.deployment_state import DeploymentState, HostRecord
from lmsnet_deploy.hosts import Host
from lmsnet_deploy.on_host import services
from lmsnet_deploy.ssh import RemoteFailure, Ssh, Unreachable, in_parallel, naming_host
from lmsnet_node.errors import require
from lmsnet_node.graph import NodeId

FREE_IT = "to free a host, run `lmsnet hosts remove` on a new hosts file that lists only that host"
SHARE_IT = 'to share one, give this hosts file a name = "..." and a base_port of its own'
NO_LINGER = "its nodes will stop at the next logout or reboot; run there: sudo loginctl enable-linger $USER"


class DeployedHosts:
    """The hosts of one file, with what earlier deployments have left on them. Making one reads every host.

    One host's trouble does not hold up the others, and is listed in `failures`, by the host's place.
    """

    def __init__(self, hosts_file: Path, say: Callable[[str], None]) -> None:
        self.file = hosts_file
        self.hosts = load_hosts(hosts_file)
        self.say = say
        self.failures: dict[tuple[str, str], str] = {}
        self.local = read_state(hosts_file)  # as this workstation last left it
        self.found = in_parallel(self.read, self.hosts.host)
        # The copies of the state, on the hosts where a deployment runs.
        self.copies = [(host, found.deployment) for host, found in self.each() if found.deployment]

    def each(self) -> list[tuple[Host, HostRecord]]:
        """Return each host of the file, with what was found on it."""
        return list(zip(self.hosts.host, self.found, strict=True))

    # Which deployment this is.

    def latest_state(self) -> DeploymentState:
        """Return the newest state, here or on any host. Raise BadInput if a host runs another deployment.

        Another workstation may have deployed since this one did. One that never has takes the deployment over.
        """
        states = [self.local, *(copy for _, copy in self.copies)]
        latest = max(states, key=lambda state: state.serial)
        self.require_no_other_deployment(self.local if self.local.serial else latest)
        return latest

    def existing_state(self) -> DeploymentState:
        """Return the newest state, and raise BadInput if there is none."""
        state = self.latest_state()
        lack = f"found no deployment of {self.file}, here or on its hosts; make one with `lmsnet hosts deploy`"
        if self.failures:
            lack = (
                f"there is no record of a deployment of {self.file} here, and the hosts above could not be asked for "
                "theirs; try again when they answer"
            )
        require(state.serial, "\n".join([*self.failures.values(), lack]))
        return state

    def require_no_other_deployment(self, state: DeploymentState) -> None:
        """Raise BadInput if a host runs another deployment than this one, in the folder that the file gives it.

        With no record to go by, only a name in the hosts file can tell.
        """
        foreign = []
        for host, copy in self.copies:
            has_other_name = self.hosts.name and not self.local.serial and copy.label != self.hosts.name
            if has_other_name or (state.serial and not state.is_same_deployment(copy, host)):
                foreign.append(host.ssh)
        require(
            not foreign,
            f"another deployment runs on {', '.join(foreign)}, so nothing was changed; {SHARE_IT}; {FREE_IT}",
        )

    def unlisted(self, state: DeploymentState) -> list[Host]:
        """Return the hosts of a state that the file does not list, under their old names or under new ones."""
        places = {host.place for host in self.hosts.host}
        ids = {node for found in self.found for node in found.ids}  # which a host keeps under a new name
        return [host for host in state.hosts if host.place not in places and not ids.issuperset(host.nodes or ())]

    def require_no_host_unnamed(self, state: DeploymentState) -> None:
        """Refuse to cut off a host that the file has never listed: only one that it has listed can have left it."""
        unnamed = [host.ssh for host in self.unlisted(state) if not self.local.knows(host)]
        require(
            not unnamed,
            f"the deployment on these hosts also runs on {', '.join(unnamed)}, which {self.file} has never listed, so "
            f"nothing was changed; to go on with that deployment, list them all; {FREE_IT}",
        )

    # Requests.

    def call(self, host: Host, verb: str, request: object = None) -> bytes | None:
        """Run `services.py` on a host, and return its line of JSON. Return None if the host fails, or has failed.

        The request goes on ssh's standard input, so it may hold secrets.
        """
        if host.place in self.failures:
            return None
        command = on_host.command(host.python, "services", verb, host.folder)
        try:
            output = Ssh(host, self.hosts.ssh_config).run(*command, stdin=json.dumps(request).encode())
        except (Unreachable, RemoteFailure) as error:
            self.failures[host.place] = naming_host(host, str(error))
            return None
        return output.splitlines()[0]

    def read(self, host: Host) -> HostRecord:
        """Return what is on a host, or an empty record if it fails."""
        with damage_named(Path(f"{host.ssh}:{host.folder}/{services.RECORD}")):
            answer = self.call(host, "read")
            return msgspec.convert(json.loads(answer), HostRecord) if answer else HostRecord()

    def carry_out(self, host: Host, verb: str, request: object) -> None:
        """Send a request whose answer lists what the host has done, and tell the user that."""
        if answer := self.call(host, verb, request):
            self._tell(host, json.loads(answer))

    def apply(self, host: Host, files: dict[str, str], units: dict[str, str]) -> None:
        """Give a host these files, and exactly these units."""
        answer = self.call(host, "apply", services.Wanted(files=files, units=units))
        if not answer:
            return
        applied: services.Applied = json.loads(answer)
        self._tell(host, applied["done"])
        if not applied["will_last"]:
            self.failures[host.place] = f"{host.ssh}: {NO_LINGER}"

    def clear(self, host: Host, found: HostRecord) -> None:
        """Take away a host's units, its secrets, and its copy of the state, whose commands may hold passwords."""
        self.apply(host, as_record(found.ids, found.retired_keys), units={})

    def _tell(self, host: Host, done: Sequence[str]) -> None:
        for text in done:
            self.say(f"{host.ssh}: {text}")


def as_record(
    nodes: list[NodeId] | None, retired_keys: list[str], state: DeploymentState | None = None
) -> dict[str, str]:
    """Return the file that a host keeps, by its name."""
    record = {"nodes": nodes, "retired_keys": retired_keys, "roster": state}
    return {services.RECORD: msgspec.json.encode(record).decode()}
