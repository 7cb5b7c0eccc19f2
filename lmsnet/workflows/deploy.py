"""Makes the hosts match their file, for good: installs, starts, changes and takes away their units."""

import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from lmsnet.basics.validation import read_toml, validate
from lmsnet.experiment.definition import Experiment, parse_setting
from lmsnet.sensor.options import parse_lags
from lmsnet.store.trust import damage_named
from lmsnet.workflows.unit_files import GRAPH_NOTE, DeploymentSpec, addresses_of
from lmsnet_deploy import on_host
from lmsnet_deploy.checks import examine_all
from lmsnet_deploy.deployment_state import COMMANDS, DefaultGraph, DeploymentState, HostRecord
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.install import install
from lmsnet_deploy.on_host import services
from lmsnet_deploy.ssh import RemoteFailure, Ssh, Unreachable, in_parallel, naming_host
from lmsnet_node.errors import BadInput, require
from lmsnet_node.forecasting.horizons import parse_horizons
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.runtime.addresses import Address
from lmsnet_node.runtime.files import write_whole
from lmsnet_node.runtime.keys import Key

FREE_IT = "to free a host, run `lmsnet hosts remove` on a new hosts file that lists only that host"
NO_LINGER = "its nodes will stop at the next logout or reboot; run there: sudo loginctl enable-linger $USER"


def load_hosts(path: Path) -> Hosts:
    """Read and check a hosts file. Its `ssh_config` is relative to the file, and is made absolute."""
    raw = read_toml(path)
    if isinstance(config := raw.get("ssh_config"), str):
        raw["ssh_config"] = str(path.parent.absolute() / Path(config).expanduser())
        require(Path(raw["ssh_config"]).exists(), f"{path}: ssh_config names {raw['ssh_config']}, which does not exist")
    return validate(Hosts, raw, str(path), {"host": Host})


def require_ready(hosts: Hosts) -> None:
    """Raise BadInput, with every failure and its fix, unless all hosts can run this build."""
    failures = [text for host in examine_all(hosts) for text in host.failures()]
    require(not failures, "\n".join(failures))


def key_beside(hosts_file: Path) -> Path:
    """Return the path of the deployment's key on this workstation."""
    return hosts_file.with_name(services.KEY)


def _state_path(hosts_file: Path) -> Path:
    return hosts_file.with_suffix(".deployed.json")


def _read_state(hosts_file: Path) -> DeploymentState:
    path = _state_path(hosts_file)
    with damage_named(path):
        return msgspec.json.decode(path.read_bytes(), type=DeploymentState) if path.exists() else DeploymentState()


def deployed_addresses(hosts_file: Path) -> dict[NodeId, Address]:
    """Return the members' addresses as of the last deployment from here, or else as the file would place them."""
    hosts = load_hosts(hosts_file)
    state = _read_state(hosts_file)
    if state.hosts:
        hosts = replace(hosts, host=state.hosts)
    members = hosts.default_nodes()
    if state.has_coordinator:
        members.append(COORDINATOR)
    return addresses_of(hosts, members)


def spec_of(options: dict[str, str], settings: dict[str, str]) -> DeploymentSpec:
    """Return what to deploy, from the options of the command line and the texts of its `--set`."""
    experiment = Experiment.load(options["experiment"]) if "experiment" in options else Experiment()
    for key, text in settings.items():
        experiment = experiment.set(*parse_setting(f"{key}={text}"))
    return DeploymentSpec(experiment, options.get("method"), options.get("reader"), options.get("output_command"))


def as_settings(
    target: str | None, time: str | None, inputs: Sequence[str], horizon: str | None, settings: Sequence[str]
) -> dict[str, str]:
    """Return these options as `--set` would spell them, by key. One that is empty stays empty, and so is dropped."""
    spelt = {}
    if target is not None:
        spelt["data.target"] = _as_toml(target) if target else ""
    if lags_by_column := parse_lags(inputs):
        entries = [f"{_as_toml(column)} = {lags}" for column, lags in lags_by_column.items()]
        spelt["data.inputs"] = "{" + ", ".join(entries) + "}"
    if time is not None:
        spelt["data.time"] = _as_toml(time.split(",")) if time else ""
    if horizon is not None:
        spelt["data.horizons"] = _as_toml(parse_horizons(horizon)) if horizon else ""
    for setting in settings:
        key, _ = parse_setting(setting)
        spelt[key] = setting.partition("=")[2]
    return spelt


def _as_toml(value: str | Sequence[int | str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _with_absolute_positions(settings: dict[str, str]) -> dict[str, str]:
    """Return the settings with the full path of any file of positions, as they may next be used from another folder."""
    changed = dict(settings)
    for key in settings.keys() & {"positions", "network.positions"}:
        _, value = parse_setting(f"{key}={settings[key]}")
        if value and isinstance(value, str):
            changed[key] = _as_toml(str(Path(value).absolute()))
    return changed


def _updated(earlier: dict[str, str], given: dict[str, str]) -> dict[str, str]:
    """Return the earlier values with the given ones in their place, less any that are now empty."""
    return {key: value for key, value in (earlier | given).items() if value}


class Deployment:
    """The permanent deployment of one hosts file. Making one reads what each host has.

    One host's trouble does not hold up the others, and is listed in `failures`, by the host's place.
    """

    def __init__(self, hosts_file: Path, say: Callable[[str], None]) -> None:
        self._file = hosts_file
        self._hosts = load_hosts(hosts_file)
        self._say = say
        self.failures: dict[tuple[str, str], str] = {}
        self._local = _read_state(hosts_file)  # as this workstation last left it
        self._state = self._local  # the one that is being deployed
        self._found = in_parallel(self._read, self._hosts.host)
        self._copies = [  # of the state, on the hosts where a deployment runs
            (host, found.deployment)
            for host, found in zip(self._hosts.host, self._found, strict=True)
            if found.deployment
        ]

    def deploy(self, options: dict[str, str], settings: dict[str, str]) -> None:
        """Bring every host up to date. An option or setting that is not given stays, and an empty value drops it."""
        self._state = self._latest_state()
        self._require_no_host_unnamed()
        options = _updated(self._state.options, options)
        if "experiment" not in options:  # whose folder would be that of any file
            settings = _with_absolute_positions(settings)
        settings = _updated(self._state.settings, settings)
        spec = replace(spec_of(options, settings), default_graph=self._default_graph())
        hosts = self._state.placed(self._hosts, [found.ids for found in self._found], spec.fixed_ids())
        plan = spec.plan_for(hosts)
        for remark in spec.remarks(plan):
            self._say(remark)
        key = self._key()
        shared = spec.shared_files(plan) | {services.KEY: key.secret + "\n"}
        units = spec.units(plan, hosts, shared)

        self._state = replace(
            self._state.moved_on_to(hosts, plan.method.has_coordinator),
            options=options,
            settings=settings,
            default_graph=spec.default_graph,
            identity=self._state.identity or secrets.token_hex(8),
            key=key.fingerprint,
            retired_keys=sorted((self._retired_keys() | self._keys_in_use()) - {key.fingerprint}),
        )
        self._save_state()
        self._retire()
        if reachable := [host for host in hosts.host if host.place not in self.failures]:
            self.failures |= install(replace(hosts, host=reachable), self._say)

        def bring_up(index: int) -> None:
            host = hosts.host[index]
            record = _as_record(host.nodes, self._state.retired_keys, self._state)
            self._apply(host, shared | record, units[index])

        in_parallel(bring_up, range(len(hosts.host)))

    def remove(self) -> None:
        """Clear the hosts in the file, and no other. Models, ids and installations stay for a later deployment."""
        if self._local.serial:
            self._require_same_deployment(self._local)
        in_parallel(lambda pair: self._clear(*pair), zip(self._hosts.host, self._found, strict=True))
        places = {host.place for host in self._hosts.host}
        if others := [host.ssh for host in self._local.hosts if host.place not in places]:
            self._say(f"left {', '.join(others)} running, which {self._file} does not list")
        elif self._local.serial:
            self._state = self._local.without_commands()
            self._save_state()
            if self._local.options.keys() & set(COMMANDS):
                self._say(
                    "forgot --reader and --output-command, which may hold passwords; give them at the next deploy"
                )

    # Which deployment this is.

    def _latest_state(self) -> DeploymentState:
        """Return the newest state, here or on any host.

        Another workstation may have deployed since this one did. One that never has takes the deployment over.
        """
        states = [self._local, *(copy for _, copy in self._copies)]
        latest = max(states, key=lambda state: state.serial)
        self._require_same_deployment(self._local if self._local.serial else latest)
        return latest

    def _require_same_deployment(self, state: DeploymentState) -> None:
        foreign = [host.ssh for host, copy in self._copies if not state.is_same_deployment(copy, host)]
        require(not foreign, f"another deployment runs on {', '.join(foreign)}, so nothing was changed; {FREE_IT}")

    def _require_no_host_unnamed(self) -> None:
        """Refuse to take down a host that the file has never listed: only one that it has listed can have left it."""
        places = {host.place for host in self._hosts.host}
        ids = {node for found in self._found for node in found.ids}  # which a host keeps under a new name
        unnamed = [
            host.ssh
            for host in self._state.hosts
            if host.place not in places and not self._local.knows(host) and not ids.issuperset(host.nodes or ())
        ]
        require(
            not unnamed,
            f"the deployment on these hosts also runs on {', '.join(unnamed)}, which {self._file} has never listed, so "
            f"nothing was changed; to go on with that deployment, list them all; {FREE_IT}",
        )

    def _default_graph(self) -> DefaultGraph:
        """Return the default graph that the deployment has had until now, or else that of a new one."""
        if self._state.serial:
            return self._state.default_graph
        for host, found in zip(self._hosts.host, self._found, strict=True):
            if found.units and GRAPH_NOTE.format("nearest") not in self._read_unit(host, found.units[0]):
                return "ring"  # the units of an earlier release, which were copied by hand
        return "nearest"

    def _read_unit(self, host: Host, name: str) -> str:
        """Return the text of a unit on a host. Raise BadInput if that fails, since the graph would be a guess."""
        try:
            return Ssh(host, self._hosts.ssh_config).run("cat", f"{host.folder}/{name}").decode(errors="replace")
        except (Unreachable, RemoteFailure) as error:
            raise BadInput(naming_host(host, f"cannot read {name}, so nothing was changed: {error}")) from None

    # The key.

    def _retired_keys(self) -> set[str]:
        """Return the fingerprints of all keys that this workstation or any host knows to have been replaced."""
        return set(self._local.retired_keys).union(*(found.retired_keys for found in self._found))

    def _keys_in_use(self) -> set[str]:
        """Return the fingerprints of the keys that the deployment has had until now."""
        keys = {Key(found.key).fingerprint for found in self._found if found.key and found.deployment}
        if self._state.key:
            keys.add(self._state.key)
        return keys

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
        is_older = not self._state.key and 0 < self._local.serial < self._state.serial
        is_replaced = key.fingerprint in retired or (is_older and key.fingerprint not in self._keys_in_use())
        require(
            not is_replaced,
            f"{path} is a key that has been replaced, so nothing was changed; delete it, and deploy again",
        )
        return key

    # The hosts.

    def _call(self, host: Host, verb: str, wanted: services.Wanted | None = None) -> bytes | None:
        """Run `services.py` on a host, and return its line of JSON. Return None if the host fails, or has failed."""
        if host.place in self.failures:
            return None
        command = on_host.command(host.python, "services", verb, host.folder)
        try:
            output = Ssh(host, self._hosts.ssh_config).run(*command, stdin=json.dumps(wanted).encode())
        except (Unreachable, RemoteFailure) as error:
            self.failures[host.place] = naming_host(host, str(error))
            return None
        return output.splitlines()[0]

    def _read(self, host: Host) -> HostRecord:
        with damage_named(Path(f"{host.ssh}:{host.folder}/{services.RECORD}")):
            answer = self._call(host, "read")
            return msgspec.convert(json.loads(answer), HostRecord) if answer else HostRecord()

    def _apply(self, host: Host, files: dict[str, str], units: dict[str, str]) -> None:
        """Give a host these files, and exactly these units."""
        answer = self._call(host, "apply", services.Wanted(files=files, units=units))
        if not answer:
            return
        applied: services.Applied = json.loads(answer)
        for text in applied["done"]:
            self._say(f"{host.ssh}: {text}")
        if not applied["will_last"]:
            self.failures[host.place] = f"{host.ssh}: {NO_LINGER}"

    def _clear(self, host: Host, found: HostRecord) -> None:
        """Take away a host's units, its key, and its copy of the state, whose commands may hold passwords."""
        self._apply(host, _as_record(found.ids, found.retired_keys), units={})

    def _retire(self) -> None:
        """Clear the hosts that have left the file. This comes first, since one may be back under another name."""

        def retire(host: Host) -> None:
            found = self._read(host)
            if not found.deployment or self._state.is_same_deployment(found.deployment, host):
                self._clear(host, found)

        if not self._state.retired:
            return
        in_parallel(retire, self._state.retired)
        self._state.retired = [host for host in self._state.retired if host.place in self.failures]
        for host in self._state.retired:
            reason = self.failures.pop(host.place)  # it is no failure, as the next deployment tries again
            self._say(f"{host.ssh} has left the file, and may still run its nodes: {reason}")
        self._save_state()

    def _save_state(self) -> None:
        content = msgspec.json.format(msgspec.json.encode(self._state))
        write_whole(_state_path(self._file), content, mode=0o600)


def _as_record(
    nodes: list[NodeId] | None, retired_keys: list[str], state: DeploymentState | None = None
) -> dict[str, str]:
    """Return the file that a host keeps, by its name."""
    record = {"nodes": nodes, "retired_keys": retired_keys, "roster": state}
    return {services.RECORD: msgspec.json.encode(record).decode()}
