"""The tree of commands."""

import click

from lmsnet.cli import control, experiments, finished, hosts, network, start

node_app = click.Group(
    "node", [start.start_node, network.remove, network.admit], help="Start a sensor by hand, or remove one."
)
coordinator_app = click.Group("coordinator", [start.start_coordinator], help="The fusion center, started by hand.")
hosts_app = click.Group(
    "hosts",
    [hosts.check, hosts.install, hosts.deploy, hosts.remove, hosts.units],
    help="Prepare the machines of a LAN, or deploy to them for good.",
)

SECTIONS: dict[str, list[click.Command]] = {
    "Experiments": [experiments.run, experiments.simulate, experiments.predict, experiments.compare, experiments.init],
    "Results": [finished.report, finished.plot, finished.export, finished.replay, finished.apply],
    "A run in progress": [control.status, control.watch, *control.FAULT_COMMANDS, control.stop],
    "Testbeds": [node_app, coordinator_app, hosts_app, hosts.keygen],
}


class Sections(click.Group):
    """Lists its commands by what they are for."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(str(command.name), command.get_short_help_str(120)) for command in commands])


@click.group(cls=Sections, commands=[experiments.attend, *(c for section in SECTIONS.values() for c in section)])
@click.version_option(package_name="lmsnet", message="lmsnet %(version)s")
def app() -> None:
    """Distributed adaptive filtering on real processes and sockets. Try: lmsnet compare showcase"""
