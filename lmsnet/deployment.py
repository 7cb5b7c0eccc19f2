"""Works out the by-hand command of every member of a permanent deployment, and writes it as a unit."""

import shutil
from pathlib import Path

import tomli_w

from lmsnet.by_hand import Wishes, set_up
from lmsnet.experiment.definition import Experiment
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.ssh import Ssh
from lmsnet_deploy.units import unit
from lmsnet_node import plugins
from lmsnet_node.errors import require
from lmsnet_node.graph import COORDINATOR, label
from lmsnet_node.settings.method import is_users

EXPERIMENT = "experiment.toml"


def write_units(
    hosts: Hosts,
    nodes: list[int],
    name: str | None,
    method: str | None,
    reader: str | None,
    target: str | None,
    out: Path,
) -> list[tuple[Host, list[Path]]]:
    """Each host gets its units and a copy of the experiment. `nodes` serve if that declares no network."""
    experiment = Experiment.load(name) if name else Experiment()
    changes = {"data.target": target} if target else {}
    tables = experiment.tables()
    if not (tables.network.nodes or tables.network.edges):
        require(nodes == list(range(len(nodes))), f"the hosts file places the nodes {nodes}; number them from 0")
        changes["network.nodes"] = str(len(nodes))
    require(reader or not (tables.data or target), "a permanent node needs live data; add --reader COMMAND")
    settings = [
        f"{key}={value if key == 'network.nodes' else tomli_w.dumps({'v': value})[4:]}"
        for key, value in changes.items()
    ]
    options: dict[str, dict[str, object]] = {"method": {}}
    plan = set_up(Wishes(0, {}, options, name, method, settings, "-" if reader else None)).plan
    for setting, value in changes.items():
        experiment = experiment.set(setting, int(value) if setting == "network.nodes" else value)
    experiment = experiment.only([plan.method.title])
    experiment.raw.pop("fault", None)

    shares = hosts.place(plan.members)
    where = {
        k: Ssh(host, hosts.ssh_config).address for host, share in zip(hosts.host, shares, strict=True) for k in share
    }
    addresses = {k: f"{host}:{hosts.port(k)}" for k, host in where.items()}
    code = [
        plugins.source_file(n or "", experiment.folder)
        for n in (plan.method.filter, plan.method.weights)
        if is_users(n)
    ]
    written = []
    for index, (host, share) in enumerate(zip(hosts.host, shares, strict=True)):
        if not share:
            continue
        folder = out / f"host-{index}"
        folder.mkdir(parents=True)
        (folder / EXPERIMENT).write_text(tomli_w.dumps(experiment.raw), encoding="utf-8")
        for path in filter(None, code):
            shutil.copy(path, folder)
        for member in share:
            words = ["coordinator", "start"] if member == COORDINATOR else ["node", "start", "--id", str(member)]
            if peers := [f"{k}={addresses[k]}" for k in plan.peers(member) if k != COORDINATOR]:
                words += ["--peers", ",".join(peers)]
            if COORDINATOR in plan.peers(member):
                words += ["--coordinator", addresses[COORDINATOR]]
            words += [
                "--listen",
                f"0.0.0.0:{hosts.port(member)}",
                "--experiment",
                EXPERIMENT,
                "--key",
                "lab.key",
                "--resume",
            ]
            words += ["--data", "-"] if reader else []
            text = unit(label(member), host.folder, words, None if member == COORDINATOR else reader)
            title = "coordinator" if member == COORDINATOR else f"node-{member}"
            (folder / f"lmsnet-{title}.service").write_text(text, encoding="utf-8")
        written.append((host, sorted(folder.iterdir())))
    return written
