"""`hosts deploy` under a real systemd: whatever happens, the network is healthy again without help."""

import json
import os
import shutil
import signal
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest
import tomli_w

from lmsnet_deploy.bundle import PACKAGES
from lmsnet_node.runtime import files
from namespaces import HOSTS, WORKSTATION
from support import ask, cli, until
from user_manager import UserManager

pytestmark = pytest.mark.xdist_group("lan")
NODES = (0, 1, 2)  # one on each host
READER = """
n=0
while [ ! -e broken ]; do
    n=$((n + 1))
    awk -v n=$n 'BEGIN { srand(n); printf "{\\"temp\\": %.3f}\\n", 20 + sin(n / 9) + rand() / 10 }'
    sleep 0.1
done
exit 3"""


class DeployedNetwork:
    """The LAN's hosts as a permanent deployment. `managers` and `folders` are by the id of each host's node."""

    def __init__(self, lan, managers):
        self.lan = lan
        self.managers = managers
        self.tables = lan.hosts_tables()
        for host in self.tables["host"]:  # other tests need their installations as they are
            original = Path(host["dir"], "env")
            host["dir"] += " 2"
            shutil.copytree(original, Path(host["dir"], "env"), symlinks=True, copy_function=os.link)
        self.folders = [Path(host["dir"]) for host in self.tables["host"]]
        self.upgraded_workstation = [*lan.offline, f"PYTHONPATH={Path('next').absolute()}"]  # once `upgrade` has run
        self.list_hosts_of(NODES)

    def list_hosts_of(self, nodes):
        """Write the hosts file, with only the hosts of these nodes."""
        hosts = [self.tables["host"][node] for node in nodes]
        Path("hosts.toml").write_text(tomli_w.dumps(self.tables | {"host": hosts}))

    def deploy(self, *options):
        """Run `hosts deploy`, and return what it says."""
        return self.lan.cli("hosts", "deploy", "hosts.toml", *options).stderr

    def status(self):
        """Return the exit status of `lmsnet status`, and its nodes."""
        return ask("--hosts", "hosts.toml", prefix=self.lan.inside(WORKSTATION))

    def wait_until_healthy(self, boots):
        """Return the nodes once all are well and linked and have had a reading, and these have had so many boots."""

        def nodes_if_healthy():
            code, nodes = self.status()
            is_linked = all(peer["alive"] for node in nodes.values() for peer in node["peers"].values())
            has_booted = all(nodes[str(node)]["boots"] == count for node, count in boots.items())
            if code == 0 and is_linked and has_booted and all(node["last"] for node in nodes.values()):
                return nodes
            return None

        return until(nodes_if_healthy, 60)

    def wait_until_unwell(self):
        """Return the nodes once `status` complains."""

        def nodes_if_unwell():
            code, nodes = self.status()
            return nodes if code else None

        return until(nodes_if_unwell)

    def node_folder(self, node):
        return self.folders[node] / "runs" / f"node-{node}"

    def saved_round(self, node):
        model = files.last_model(self.node_folder(node))
        return model["round"] if model else 0

    def resumed_at(self, node):
        """Return the round in which the node's present boot has joined."""
        boot = files.boots(self.node_folder(node))[-1]
        return next(event["round"] for event in files.read_records(boot / files.EVENTS) if event["event"] == "joined")


@pytest.fixture
def network(lan):
    managers = [UserManager(lan.namespace(machine), lan.session_of(machine)) for machine in HOSTS]
    try:
        for manager in managers:
            manager.boot()
        yield DeployedNetwork(lan, managers)
    finally:
        for manager in managers:
            manager.cut_power()


@pytest.mark.long
def test_a_deployment_outlives_kills_failures_reboots_changes_and_an_upgrade(network):
    """It is one test because deploying is slow, and each step starts from the boots and models that the last left."""
    deploy_twice(network)
    kill_a_node(network)
    break_and_mend_a_reader(network)
    rounds_at_power_cut = cut_the_power_everywhere(network)
    take_over_and_drop_the_middle_host(network)
    upgrade(network, rounds_at_power_cut)
    change_the_key(network)
    lose_a_card_and_restore(network)
    share_a_host(network)
    remove(network)


def deploy_twice(network):
    network.deploy("--target", "temp", "--reader", READER)
    assert list(network.wait_until_healthy(boots={0: 1, 1: 1, 2: 1})) == ["0", "1", "2"]
    assert network.deploy().count("kept lmsnet-node") == 3
    until(lambda: min(map(network.saved_round, NODES)) > 5)
    predictions = files.read_records(network.node_folder(1) / "predictions.jsonl")
    assert predictions[-1]["forecast"] == pytest.approx(20, abs=2)


def kill_a_node(network):
    pid = network.managers[1].systemctl("show", "--property=MainPID", "--value", "lmsnet-node-1")
    os.kill(int(pid), signal.SIGKILL)
    network.wait_until_healthy(boots={0: 1, 1: 2, 2: 1})
    assert network.resumed_at(1) > 5


def break_and_mend_a_reader(network):
    (network.folders[0] / "broken").touch()
    node = network.wait_until_unwell()["0"]
    assert (node["status"], node["reason"]) == ("silent", "the reader failed with status 3")
    (network.folders[0] / "broken").unlink()
    network.wait_until_healthy(boots={0: 1})


def cut_the_power_everywhere(network):
    """Return the round that each node had saved."""
    for manager in network.managers:
        manager.cut_power()
    saved = [network.saved_round(node) for node in NODES]
    _, nodes = network.status()
    assert [node["status"] for node in nodes.values()] == ["unreachable"] * 3
    for manager in network.managers:
        manager.boot()
    network.wait_until_healthy(boots={0: 2, 1: 3, 2: 2})
    assert [network.resumed_at(node) for node in NODES] == saved
    return saved


def take_over_and_drop_the_middle_host(network):
    """Deploy from a workstation that has nothing but the hosts file."""
    secret = Path("lab.key").read_text()
    Path("lab.key").unlink()
    Path("hosts.deployed.json").unlink()
    assert network.deploy().count("kept lmsnet-node") == 3

    network.list_hosts_of([0, 2])
    assert "removed lmsnet-node-1" in network.deploy()
    nodes = network.wait_until_healthy(boots={0: 3, 2: 3})
    assert {name: list(node["peers"]) for name, node in nodes.items()} == {"0": ["2"], "2": ["0"]}
    assert Path("lab.key").read_text() == secret
    assert network.managers[1].processes() == {network.managers[1].pid}


def upgrade(network, earlier_rounds):
    """Deploy from a copy of lmsnet that has one more file."""
    for package in PACKAGES:
        shutil.copytree(Path(find_spec(package).origin).parent, Path("next", package))
    Path("next/lmsnet/news.txt").write_text("a later release")
    cli("hosts", "deploy", "hosts.toml", prefix=network.upgraded_workstation)
    network.wait_until_healthy(boots={0: 4, 2: 4})
    for node in (0, 2):
        assert list(network.folders[node].glob("env/lib/*/*/lmsnet/news.txt"))
        assert network.resumed_at(node) > earlier_rounds[node]


def change_the_key(network):
    shutil.copy("lab.key", "old.key")
    network.lan.cli("hosts", "rekey", "hosts.toml")
    network.wait_until_healthy(boots={0: 5, 2: 5})
    _, nodes = ask("--hosts", "hosts.toml", "--key", "old.key", prefix=network.lan.inside(WORKSTATION))
    assert {name: node["status"] for name, node in nodes.items()} == {"0": "unreachable", "2": "unreachable"}
    assert all("it has another key" in node["reason"] for node in nodes.values())


def lose_a_card_and_restore(network):
    network.lan.cli("hosts", "backup", "hosts.toml", "saved.zip")
    with zipfile.ZipFile("saved.zip") as archive:
        saved_round = json.loads(archive.read("models/node-2.json"))["round"]
    network.managers[2].cut_power()
    for path in [network.folders[2] / "runs", network.lan.session_of(HOSTS[2])["HOME"] / ".config"]:
        shutil.rmtree(path)
    for path in filter(Path.is_file, network.folders[2].iterdir()):
        path.unlink()
    network.managers[2].boot()
    said = cli("hosts", "restore", "hosts.toml", "saved.zip", prefix=network.upgraded_workstation).stderr
    assert "kept lmsnet-node-0" in said
    network.wait_until_healthy(boots={0: 5, 2: 2})
    assert network.resumed_at(2) == saved_round
    assert json.loads(cli("report", network.node_folder(2), "--json").stdout)["weights"]


def share_a_host(network):
    """Deploy a second quantity, with no name, beside node 0, and remove it again."""
    host = network.lan.hosts_tables()["host"][0]
    tables = network.tables | {"host": [host]}
    words = ["hosts", "deploy", "second.toml", "--target", "temp", "--reader", READER]
    Path("second.toml").write_text(tomli_w.dumps(tables))
    assert "put base_port = 5700" in network.lan.cli(*words, status=2).stderr
    Path("second.toml").write_text(tomli_w.dumps(tables | {"base_port": 5700}))
    assert "started lmsnet-plain-node-0" in network.lan.cli(*words).stderr
    network.lan.cli("hosts", "remove", "second.toml")
    network.wait_until_healthy(boots={0: 5, 2: 2})


def remove(network):
    network.lan.cli("hosts", "remove", "hosts.toml")
    for manager in network.managers:
        assert manager.processes() == {manager.pid}
    assert not list(network.lan.folder.glob("home*/.config/systemd/user/**/lmsnet-*"))
    assert not [folder for folder in network.folders if (folder / "lab.key").exists()]
    report = cli("report", network.node_folder(1), "--json")
    assert len(json.loads(report.stdout)["weights"]) == 4
