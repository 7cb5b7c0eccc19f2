"""The commands that prepare a LAN, and deploy to it."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from lmsnet.cli import options
from lmsnet.cli.terminal import print_json, say
from lmsnet_node.errors import BadInput, require

file_argument = click.argument("file", type=options.PATH)
for_experiment = click.option("--experiment", metavar="FILE", help="The experiment that will run there.")


@click.command()
@file_argument
def keygen(file: Path) -> None:
    """Make a key for nodes that are started by hand. Every node of a testbed gets a copy."""
    from lmsnet_node.runtime.keys import Key

    try:
        Key.generate().write(file)
    except OSError as error:
        raise BadInput(f"cannot write the key {file}: {error.strerror}; choose another name") from None
    say(f"wrote {file}; copy it to each node with scp -p, and pass --key {file}")


@click.command()
@file_argument
@for_experiment
@options.as_json
def check(file: Path, experiment: str | None, as_json: bool) -> None:
    """Check ssh, Python, architecture, our version, ports and reachability on every host."""
    from lmsnet.cli.results import print_table
    from lmsnet.experiment.definition import Experiment
    from lmsnet.experiment.resolved import resolve
    from lmsnet.results.tables import TextTable
    from lmsnet.workflows.hosts_file import load_hosts
    from lmsnet_deploy.checks import examine_all, examine_network

    hosts = load_hosts(file)
    plans = resolve(Experiment.load(experiment)).plans if experiment else []
    members = sorted({member for plan in plans for member in plan.members}) or hosts.default_nodes()
    examined = examine_all(hosts)
    examine_network(hosts, examined, members)
    if as_json:
        print_json(
            [
                {"host": h.ssh.host.ssh} | {k: {"ok": ok, "text": text} for k, (ok, text) in h.findings.items()}
                for h in examined
            ]
        )
    else:
        rows = [
            [host.ssh.host.ssh * (name == "ssh"), name, "ok" if passed else "FAILED", text * (text != "ok")]
            for host in examined
            for name, (passed, text) in host.findings.items()
        ]
        print_table(TextTable(["host", "check", "status", "finding"], rows))
    sys.exit(2 if any(host.failures() for host in examined) else 0)


@click.command()
@file_argument
def install(file: Path) -> None:
    """Install this lmsnet on every host, from wheels gathered here. Safe to repeat."""
    from lmsnet.workflows.hosts_file import load_hosts
    from lmsnet_deploy.install import install as install_on

    failures = install_on(load_hosts(file), say)
    require(not failures, "\n".join(failures.values()))


of_deployment = options.together(
    for_experiment,
    options.method,
    options.reader,
    options.target,
    options.time,
    options.inputs,
    options.settings,
    options.output_command,
)


def _typed(experiment: str | None, **typed: Any) -> tuple[dict[str, str], dict[str, str]]:
    """The options that were given, and the settings."""
    from lmsnet.workflows.deploy import as_settings

    settings = as_settings(*map(typed.pop, ("target", "time", "inputs", "settings")))
    typed["experiment"] = str(Path(experiment).absolute()) if experiment and Path(experiment).is_file() else experiment
    return {key: value for key, value in typed.items() if value is not None}, settings


@click.command(epilog="An option that is left out stays as it was last time. An empty value drops it.")
@file_argument
@of_deployment
def deploy(file: Path, **typed: Any) -> None:
    """Install, start, change and upgrade systemd units, so that the hosts match the file for good."""
    from lmsnet.cli import network
    from lmsnet.workflows.deploy import Deployment
    from lmsnet_node.runtime.status import UNREACHABLE

    deployment = Deployment(file, say)
    deployment.deploy(*_typed(**typed))
    require(not deployment.failures, "\n".join(deployment.failures.values()))
    nodes = network.roll_call(None, file, None)
    nodes.wait_until_settled()
    network.show_status(nodes, as_json=False)
    if any(node.status == UNREACHABLE for node in nodes.nodes.values()):
        say("on its host, `journalctl --user-unit 'lmsnet-*'` tells what a node has said")
        sys.exit(1)


@click.command()
@file_argument
def remove(file: Path) -> None:
    """Stop the deployed nodes, and take their units away. Their models stay."""
    from lmsnet.workflows.deploy import Deployment

    deployment = Deployment(file, say)
    deployment.remove()
    require(not deployment.failures, "\n".join(deployment.failures.values()))


@click.command()
@file_argument
@of_deployment
@click.option("--out", type=options.PATH, default="units", metavar="DIR", help="Where they go, a folder per host.")
def units(file: Path, out: Path, **typed: Any) -> None:
    """Write the systemd units that deploy would, to look at or to copy yourself."""
    from lmsnet.workflows.deploy import spec_of
    from lmsnet.workflows.hosts_file import load_hosts
    from lmsnet.workflows.unit_files import write_units

    hosts = load_hosts(file)
    require(
        not out.exists() or not any(out.iterdir()),
        f"{out} is not empty, and nothing is overwritten; choose another --out",
    )
    written = write_units(hosts, spec_of(*_typed(**typed)), out)
    say("Make a key with `lmsnet keygen lab.key`. Then, for each host:")
    for host, paths in written:
        print("\n".join(map(str, paths)))
        say("  " + shlex.join(["scp", "-p", "--", "lab.key", *map(str, paths), f"{host.ssh}:{host.folder}/"]))
        enable = f"cd {shlex.quote(host.folder)} && systemctl --user enable --now ./lmsnet-*.service"
        say("  " + shlex.join(["ssh", "--", host.ssh, f"loginctl enable-linger && {enable}"]))
