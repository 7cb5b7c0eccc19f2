"""The commands that look at running nodes, or do something to them.

The nodes belong either to a run, which is reached through its folder, or to a permanent network. No launcher has
started the nodes of a network, so they are asked over their own ports.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from lmsnet.cli import options, page
from lmsnet.cli.options import argument, option
from lmsnet.cli.terminal import print_json, say
from lmsnet_node.errors import BadInput, require
from lmsnet_node.graph import NodeId, as_written, label

if TYPE_CHECKING:
    from lmsnet.store.folder import Entry
    from lmsnet.workflows.launch import Launch
    from lmsnet_deploy.cluster import Cluster
    from lmsnet_deploy.overview import NetworkStatus
    from lmsnet_deploy.status import StatusClient

LOOK_AT_RUN_EVERY_S = 0.25
LOOK_AT_NETWORK_EVERY_S = 1.0
JSON_KEYS_OF_MEMBER = ("state", "pid", "host", "boots", "round", "neighbours", "barred", "waiting_for")

OptionalRun = Annotated[Path | None, argument("[RUN]")]
DeployedHosts = Annotated[Path | None, option("--hosts", "FILE", "Ask the nodes that are deployed there.")]
MemberName = Annotated[str, argument("ID")]
LinkEnds = Annotated[tuple[str, str], argument("A B")]
NodeNumber = Annotated[int, Argument(metavar="ID", min=0, max=2**31, hidden=True)]


# Looking at a run or a network.


def status(
    run: OptionalRun = None,
    peers: options.Peers = None,
    hosts: DeployedHosts = None,
    key: options.KeyFile = None,
    trust: options.Trust = False,
    as_json: options.AsJson = False,
) -> None:
    """Show each node's state, round, error and live neighbours, in a run or a permanent network."""
    _require_run_or_network(run, peers, hosts, key)
    if run:
        _show_run_status(_open_run(run, trust, needs_hosts=False), as_json)
        return
    network = open_network(peers, hosts, key)
    network.call()
    show_network_status(network, as_json)
    if not network.is_well:
        sys.exit(1)


def watch(
    run: OptionalRun = None,
    peers: options.Peers = None,
    hosts: DeployedHosts = None,
    key: options.KeyFile = None,
    web: options.Web = False,
    port: options.Port = None,
    trust: options.Trust = False,
) -> None:
    """Follow a run or a permanent network live. Ctrl-C ends only the view."""
    _require_run_or_network(run, peers, hosts, key)
    sockets = page.listen(web, port)
    if run and web:
        page.show_run(_open_run(run, trust), sockets)
    elif run:
        _watch_run(_open_run(run, trust))
    elif web:
        page.show_network(open_network(peers, hosts, key), sockets)
    else:
        _watch_network(open_network(peers, hosts, key))


def _require_run_or_network(run: Path | None, peers: str | None, hosts: Path | None, key: Path | None) -> None:
    if run:
        require(not (peers or hosts or key), "RUN names a run, and --peers, --hosts and --key a network; keep one")
    else:
        require(peers or hosts, "name a RUN, or ask running nodes with --peers or --hosts")


def _open_run(run: Path, trust: bool, needs_hosts: bool = True) -> "Launch":
    """Open a run folder. If the command must reach its hosts, refuse a folder whose ssh settings are not trusted."""
    from lmsnet.store.folder import RunFolder
    from lmsnet.workflows.launch import Launch

    launch = Launch(RunFolder(run), trust)
    if needs_hosts and launch.distrust:
        raise BadInput(launch.distrust)
    return launch


def _show_run_status(launch: "Launch", as_json: bool) -> None:
    entry = launch.current()
    with launch.cluster(entry) as cluster:
        overview = cluster.look()
    if as_json:
        print_json(_run_status_as_json(launch, entry, overview))
    else:
        _print_run_status(launch, entry, overview)
    for reason in [*overview.unreachable.values(), launch.distrust]:
        if reason:
            say(reason)


def _run_status_as_json(launch: "Launch", entry: "Entry", overview: "NetworkStatus") -> dict[str, object]:
    from lmsnet.cli.live import name_of
    from lmsnet.results.timing import holding_up
    from lmsnet_node.arrays import decibels

    nodes = {}
    for member in overview.members:
        shown = {key: member[key] for key in JSON_KEYS_OF_MEMBER}
        shown["mse_db"] = decibels(member["mse"])
        nodes[name_of(member["id"])] = shown
    return {
        "method": entry.name,
        "running": overview.is_supervised or launch.is_attended,
        "nodes": nodes,
        "unreachable": list(overview.unreachable),
        "cut": [[as_written(a), as_written(b)] for a, b in overview.cut_links(entry.plan)],
        "held_up_by": [as_written(member) for member in holding_up(overview.waits)],
    }


def _print_run_status(launch: "Launch", entry: "Entry", overview: "NetworkStatus") -> None:
    from lmsnet.cli.live import name_of, overview_table
    from lmsnet.cli.printing import print_table
    from lmsnet.results.timing import describe_holdup

    if overview.is_supervised:
        condition = "is running"
    elif overview.members:
        condition = "has ended"
    else:
        condition = "is not in sight"
    say(f"{entry.name} (method {len(launch.started())} of {len(launch.folder.entries)}) {condition}")
    print_table(overview_table(entry, overview))
    if holdup := describe_holdup(overview.waits):
        say(holdup)
    if cuts := overview.cut_links(entry.plan):
        say("cut: " + ", ".join(f"{name_of(a)}-{name_of(b)}" for a, b in cuts))


def _watch_run(launch: "Launch") -> None:
    """Show each method of a run in turn, and then the run's last status."""
    from lmsnet.cli.live import Terminal

    terminal = Terminal()
    try:
        while True:
            entry = launch.current()
            with launch.cluster(entry) as cluster:
                while True:
                    overview = cluster.look()
                    is_going_on = overview.is_supervised or (launch.is_attended and launch.current() is entry)
                    if not is_going_on:
                        break
                    terminal.show(entry, overview)
                    time.sleep(LOOK_AT_RUN_EVERY_S)
            terminal.clear()
            if launch.current() is entry:  # no other method has followed
                break
    except KeyboardInterrupt:
        terminal.clear()
        return
    _show_run_status(launch, as_json=False)


def open_network(peers: str | None, hosts: Path | None, key: Path | None) -> "StatusClient":
    """Return a client for the nodes that --peers lists, and for those that are deployed on --hosts."""
    from lmsnet.sensor.options import parse_peers
    from lmsnet_deploy.status import StatusClient
    from lmsnet_node.runtime.keys import Key

    require(peers or hosts, "name a node to ask, as in --peers 3=pi3.local --key lab.key, or give --hosts FILE")
    addresses = {}
    if hosts:
        from lmsnet.workflows.deploy import deployed_addresses, key_beside

        addresses = deployed_addresses(hosts)
        key = key or key_beside(hosts)
    addresses |= parse_peers(peers, None)
    return StatusClient(addresses, Key.read(key) if key else None)


def show_network_status(network: "StatusClient", as_json: bool) -> None:
    """Print what the nodes of a network answered when they were last asked."""
    from lmsnet.cli.printing import print_table
    from lmsnet.results.health import health_table, troubles

    if as_json:
        nodes = {
            str(as_written(member)): node.as_entry() | {"address": str(network.addresses[member])}
            for member, node in network.nodes.items()
        }
        print_json({"healthy": network.is_well, "nodes": nodes})
    else:
        print_table(health_table(network.nodes, network.addresses))
        sys.stdout.flush()
    for text in troubles(network.nodes, network.addresses):
        say(text)


def _watch_network(network: "StatusClient") -> None:
    from lmsnet.cli.live import Terminal

    terminal = Terminal()
    try:
        while True:
            terminal.show_network(network.call(), network.addresses)
            time.sleep(LOOK_AT_NETWORK_EVERY_S)
    except KeyboardInterrupt:
        terminal.clear()


# Acting on a run.


def kill(run: options.Run, member: MemberName, trust: options.Trust = False) -> None:
    """Kill a node with SIGKILL.

    ID is a node's id, or 'coordinator'.
    """
    node = _act_on_member("kill", run, member, trust)
    say(f"killed {label(node)}")


def pause(run: options.Run, member: MemberName, trust: options.Trust = False) -> None:
    """Freeze a node with SIGSTOP.

    ID is a node's id, or 'coordinator'.
    """
    node = _act_on_member("pause", run, member, trust)
    say(f"paused {label(node)}")


def resume(run: options.Run, member: MemberName, trust: options.Trust = False) -> None:
    """Thaw a frozen node.

    ID is a node's id, or 'coordinator'.
    """
    node = _act_on_member("resume", run, member, trust)
    say(f"resumed {label(node)}")


def restart(run: options.Run, member: MemberName, trust: options.Trust = False) -> None:
    """Start a node again from its saved model, killing it first if need be.

    ID is a node's id, or 'coordinator'.
    """
    node = _act_on_member("restart", run, member, trust)
    say(f"restarted {label(node)}")


def cut(run: options.Run, ends: LinkEnds, trust: options.Trust = False) -> None:
    """Cut a link, so that nothing passes either way.

    A and B are nodes' ids, or 'coordinator'.
    """
    a, b = _act_on_link("cut", run, ends, trust)
    say(f"cut the link between {label(a)} and {label(b)}")


def heal(run: options.Run, ends: LinkEnds, trust: options.Trust = False) -> None:
    """Heal a link that was cut, by hand or by script.

    A and B are nodes' ids, or 'coordinator'.
    """
    a, b = _act_on_link("heal", run, ends, trust)
    say(f"healed the link between {label(a)} and {label(b)}")


def _act_on_member(action: str, run: Path, name: str, trust: bool) -> NodeId:
    """Do the action to the member that the user has named, and return its id."""
    from lmsnet_node.faults.kinds import member_id

    member = member_id(name)
    with _running_cluster(run, trust) as cluster:
        cluster.act(action, member)
    return member


def _act_on_link(action: str, run: Path, names: tuple[str, str], trust: bool) -> tuple[NodeId, NodeId]:
    """Do the action to the link between the members that the user has named, and return their ids."""
    from lmsnet_node.faults.kinds import member_id

    a, b = map(member_id, names)
    with _running_cluster(run, trust) as cluster:
        cluster.act_on_link(action, a, b)
    return a, b


@contextmanager
def _running_cluster(run: Path, trust: bool) -> Iterator["Cluster"]:
    """Yield the processes of the method that is running. A host that is out of reach is reported as bad input."""
    from lmsnet_deploy.ssh import Unreachable

    launch = _open_run(run, trust)
    with launch.cluster(launch.current()) as cluster:
        overview = cluster.look()
        require(
            overview.is_supervised or overview.unreachable, f"{run} is not running; start one with lmsnet run --detach"
        )
        try:
            yield cluster
        except Unreachable as error:
            raise BadInput(str(error)) from None


def stop(run: options.Run, trust: options.Trust = False, as_json: options.AsJson = False) -> None:
    """End a run in order, and show its results so far."""
    from lmsnet.cli.printing import present_and_exit
    from lmsnet.workflows.publishing import publish

    launch = _open_run(run, trust)
    was_attended = launch.is_attended
    launch.request_stop()
    while launch.is_attended:  # the process that takes the run through is writing the report
        time.sleep(0.05)
    present_and_exit(publish(launch.gather(), with_report=not was_attended), as_json)


# Acting on a network.


def remove(
    node: NodeNumber, peers: options.Peers = None, hosts: DeployedHosts = None, key: options.KeyFile = None
) -> None:
    """Have every node drop this one as a neighbour, and turn it away."""
    network = open_network(peers, hosts, key)
    network.call()
    require(node in network.nodes, f"no node that answers lists {label(node)}; check the id")
    _tell_the_others(network, node, verb="remove", past_tense="removed")


def admit(
    node: NodeNumber, peers: options.Peers = None, hosts: DeployedHosts = None, key: options.KeyFile = None
) -> None:
    """Let a removed node back."""
    network = open_network(peers, hosts, key)
    network.call()
    _tell_the_others(network, node, verb="admit", past_tense="admitted")


def _tell_the_others(network: "StatusClient", node: NodeId, verb: str, past_tense: str) -> None:
    """Ask the other nodes to remove or admit this one, and print their answers. Exit with 1 if any has not done so."""
    from lmsnet_node.runtime.status import UNREACHABLE

    answers = network.tell_all(verb, node)
    answers.pop(node, None)
    require(answers, f"only {label(node)} was named, and it led to no other; name one of those in --peers")
    has_failed = False
    for other, answer in answers.items():
        why_not = answer.reason if answer.status == UNREACHABLE else answer.refusal
        if why_not:
            has_failed = True
            say(f"{label(other)} has not {past_tense} {label(node)}: {why_not}")
        else:
            say(f"{label(other)} has {past_tense} {label(node)}")
    if has_failed:
        sys.exit(1)
