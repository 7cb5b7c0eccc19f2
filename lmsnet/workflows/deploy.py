"""Makes the hosts match their file, for good: installs, starts, changes and takes away their units."""

import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from lmsnet.experiment.definition import Experiment, parse_setting
from lmsnet.sensor.options import parse_lags
from lmsnet.store.trust import reading
from lmsnet.workflows.hosts_file import load_hosts
from lmsnet.workflows.unit_files import DeploymentSpec, addresses_of
from lmsnet_deploy import on_host
from lmsnet_deploy.deployment_state import COMMANDS, DeploymentState, HostRecord
from lmsnet_deploy.hosts import Host
from lmsnet_deploy.install import install
from lmsnet_deploy.on_host import services
from lmsnet_deploy.site import Unreachable
from lmsnet_deploy.ssh import RemoteFailure, Ssh, in_parallel
from lmsnet_node.errors import require
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.runtime.addresses import Address
from lmsnet_node.runtime.files import write_whole
from lmsnet_node.runtime.keys import Key

FREE_IT = "to free a host, run `lmsnet hosts remove` on a new hosts file that lists only that host"
NO_LINGER = "its nodes will stop at the next logout or reboot; run there: sudo loginctl enable-linger $USER"


def key_beside(hosts_file: Path) -> Path:
    return hosts_file.with_name(services.KEY)


def _roster_path(hosts_file: Path) -> Path:
    return hosts_file.with_suffix(".deployed.json")


def _read_roster(hosts_file: Path) -> DeploymentState:
    with reading(path := _roster_path(hosts_file)):
        return msgspec.json.decode(path.read_bytes(), type=DeploymentState) if path.exists() else DeploymentState()


def deployed_addresses(hosts_file: Path) -> dict[NodeId, Address]:
    """Of the last deployment from here, or else as the file would place the nodes."""
    hosts, roster = load_hosts(hosts_file), _read_roster(hosts_file)
    hosts = replace(hosts, host=roster.hosts or hosts.host)
    return addresses_of(hosts, hosts.default_nodes() + [COORDINATOR] * roster.has_coordinator)


def spec_of(options: dict[str, str], settings: dict[str, str]) -> DeploymentSpec:
    experiment = Experiment.load(options["experiment"]) if "experiment" in options else Experiment()
    for key, value in (parse_setting(f"{key}={text}") for key, text in settings.items()):
        experiment = experiment.set(key, value)
    return DeploymentSpec(experiment, *map(options.get, ("method", "reader", "output_command")))


def as_settings(target: str | None, time: str | None, inputs: Sequence[str], settings: Sequence[str]) -> dict[str, str]:
    """As `--set` would spell them."""
    lags = ", ".join(
        f"{json.dumps(column, ensure_ascii=False)} = {lags}" for column, lags in parse_lags(inputs).items()
    )
    spelt = {
        "data.target": target and json.dumps(target, ensure_ascii=False),
        "data.inputs": f"{{{lags}}}" if lags else None,
    }
    spelt["data.time"] = time and json.dumps(time.split(","), ensure_ascii=False)
    given = {parse_setting(text)[0]: text.partition("=")[2] for text in settings}
    return {key: text for key, text in spelt.items() if text is not None} | given


class Deployment:
    """One host's trouble does not hold up the others, and is listed in `failures`."""

    def __init__(self, hosts_file: Path, say: Callable[[str], None]) -> None:
        self._file, self._hosts, self._say = hosts_file, load_hosts(hosts_file), say
        self.failures: dict[tuple[str, str], str] = {}
        self._local = self._roster = _read_roster(hosts_file)
        self._found = in_parallel(self._read, self._hosts.host)
        self._copies = [
            (host, found.deployment)
            for host, found in zip(self._hosts.host, self._found, strict=True)
            if found.deployment
        ]

    def deploy(self, options: dict[str, str], settings: dict[str, str]) -> None:
        """What is not given stays as it was, and an empty value drops it."""
        self._roster = self._latest_roster()
        self._require_no_host_unnamed()
        kept = self._roster.options | options, self._roster.settings | settings
        options, settings = ({key: value for key, value in each.items() if value} for each in kept)
        spec = spec_of(options, settings)
        hosts = self._roster.placed(self._hosts, [found.ids for found in self._found], spec.fixed_ids())
        plan = spec.plan_for(hosts)
        key = self._key()
        shared = spec.shared_files(plan) | {services.KEY: key.secret + "\n"}
        units = spec.units(plan, hosts, shared)

        self._roster = replace(
            self._roster.moved_on_to(hosts, plan.method.has_coordinator),
            options=options,
            settings=settings,
            identity=self._roster.identity or secrets.token_hex(8),
            key=key.fingerprint,
            retired_keys=sorted((self._retired_keys() | self._keys_in_use()) - {key.fingerprint}),
        )
        self._save_roster()
        self._retire()
        if reachable := [host for host in hosts.host if host.place not in self.failures]:
            self.failures |= install(replace(hosts, host=reachable), self._say)

        def bring_up(at: int) -> None:
            record = _as_record(hosts.host[at].nodes, self._roster.retired_keys, self._roster)
            self._apply(hosts.host[at], shared | record, units[at])

        in_parallel(bring_up, range(len(hosts.host)))

    def remove(self) -> None:
        """Clear the hosts in the file, and no other. Models, ids and installations stay for a later deployment."""
        if self._local.serial:
            self._require_same_deployment(self._local)
        in_parallel(lambda at: self._clear(self._hosts.host[at], self._found[at]), range(len(self._found)))
        places = {host.place for host in self._hosts.host}
        if others := [host.ssh for host in self._local.hosts if host.place not in places]:
            self._say(f"left {', '.join(others)} running, which {self._file} does not list")
        elif self._local.serial:
            self._roster = self._local.without_commands()
            self._save_roster()
            if self._local.options.keys() & set(COMMANDS):
                self._say(
                    "forgot --reader and --output-command, which may hold passwords; give them at the next deploy"
                )

    # Which deployment this is.

    def _latest_roster(self) -> DeploymentState:
        """Another workstation may have deployed since this one did. One that never has takes the deployment over."""
        rosters = [self._local, *(copy for _, copy in self._copies)]
        latest = max(rosters, key=lambda roster: roster.serial)
        self._require_same_deployment(self._local if self._local.serial else latest)
        return latest

    def _require_same_deployment(self, roster: DeploymentState) -> None:
        foreign = [host.ssh for host, copy in self._copies if not roster.is_same_deployment(copy, host)]
        require(not foreign, f"another deployment runs on {', '.join(foreign)}, so nothing was changed; {FREE_IT}")

    def _require_no_host_unnamed(self) -> None:
        """A host has only left the file if the file has ever listed it."""
        places = {host.place for host in self._hosts.host}
        ids = {node for found in self._found for node in found.ids}  # which a host keeps under a new name
        unnamed = [
            host.ssh
            for host in self._roster.hosts
            if host.place not in places and not self._local.knows(host) and not ids.issuperset(host.nodes or ())
        ]
        require(
            not unnamed,
            f"the deployment on these hosts also runs on {', '.join(unnamed)}, which {self._file} has never listed, so "
            f"nothing was changed; to go on with that deployment, list them all; {FREE_IT}",
        )

    # The key.

    def _retired_keys(self) -> set[str]:
        return set(self._local.retired_keys).union(*(found.retired_keys for found in self._found))

    def _keys_in_use(self) -> set[str]:
        on_hosts = {Key(found.key).fingerprint for found in self._found if found.key and found.deployment}
        return on_hosts | ({self._roster.key} if self._roster.key else set())

    def _key(self) -> Key:
        """Return the key beside the hosts file. If there is none, fetch that of the hosts, or else make one."""
        path = key_beside(self._file)
        retired = self._retired_keys()
        if not path.exists():
            on_hosts = (Key(found.key) for found in self._found if found.key)
            theirs = next((key for key in on_hosts if key.fingerprint not in retired), None)
            (theirs or Key.generate()).write(path)
            self._say(f"{'fetched' if theirs else 'made'} the key {path}")
        key = Key.read(path)
        # Release 0.1.0 did not note retired keys. Then the sign is another key beside an older record.
        is_older = not self._roster.key and 0 < self._local.serial < self._roster.serial
        require(
            key.fingerprint not in retired and not (is_older and key.fingerprint not in self._keys_in_use()),
            f"{path} is a key that has been replaced, so nothing was changed; delete it, and deploy again",
        )
        return key

    # The hosts.

    def _call(self, host: Host, verb: str, wanted: dict[str, Any] | None = None) -> Any:
        ssh = Ssh(host, self._hosts.ssh_config)
        try:
            if host.place not in self.failures:
                answer = ssh.run(
                    *on_host.command(host.python, "services", verb, host.folder), stdin=json.dumps(wanted).encode()
                )
                return json.loads(answer.splitlines()[0])
        except (Unreachable, RemoteFailure) as error:
            self.failures[host.place] = str(error) if host.ssh in str(error) else f"{host.ssh}: {error}"
        return None

    def _read(self, host: Host) -> HostRecord:
        with reading(Path(f"{host.ssh}:{host.folder}/{services.RECORD}")):
            return msgspec.convert(self._call(host, "read") or {}, HostRecord)

    def _apply(self, host: Host, files: dict[str, str], units: dict[str, str]) -> None:
        if answer := self._call(host, "apply", {"files": files, "units": units}):
            for text in answer["done"]:
                self._say(f"{host.ssh}: {text}")
            if not answer["will_last"]:
                self.failures[host.place] = f"{host.ssh}: {NO_LINGER}"

    def _clear(self, host: Host, found: HostRecord) -> None:
        """Take away a host's units, its key, and its copy of the roster, whose commands may hold passwords."""
        self._apply(host, _as_record(found.ids, found.retired_keys), units={})

    def _retire(self) -> None:
        """Clear the hosts that have left the file. This comes first, since one may be back under another name."""

        def retire(host: Host) -> None:
            found = self._read(host)
            if not found.deployment or self._roster.is_same_deployment(found.deployment, host):
                self._clear(host, found)

        if retired := self._roster.retired:
            in_parallel(retire, retired)
            self._roster.retired = [host for host in retired if host.place in self.failures]
            for host in self._roster.retired:
                self._say(f"{host.ssh} has left the file, and may still run its nodes: {self.failures.pop(host.place)}")
            self._save_roster()

    def _save_roster(self) -> None:
        content = msgspec.json.format(msgspec.json.encode(self._roster))
        write_whole(_roster_path(self._file), content, mode=0o600)


def _as_record(
    nodes: list[NodeId] | None, retired_keys: list[str], roster: DeploymentState | None = None
) -> dict[str, str]:
    """Return the file that a host keeps, by its name."""
    record = {"nodes": nodes, "retired_keys": retired_keys, "roster": roster}
    return {services.RECORD: msgspec.json.encode(record).decode()}
