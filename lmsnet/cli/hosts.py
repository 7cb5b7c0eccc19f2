"""The commands that prepare a LAN."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from lmsnet.cli import options
from lmsnet.cli.console import print_json, say
from lmsnet_node.errors import BadInput, require

HostsPath = Annotated[Path, Argument(metavar="FILE", help="The hosts file.")]
ForExperiment = Annotated[
    str | None, Option("--experiment", metavar="FILE", help="The experiment that will run there.")
]


def keygen(file: Annotated[Path, Argument(help="Where to write it.")]) -> None:
    """Make a key for nodes that are started by hand. Every node of a testbed gets a copy."""
    from lmsnet_node.runtime.keys import Key

    try:
        Key.generate().write(file)
    except OSError as error:
        raise BadInput(f"cannot write the key {file}: {error.strerror}; choose another name") from None
    say(f"wrote {file}; copy it to each node with scp -p, and pass --key {file}")


def check(file: HostsPath, experiment: ForExperiment = None, as_json: options.AsJson = False) -> None:
    """Check ssh, Python, architecture, our version, ports and reachability on every host."""
    from lmsnet.cli.results import print_table
    from lmsnet.experiment.definition import Experiment
    from lmsnet.experiment.study import resolve
    from lmsnet.hosts_file import load_hosts
    from lmsnet.results.tables import TextTable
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
    raise typer.Exit(2 if any(host.failures() for host in examined) else 0)


def install(file: HostsPath) -> None:
    """Install this lmsnet on every host, from wheels gathered here. Safe to repeat."""
    from lmsnet.hosts_file import load_hosts
    from lmsnet_deploy.install import install as install_on

    failures = install_on(load_hosts(file), say)
    require(not failures, "\n".join(failures))


def units(
    file: HostsPath,
    experiment: ForExperiment = None,
    method: options.Method = None,
    reader: Annotated[
        str | None, Option(metavar="COMMAND", help="A shell command on the host that prints CSV lines.")
    ] = None,
    target: options.Target = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write them, a folder per host.")] = Path("units"),
) -> None:
    """Write systemd units that keep the nodes running for good."""
    from lmsnet.deployment import write_units
    from lmsnet.experiment.definition import Experiment
    from lmsnet.hosts_file import load_hosts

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
