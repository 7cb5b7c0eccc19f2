"""The tree of commands."""

from typing import Annotated

import typer

from lmsnet.cli import control, experiments, finished, hosts, members


def _group(text: str) -> typer.Typer:
    group = typer.Typer(help=text, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    group.callback()(lambda: None)  # or typer would merge a lone command into its group
    return group


app = _group("Distributed adaptive filtering on real processes and sockets. Try: lmsnet compare showcase")
node_app = _group("One sensor, started by hand.")
coordinator_app = _group("The fusion center, started by hand.")
hosts_app = _group("Prepare the machines of a LAN.")

PANELS = {
    "Experiments": (experiments.run, experiments.simulate, experiments.predict, experiments.compare, experiments.init),
    "Results": (finished.report, finished.replay, finished.apply),
    "A run in progress": (
        control.status,
        control.watch,
        control.kill,
        control.pause,
        control.resume,
        control.restart,
        control.stop,
    ),
    "Testbeds": (hosts.keygen,),
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.command(hidden=True)(experiments.attend)
node_app.command("start")(members.start_node)
coordinator_app.command("start")(members.start_coordinator)
for host_command in (hosts.check, hosts.install, hosts.units):
    hosts_app.command()(host_command)
for name, group in (("node", node_app), ("coordinator", coordinator_app), ("hosts", hosts_app)):
    app.add_typer(group, name=name, rich_help_panel="Testbeds")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        print(f"lmsnet {metadata.version('lmsnet')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass
