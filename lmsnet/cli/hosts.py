"""The commands that prepare a LAN."""

import shlex
import sys
from pathlib import Path

import click

from lmsnet.cli import options
from lmsnet.cli.console import print_json, say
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
    from lmsnet.experiment.study import resolve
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
    require(not failures, "\n".join(failures))


@click.command()
@file_argument
@for_experiment
@options.method
@click.option("--reader", metavar="COMMAND", help="A shell command on the host that prints CSV lines.")
@options.target
@click.option("--out", type=options.PATH, default="units", metavar="DIR", help="Where they go, a folder per host.")
def units(
    file: Path, experiment: str | None, method: str | None, reader: str | None, target: str | None, out: Path
) -> None:
    """Write systemd units that keep the nodes running for good."""
    from lmsnet.experiment.definition import Experiment
    from lmsnet.workflows.deployment import write_units
    from lmsnet.workflows.hosts_file import load_hosts

    hosts = load_hosts(file)
    require(
        not out.exists() or not any(out.iterdir()),
        f"{out} is not empty, and nothing is overwritten; choose another --out",
    )
    settings = Experiment.load(experiment) if experiment else Experiment()
    written = write_units(hosts, settings.set("data.target", target) if target else settings, method, reader, out)
    say("Make a key with `lmsnet keygen lab.key`. Then, for each host:")
    for host, paths in written:
        print("\n".join(map(str, paths)))
        say("  " + shlex.join(["scp", "-p", "--", "lab.key", *map(str, paths), f"{host.ssh}:{host.folder}/"]))
        enable = f"cd {shlex.quote(host.folder)} && systemctl --user enable --now ./lmsnet-*.service"
        say("  " + shlex.join(["ssh", "--", host.ssh, f"loginctl enable-linger && {enable}"]))
