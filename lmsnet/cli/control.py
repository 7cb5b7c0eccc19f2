"""The commands that look at a run in progress, or do something to it."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lmsnet.cli import options
from lmsnet.cli.console import print_json, say

if TYPE_CHECKING:
    from lmsnet.workflows.launch import Launch


def _open(run: Path, trust: bool, needs_hosts: bool = True) -> "Launch":
    from lmsnet.store.folder import RunFolder
    from lmsnet.workflows.launch import Launch
    from lmsnet_node.errors import BadInput

    launch = Launch(RunFolder(run), trust)
    if needs_hosts and launch.distrust:
        raise BadInput(launch.distrust)
    return launch


@click.command()
@options.run
@options.trust
@options.as_json
def status(run: Path, trust: bool, as_json: bool) -> None:
    """Show each node's state, process id, round, error and live neighbours, and who holds the others up."""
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
    for reason in filter(None, (*overview.unreachable.values(), launch.distrust)):
        say(reason)


@click.command()
@options.run
@options.trust
def watch(run: Path, trust: bool) -> None:
    """Follow a run live. Ctrl-C ends the view, not the run."""
    from lmsnet.cli.live import Terminal

    launch, terminal = _open(run, trust), Terminal()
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


def _act(action: str, run: Path, name: str, trust: bool) -> None:
    from lmsnet_deploy.site import Unreachable
    from lmsnet_node.errors import BadInput, require
    from lmsnet_node.graph import label
    from lmsnet_node.settings.fault import member_id

    launch, member = _open(run, trust), member_id(name)
    with launch.cluster(launch.current()) as cluster:
        overview = cluster.look()
        require(overview.is_kept or overview.unreachable, f"{run} is not running; start one with lmsnet run --detach")
        try:
            cluster.act(action, member)
        except Unreachable as error:
            raise BadInput(str(error)) from None
    say(f"{action.removesuffix('e')}ed {label(member)}")


def _fault_command(action: str, text: str) -> click.Command:
    @click.command(action, help=f"{text}\n\nID is a node's id, or 'coordinator'.")
    @options.run
    @click.argument("member", metavar="ID")
    @options.trust
    def command(run: Path, member: str, trust: bool) -> None:
        _act(action, run, member, trust)

    return command


FAULT_COMMANDS = [
    _fault_command("kill", "Kill a node with SIGKILL."),
    _fault_command("pause", "Freeze a node with SIGSTOP."),
    _fault_command("resume", "Thaw a frozen node."),
    _fault_command("restart", "Start a node again from its saved model, killing it first if need be."),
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
