"""The commands that look at a run in progress, or do something to it."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from lmsnet.cli import options
from lmsnet.cli.console import print_json, say

if TYPE_CHECKING:
    from lmsnet.launch import Launch

DONE = {"kill": "killed", "pause": "paused", "resume": "resumed", "restart": "restarted"}
Member = Annotated[str, Argument(metavar="ID", help="A node's id, or 'coordinator'.")]


def _open(run: Path) -> "Launch":
    from lmsnet.launch import Launch
    from lmsnet.results.folder import RunFolder

    return Launch(RunFolder(run))


def status(run: options.RunPath, as_json: options.AsJson = False) -> None:
    """Show each node's state, process id, round, error and live neighbours."""
    from lmsnet.cli.live import name_of, overview_table
    from lmsnet.cli.results import print_table
    from lmsnet_node.arrays import decibels

    launch = _open(run)
    entry = launch.current()
    with launch.crew(entry) as crew:
        overview = crew.look()
    is_running = overview.is_kept or launch.is_attended
    if as_json:
        shown = ("state", "pid", "host", "boots", "round", "neighbours")
        nodes = {name_of(m["id"]): {k: m[k] for k in shown} | {"mse_db": decibels(m["mse"])} for m in overview.members}
        print_json(
            {"method": entry.name, "running": is_running, "nodes": nodes, "unreachable": list(overview.unreachable)}
        )
    else:
        place = f"method {len(launch.started())} of {len(launch.folder.entries)}"
        condition = "is running" if overview.is_kept else "has ended" if overview.members else "is not in sight"
        say(f"{entry.name} ({place}) {condition}")
        print_table(overview_table(entry, overview))
    for reason in overview.unreachable.values():
        say(reason)


def watch(run: options.RunPath) -> None:
    """Follow a run live. Ctrl-C ends the view, not the run."""
    from lmsnet.cli.live import Terminal

    launch, terminal = _open(run), Terminal()
    try:
        while True:
            entry = launch.current()
            with launch.crew(entry) as crew:
                while (overview := crew.look()).is_kept or (launch.is_attended and launch.current() is entry):
                    terminal.show(entry, overview)
                    time.sleep(0.25)
            terminal.clear()
            if launch.current() is entry:
                break
    except KeyboardInterrupt:
        terminal.clear()
        return
    status(run)


def _act(action: str, run: Path, name: str) -> None:
    from lmsnet_deploy.site import Unreachable
    from lmsnet_node.errors import BadInput, require
    from lmsnet_node.graph import label
    from lmsnet_node.settings.fault import member_id

    launch, member = _open(run), member_id(name)
    with launch.crew(launch.current()) as crew:
        overview = crew.look()
        require(overview.is_kept or overview.unreachable, f"{run} is not running; start one with lmsnet run --detach")
        try:
            crew.act(action, member)
        except Unreachable as error:
            raise BadInput(str(error)) from None
    say(f"{DONE[action]} {label(member)}")


def kill(run: options.RunPath, member: Member) -> None:
    """Kill a node with SIGKILL."""
    _act("kill", run, member)


def pause(run: options.RunPath, member: Member) -> None:
    """Freeze a node with SIGSTOP."""
    _act("pause", run, member)


def resume(run: options.RunPath, member: Member) -> None:
    """Thaw a frozen node."""
    _act("resume", run, member)


def restart(run: options.RunPath, member: Member) -> None:
    """Start a node again from its saved model, killing it first if need be."""
    _act("restart", run, member)


def stop(run: options.RunPath, as_json: options.AsJson = False) -> None:
    """End a run in order, and show its results so far."""
    from lmsnet.cli.results import present
    from lmsnet.results.publishing import publish

    launch = _open(run)
    was_attended = launch.is_attended
    launch.request_stop()
    while launch.is_attended:  # it is writing the report
        time.sleep(0.05)
    present(publish(launch.gather(), with_report=not was_attended), as_json)
