"""Works out the by-hand command of every member of a permanent deployment, and writes it as a unit."""

from pathlib import Path

import tomli_w

from lmsnet.experiment.definition import Experiment
from lmsnet.workflows.by_hand import NodeOptions, set_up
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.ssh import Ssh
from lmsnet_deploy.units import unit
from lmsnet_node.errors import require
from lmsnet_node.graph import COORDINATOR, NodeId, label
from lmsnet_node.plugins import sources
from lmsnet_node.runtime.addresses import EVERYWHERE, Address
from lmsnet_node.runtime.files import member_folder
from lmsnet_node.settings import Plan

EXPERIMENT, KEY = "experiment.toml", "lab.key"


def write_units(
    hosts: Hosts, experiment: Experiment, method: str | None, reader: str | None, out: Path
) -> list[tuple[Host, list[Path]]]:
    """Each host gets a folder with its units, and a copy of the experiment without its faults."""
    tables = experiment.tables()
    require(reader or not tables.data, "a permanent node needs live data; add --reader COMMAND")
    require(tables.data or not reader, "--reader needs --target COLUMN, the reading to predict")
    if not (tables.network.nodes or tables.network.edges):
        nodes = hosts.default_nodes()
        require(nodes == list(range(len(nodes))), f"the hosts file places the nodes {nodes}; number them from 0")
        experiment = experiment.set("network.nodes", len(nodes))
    plan = set_up(NodeOptions(0, {}, {"method": {}}, experiment, method, data="-" if reader else None)).plan
    settings = {key: table for key, table in experiment.only([plan.method.title]).raw.items() if key != "fault"}
    placed = [(host, share) for host, share in zip(hosts.host, hosts.place(plan.members), strict=True) if share]
    addresses = {
        k: Address(Ssh(host, hosts.ssh_config).address, hosts.port(k)) for host, share in placed for k in share
    }

    written = []
    for host, share in placed:
        folder = out / f"host-{hosts.host.index(host)}"
        folder.mkdir(parents=True)
        (folder / EXPERIMENT).write_text(tomli_w.dumps(settings), encoding="utf-8")
        for name, source in sources(plan.users_classes, experiment.code_folder).items():
            (folder / name).write_bytes(source)
        for member in share:
            words = _command(plan, member, addresses)
            text = unit(label(member), host.folder, words, None if member == COORDINATOR else reader)
            (folder / f"lmsnet-{member_folder(folder, member).name}.service").write_text(text, encoding="utf-8")
        written.append((host, sorted(folder.iterdir())))
    return written


def _command(plan: Plan, member: NodeId, addresses: dict[NodeId, Address]) -> list[str]:
    words = ["coordinator", "start"] if member == COORDINATOR else ["node", "start", "--id", str(member)]
    if peers := [f"{k}={addresses[k]}" for k in plan.peers(member) if k != COORDINATOR]:
        words += ["--peers", ",".join(peers)]
    if COORDINATOR in plan.peers(member):
        words += ["--coordinator", str(addresses[COORDINATOR])]
    words += ["--listen", f"{EVERYWHERE}:{addresses[member].port}", "--key", KEY]
    words += ["--experiment", EXPERIMENT, "--rounds", "0", "--resume"]
    return [*words, "--data", "-"] if plan.model.live else words
