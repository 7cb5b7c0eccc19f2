"""Makes the hosts match their file, for good: installs, starts, changes and takes away their units."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from lmsnet.experiment.definition import Experiment, parse_setting
from lmsnet.store.inspection import reading
from lmsnet.workflows.hosts_file import load_hosts
from lmsnet.workflows.node_options import parse_lags
from lmsnet.workflows.unit_files import Blueprint, addresses_of
from lmsnet_deploy import services
from lmsnet_deploy.hosts import Host
from lmsnet_deploy.install import install
from lmsnet_deploy.roster import Roster
from lmsnet_deploy.site import Unreachable
from lmsnet_deploy.ssh import RemoteFailure, Ssh, in_parallel
from lmsnet_node.errors import require
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.runtime.addresses import Address
from lmsnet_node.runtime.files import write_whole
from lmsnet_node.runtime.keys import Key
from lmsnet_node.runtime.process import MODEL_SETTINGS

NOTHING: dict[str, Any] = {"files": {}, "units": {}}


def key_beside(hosts_file: Path) -> Path:
    return hosts_file.with_name(services.KEY)


def _roster_path(hosts_file: Path) -> Path:
    return hosts_file.with_suffix(".deployed.json")


def _read_roster(hosts_file: Path) -> Roster:
    with reading(path := _roster_path(hosts_file)):
        return msgspec.json.decode(path.read_bytes(), type=Roster) if path.exists() else Roster()


def deployed_addresses(hosts_file: Path) -> dict[NodeId, Address]:
    """Of the last deployment from here, or else as the file would place the nodes."""
    hosts, roster = load_hosts(hosts_file), _read_roster(hosts_file)
    hosts = replace(hosts, host=roster.hosts or hosts.host)
    return addresses_of(hosts, hosts.default_nodes() + [COORDINATOR] * roster.has_coordinator)


def blueprint_of(options: dict[str, str], settings: dict[str, str]) -> Blueprint:
    experiment = Experiment.load(options["experiment"]) if "experiment" in options else Experiment()
    for key, value in (parse_setting(f"{key}={text}") for key, text in settings.items()):
        experiment = experiment.set(key, value)
    return Blueprint(experiment, *map(options.get, ("method", "reader", "output_command")))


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
        self._found = in_parallel(lambda host: self._call(host, "read") or {}, self._hosts.host)
        with reading(Path(services.RECORD)):
            copies = [msgspec.convert(found["roster"], Roster) for found in self._found if "roster" in found]
        self._roster = max([_read_roster(hosts_file), *copies], key=lambda roster: roster.serial)

    def _call(self, host: Host, verb: str, wanted: dict[str, Any] | None = None) -> Any:
        source, ssh = Path(services.__file__).read_text(), Ssh(host, self._hosts.ssh_config)
        try:
            if host.place not in self.failures:
                answer = ssh.run(host.python, "-I", "-c", source, verb, host.folder, stdin=json.dumps(wanted).encode())
                return json.loads(answer.splitlines()[0])
        except (Unreachable, RemoteFailure) as error:
            self.failures[host.place] = str(error) if host.ssh in str(error) else f"{host.ssh}: {error}"
        return None

    def _apply(self, host: Host, wanted: dict[str, Any]) -> bool:
        for text in (done := self._call(host, "apply", wanted)) or ():
            self._say(f"{host.ssh}: {text}")
        return done is not None

    def deploy(self, options: dict[str, str], settings: dict[str, str]) -> None:
        """What is not given stays as it was, and an empty value drops it."""
        kept = self._roster.options | options, self._roster.settings | settings
        options, settings = ({key: value for key, value in each.items() if value} for each in kept)
        blueprint = blueprint_of(options, settings)
        hosts = self._roster.placed(self._hosts, list(map(_nodes_in, self._found)), blueprint.fixed_ids())
        plan = blueprint.plan_for(hosts)
        shared = blueprint.shared_files(plan) | {services.KEY: self._key().secret + "\n"}
        units = blueprint.units(plan, hosts, shared)

        self._roster = replace(
            self._roster.moved_on_to(hosts, plan.method.has_coordinator), options=options, settings=settings
        )
        self._save_roster()
        self._retire()
        if reachable := [host for host in hosts.host if host.place not in self.failures]:
            self.failures |= install(replace(hosts, host=reachable), self._say)
        model, roster = {key: plan.agreement()[key] for key in MODEL_SETTINGS}, msgspec.to_builtins(self._roster)

        def bring_up(at: int) -> None:
            record = {services.RECORD: json.dumps({"nodes": hosts.host[at].nodes, "roster": roster})}
            self._apply(hosts.host[at], {"files": shared | record, "units": units[at], "model": model})

        in_parallel(bring_up, range(len(hosts.host)))

    def remove(self) -> None:
        """Models, ids and the installation stay, so a later deployment goes on from here."""
        self._roster = self._roster.moved_on_to(
            self._roster.placed(self._hosts, list(map(_nodes_in, self._found)), None), False
        )
        self._retire()
        in_parallel(lambda host: self._apply(host, NOTHING), self._hosts.host)

    def _retire(self) -> None:
        """First, since such a host may be back in the file under another name."""
        retired = self._roster.retired
        are_gone = in_parallel(lambda host: self._apply(host, NOTHING), retired)
        self._roster.retired = [host for host, is_gone in zip(retired, are_gone, strict=True) if not is_gone]
        for host in self._roster.retired:
            self._say(f"{host.ssh} has left the file, and may still run its nodes: {self.failures.pop(host.place)}")
        if retired:
            self._save_roster()

    def _save_roster(self) -> None:
        write_whole(_roster_path(self._file), msgspec.json.format(msgspec.json.encode(self._roster)))

    def _key(self) -> Key:
        """The one beside the hosts file. If there is none, that of the hosts, or else a new one."""
        if not (path := key_beside(self._file)).exists():
            theirs = next((found["key"] for found in self._found if found.get("key")), None)
            (Key(theirs) if theirs else Key.generate()).write(path)
            self._say(f"{'fetched' if theirs else 'made'} the key {path}")
        return Key.read(path)


def _nodes_in(found: dict[str, Any]) -> list[NodeId]:
    """By its record, or else by its units, as `hosts units` leaves no record."""
    named = [
        int(number[1])
        for name in found.get("units", ())
        if (number := re.fullmatch(r"lmsnet-node-(\d+)\.service", name))
    ]
    nodes = found.get("nodes", named)
    require(
        isinstance(nodes, list) and all(isinstance(k, int) for k in nodes),
        f"a host's {services.RECORD} is damaged; delete it",
    )
    return nodes
