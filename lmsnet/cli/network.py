"""The commands for nodes that no launcher has started: `status` and `watch` over their ports, `remove` and `admit`."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lmsnet.cli import options
from lmsnet.cli.terminal import print_json, say
from lmsnet_node.errors import require

if TYPE_CHECKING:
    from lmsnet_deploy.status import StatusClient

LOOK_EVERY_S = 1.0
of_network = options.together(
    options.peers,
    click.option("--hosts", type=options.PATH, metavar="FILE", help="Ask the nodes that are deployed there."),
    options.key,
)


def roll_call(peers: str | None, hosts: Path | None, key: Path | None) -> "StatusClient":
    from lmsnet.sensor.options import parse_peers
    from lmsnet_deploy.status import StatusClient
    from lmsnet_node.runtime.keys import Key

    require(peers or hosts, "name a node to ask, as in --peers 3=pi3.local --key lab.key, or give --hosts FILE")
    given = {}
    if hosts:
        from lmsnet.workflows.deploy import deployed_addresses, key_beside

        given, key = deployed_addresses(hosts), key or key_beside(hosts)
    return StatusClient(given | parse_peers(peers, None), Key.read(key) if key else None)


def show_status(network: "StatusClient", as_json: bool) -> None:
    from lmsnet.cli.results import print_table
    from lmsnet.results.health import health_table, troubles
    from lmsnet_node.graph import as_written

    if as_json:
        nodes: dict[str, Any] = {
            str(as_written(k)): node.as_entry() | {"address": str(network.addresses[k])}
            for k, node in network.nodes.items()
        }
        print_json({"healthy": network.is_well, "nodes": nodes})
    else:
        print_table(health_table(network.nodes, network.addresses))
        sys.stdout.flush()
    for text in troubles(network.nodes, network.addresses):
        say(text)


def watch_network(network: "StatusClient") -> None:
    from lmsnet.cli.live import Terminal

    terminal = Terminal()
    try:
        while True:
            terminal.show_network(network.call(), network.addresses)
            time.sleep(LOOK_EVERY_S)
    except KeyboardInterrupt:
        terminal.clear()


def _change_command(verb: str, done: str, text: str) -> click.Command:
    @click.command(verb, help=text)
    @click.argument("node", metavar="ID", type=click.IntRange(0, 2**31))
    @of_network
    def command(node: int, **where: Any) -> None:
        from lmsnet_node.graph import label
        from lmsnet_node.runtime.status import UNREACHABLE

        (network := roll_call(**where)).call()
        require(verb == "admit" or node in network.nodes, f"no node that answers lists {label(node)}; check the id")
        answers = {k: answer for k, answer in network.tell_all(verb, node).items() if k != node}
        failed = {k: a.reason if a.status == UNREACHABLE else a.refusal for k, a in answers.items()}
        for k, why in failed.items():
            say(f"{label(k)} has not {done} {label(node)}: {why}" if why else f"{label(k)} has {done} {label(node)}")
        require(answers, f"only {label(node)} was named, and it led to no other; name one of those in --peers")
        sys.exit(int(any(failed.values())))

    return command


remove = _change_command("remove", "removed", "Have every node drop this one as a neighbour, and turn it away.")
admit = _change_command("admit", "admitted", "Let a removed node back.")
