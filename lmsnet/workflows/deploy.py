"""Makes the hosts match their file, for good: installs, starts, changes and takes away their units."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lmsnet.workflows.deployed_hosts import DeployedHosts, as_record
from lmsnet.workflows.deployment_clashes import label_for, require_no_clash, require_same_folders
from lmsnet.workflows.deployment_files import save_state, states_beside
from lmsnet.workflows.deployment_key import earlier_keys, offer_of_new_key, present_key
from lmsnet.workflows.deployment_options import spec_of, updated, with_absolute_positions
from lmsnet.workflows.unit_files import GRAPH_NOTE
from lmsnet_deploy.checks import examine_all
from lmsnet_deploy.deployment_state import COMMANDS, DefaultGraph, DeploymentState
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.install import install
from lmsnet_deploy.on_host import services
from lmsnet_deploy.ssh import RemoteFailure, Ssh, Unreachable, in_parallel, naming_host
from lmsnet_node.errors import BadInput, require
from lmsnet_node.integrations.settings import IntegrationSettings


def require_ready(hosts: Hosts) -> None:
    """Raise BadInput, with every failure and its fix, unless all hosts can run this build."""
    failures = [text for host in examine_all(hosts) for text in host.failures()]
    require(not failures, "\n".join(failures))


def deploy(deployed: DeployedHosts, options: dict[str, str], settings: dict[str, str]) -> None:
    """Bring every host up to date. An option or setting that is not given stays, and an empty value drops it."""
    earlier = deployed.latest_state()
    if password_file := options.get("mqtt_password_file"):
        # The path is not repeated, since it may be the password itself, given by mistake.
        require(Path(password_file).exists(), "the file that --mqtt-password-file names does not exist")
    options = updated(earlier.options, options)
    if "experiment" not in options:  # whose folder would be that of any file
        settings = with_absolute_positions(settings)
    roll_out(deployed, replace(earlier, options=options, settings=updated(earlier.settings, settings)))


def roll_out(
    deployed: DeployedHosts, earlier: DeploymentState, before_start: Callable[[Host], None] = lambda host: None
) -> DeploymentState:
    """Deploy the options and settings of a state to the hosts of the file, and return the state that follows it.

    Whatever is refused is refused before anything changes. Each host is brought up as soon as it is installed, and
    `before_start` is called with it just before that.
    """
    deployed.require_no_host_unnamed(earlier)
    require_same_folders(deployed.hosts, earlier)
    identity = earlier.identity or secrets.token_hex(8)
    spec = replace(
        spec_of(earlier.options, earlier.settings),
        default_graph=_default_graph(deployed, earlier),
        label=label_for(deployed, earlier, identity),
    )
    hosts = earlier.placed(deployed.hosts, [found.ids for found in deployed.found], spec.fixed_ids())
    plan = spec.plan_for(hosts)
    for remark in spec.remarks(plan):
        deployed.say(remark)
    shared = spec.shared_files(plan)
    units = spec.units(plan, hosts, shared)
    require_no_clash(deployed, earlier, units)
    if password := _password(deployed, spec.sensor_options.integrations):
        shared[services.PASSWORD] = password + "\n"
    key = present_key(deployed, earlier)
    shared[services.KEY] = key.secret + "\n"

    state = earlier.moved_on_to(hosts, plan.method.has_coordinator)
    state = replace(state, default_graph=spec.default_graph, identity=identity, label=spec.label)
    state = state.with_key(key.fingerprint, earlier_keys(deployed, earlier), holders=hosts.host)
    save_state(deployed.file, state)
    state = _retire(deployed, state)

    def bring_up(host: Host) -> None:
        before_start(host)
        texts = {unit.name: unit.text for unit in units[hosts.host.index(host)]}
        deployed.apply(host, shared | as_record(host.nodes, state.retired_keys, state), texts)

    if reachable := [host for host in hosts.host if host.place not in deployed.failures]:
        deployed.failures.update(install(replace(hosts, host=reachable), deployed.say, bring_up))
    return state


def _password(deployed: DeployedHosts, settings: IntegrationSettings) -> str | None:
    """Return the broker's password, if there is one. A workstation that lacks its file takes that of the hosts."""
    path = settings.mqtt_password_file
    on_hosts = [found.password for found in deployed.found if found.password and found.deployment]
    if path and not path.exists() and on_hosts:
        return on_hosts[0].removesuffix("\n")
    return settings.read_password()


def _default_graph(deployed: DeployedHosts, state: DeploymentState) -> DefaultGraph:
    """Return the default graph that the deployment has had until now, or else that of a new one."""
    if state.serial:
        return state.default_graph
    for host, found in deployed.each():
        if found.units and GRAPH_NOTE.format("nearest") not in _read_unit(deployed.hosts, host, found.units[0]):
            return "ring"  # the units of an earlier release, which were copied by hand
    return "nearest"


def _read_unit(hosts: Hosts, host: Host, name: str) -> str:
    """Return the text of a unit on a host. Raise BadInput if that fails, since the graph would be a guess."""
    try:
        return Ssh(host, hosts.ssh_config).run("cat", f"{host.folder}/{name}").decode(errors="replace")
    except (Unreachable, RemoteFailure) as error:
        raise BadInput(naming_host(host, f"cannot read {name}, so nothing was changed: {error}")) from None


def _retire(deployed: DeployedHosts, state: DeploymentState) -> DeploymentState:
    """Clear the hosts that have left the file, and return the state with those that are still to be cleared.

    This comes before any host is brought up, since one may be back under another name.
    """

    def retire(host: Host) -> None:
        found = deployed.read(host)
        if not found.deployment or state.is_same_deployment(found.deployment, host):
            deployed.clear(host, found)

    if not state.retired:
        return state
    in_parallel(retire, state.retired)
    lost = [host for host in state.retired if host.place in deployed.failures]
    for host in lost:
        reason = deployed.failures.pop(host.place)  # it is no failure, as the next deployment tries again
        deployed.say(f"{host.ssh} has left the file, and may still run its nodes: {reason}")
    if holders := [host for host in lost if host.ssh not in state.locked_out]:
        deployed.say(offer_of_new_key(holders, deployed.file, state))
    state = replace(state, retired=lost)
    save_state(deployed.file, state)
    return state


def remove(deployed: DeployedHosts) -> None:
    """Clear the hosts in the file, and no other. Models, ids and installations stay for a later deployment."""
    local = deployed.local
    deployed.require_no_other_deployment(local)
    in_parallel(lambda pair: deployed.clear(*pair), deployed.each())
    places = {host.place for host in deployed.hosts.host}
    if others := [host.ssh for host in local.hosts if host.place not in places]:
        deployed.say(f"left {', '.join(others)} running, which {deployed.file} does not list")
    elif local.serial:
        save_state(deployed.file, local.without_commands())
        if local.options.keys() & set(COMMANDS):
            deployed.say("forgot --reader and --output-command, which may hold passwords; give them at the next deploy")
    for host in deployed.hosts.host:
        if host.place in deployed.failures:
            deployed.failures[host.place] += "\n" + _warning_of_key_on(host, deployed)


def _warning_of_key_on(host: Host, deployed: DeployedHosts) -> str:
    """Return the warning that a host could not be cleared, with a command on the file of its whole deployment."""
    states = {deployed.file: deployed.local} | states_beside(deployed.file)
    whole = [(path, state) for path, state in states.items() if state.knows(host)]
    hosts_file, state = whole[0] if whole else (None, deployed.local)
    return offer_of_new_key([host], hosts_file, state) + f"; if it is lost, first take {host.ssh} out of that file"
