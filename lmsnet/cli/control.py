"""The commands that look at a run in progress, or do something to it."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lmsnet.cli import network, options, page
from lmsnet.cli.terminal import print_json, say
from lmsnet_node.errors import BadInput, require

if TYPE_CHECKING:
    from lmsnet.workflows.launch import Launch


def _open(run: Path, trust: bool, needs_hosts: bool = True) -> "Launch":
    from lmsnet.store.folder import RunFolder
    from lmsnet.workflows.launch import Launch

    launch = Launch(RunFolder(run), trust)
    if needs_hosts and launch.distrust:
        raise BadInput(launch.distrust)
    return launch


def _is_network(run: Path | None, where: dict[str, Any]) -> bool:
    require(not (run and any(where.values())), "RUN names a run, and --peers, --hosts and --key a network; keep one")
    require(run or where["peers"] or where["hosts"], "name a RUN, or ask running nodes with --peers or --hosts")
    return run is None


run_or_network = options.together(click.argument("run", type=options.PATH, required=False), network.of_network)


@click.command(epilog="With --peers or --hosts, the exit status is 1 if any node is unwell.")
@run_or_network
@options.trust
@options.as_json
def status(run: Path, trust: bool, as_json: bool, **where: Any) -> None:
    """Show each node's state, round, error and live neighbours, in a run or a permanent network."""
    if _is_network(run, where):
        (nodes := network.roll_call(**where)).call()
        network.show_status(nodes, as_json)
        sys.exit(int(not nodes.is_well))
    _show_status(_open(run, trust, needs_hosts=False), as_json)


def _show_status(launch: "Launch", as_json: bool) -> None:
    from lmsnet.cli.live import name_of, overview_table
    from lmsnet.cli.results import print_table
    from lmsnet.results.timing import describe_holdup, holding_up
    from lmsnet_node.arrays import decibels
    from lmsnet_node.graph import as_written

    entry = launch.current()
    with launch.cluster(entry) as cluster:
        overview = cluster.look()
    is_running = overview.is_kept or launch.is_attended
    if as_json:
        shown = ("state", "pid", "host", "boots", "round", "neighbours", "barred", "waiting_for")
        nodes = {name_of(m["id"]): {k: m[k] for k in shown} | {"mse_db": decibels(m["mse"])} for m in overview.members}
        troubles = {
            "unreachable": list(overview.unreachable),
            "cut": [list(map(as_written, link)) for link in overview.cut_links(entry.plan)],
            "held_up_by": list(map(as_written, holding_up(overview.waits))),
        }
        print_json({"method": entry.name, "running": is_running, "nodes": nodes} | troubles)
    else:
        place = f"method {len(launch.started())} of {len(launch.folder.entries)}"
        condition = "is running" if overview.is_kept else "has ended" if overview.members else "is not in sight"
        say(f"{entry.name} ({place}) {condition}")
        print_table(overview_table(entry, overview))
        if holdup := describe_holdup(overview.waits):
            say(holdup)
        if cuts := overview.cut_links(entry.plan):
            say("cut: " + ", ".join(f"{name_of(a)}-{name_of(b)}" for a, b in cuts))
    for reason in filter(None, (*overview.unreachable.values(), launch.distrust)):
        say(reason)


@click.command()
@run_or_network
@options.web
@options.trust
def watch(run: Path, trust: bool, web: bool, port: int | None, **where: Any) -> None:
    """Follow a run or a permanent network live. Ctrl-C ends only the view."""
    is_network, sockets = _is_network(run, where), page.listen(web, port)
    if is_network and web:
        page.show_network(network.roll_call(**where), sockets)
    elif is_network:
        network.watch_network(network.roll_call(**where))
    elif web:
        page.show_run(_open(run, trust), sockets, page.announce_view, lambda: say("the run has ended"))
    else:
        _watch_run(_open(run, trust))


def _watch_run(launch: "Launch") -> None:
    from lmsnet.cli.live import Terminal

    terminal = Terminal()
    try:
        while True:
            entry = launch.current()
            with launch.cluster(entry) as cluster:
                while (overview := cluster.look()).is_kept or (launch.is_attended and launch.current() is entry):
                    terminal.show(entry, overview)
                    time.sleep(0.25)
            terminal.clear()
            if launch.current() is entry:
                break
    except KeyboardInterrupt:
        terminal.clear()
        return
    _show_status(launch, as_json=False)


def _act(action: str, run: Path, names: Sequence[str], trust: bool) -> None:
    from lmsnet_deploy.site import Unreachable
    from lmsnet_node.faults.kinds import member_id
    from lmsnet_node.graph import label

    launch, members = _open(run, trust), list(map(member_id, names))
    with launch.cluster(launch.current()) as cluster:
        overview = cluster.look()
        require(overview.is_kept or overview.unreachable, f"{run} is not running; start one with lmsnet run --detach")
        try:
            (cluster.act if len(members) == 1 else cluster.act_on_link)(action, *members)
        except Unreachable as error:
            raise BadInput(str(error)) from None
    done = action if action == "cut" else f"{action.removesuffix('e')}ed"
    say(f"{done} {'the link between ' * (len(members) > 1)}{' and '.join(map(label, members))}")


def _fault_command(action: str, text: str) -> click.Command:
    @click.command(action, help=f"{text}\n\nID is a node's id, or 'coordinator'.")
    @options.run
    @click.argument("member", metavar="ID")
    @options.trust
    def command(run: Path, member: str, trust: bool) -> None:
        _act(action, run, [member], trust)

    return command


def _link_command(action: str, text: str) -> click.Command:
    @click.command(action, help=f"{text}\n\nA and B are nodes' ids, or 'coordinator'.")
    @options.run
    @click.argument("ends", metavar="A B", nargs=2)
    @options.trust
    def command(run: Path, ends: Sequence[str], trust: bool) -> None:
        _act(action, run, ends, trust)

    return command


FAULT_COMMANDS = [
    _fault_command("kill", "Kill a node with SIGKILL."),
    _fault_command("pause", "Freeze a node with SIGSTOP."),
    _fault_command("resume", "Thaw a frozen node."),
    _fault_command("restart", "Start a node again from its saved model, killing it first if need be."),
    _link_command("cut", "Cut a link, so that nothing passes either way."),
    _link_command("heal", "Heal a link that was cut, by hand or by script."),
]


@click.command()
@options.run
@options.trust
@options.as_json
def stop(run: Path, trust: bool, as_json: bool) -> None:
    """End a run in order, and show its results so far."""
    from lmsnet.cli.results import present
    from lmsnet.workflows.publishing import publish

    launch = _open(run, trust)
    was_attended = launch.is_attended
    launch.request_stop()
    while launch.is_attended:  # it is writing the report
        time.sleep(0.05)
    present(publish(launch.gather(), with_report=not was_attended), as_json)
