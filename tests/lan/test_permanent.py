"""`hosts deploy` under a real systemd: whatever happens, the network is healthy again without help."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import tomli_w

import lmsnet
from lmsnet_deploy.bundle import PACKAGES
from lmsnet_node.runtime import files
from support import ROOT, ask, cli, until
from user_manager import UserManager

pytestmark = pytest.mark.xdist_group("lan")
READER = """
n=0
while [ ! -e broken ]; do
    n=$((n + 1))
    awk -v n=$n 'BEGIN { srand(n); printf "{\\"temp\\": %.3f}\\n", 20 + sin(n / 9) + rand() / 10 }'
    sleep 0.1
done
exit 3"""


@pytest.fixture
def managers(lan):
    found = {machine: UserManager(f"{lan.name}{machine}", lan.session_of(machine)) for machine in (1, 2, 3)}
    try:
        for manager in found.values():
            manager.boot()
        yield found
    finally:
        for manager in found.values():
            manager.cut_power()


def test_a_deployment_outlives_kills_failures_reboots_changes_and_an_upgrade(lan, managers):
    raw = lmsnet.Experiment.load(lan.hosts_file).raw | {"ssh_config": str(lan.folder / "ssh config")}
    for host in raw["host"]:  # other tests need their installations as they are
        shutil.copytree(Path(host["dir"], "env"), Path(host["dir"] + " 2", "env"), symlinks=True, copy_function=os.link)
        host["dir"] += " 2"
    folders = [Path(host["dir"]) for host in raw["host"]]
    Path("hosts.toml").write_text(tomli_w.dumps(raw))

    def status():
        return ask("--hosts", "hosts.toml", prefix=lan.inside(9))

    def healthy(**boots):
        """Waits until all are well and linked, and these have had so many boots."""

        def look():
            code, nodes = status()
            is_linked = all(peer["alive"] for node in nodes.values() for peer in node["peers"].values())
            has_booted = all(nodes[name[1:]]["boots"] == count for name, count in boots.items())
            return not code and is_linked and has_booted and all(node["last"] for node in nodes.values()) and nodes

        return until(look, 60)

    def saved_round(node):
        return (files.last_model(folders[node] / "runs" / f"node-{node}") or {"round": 0})["round"]

    def resumed_at(node):
        events = files.read_records(files.boots(folders[node] / "runs" / f"node-{node}")[-1] / files.EVENTS)
        return next(event["round"] for event in events if event["event"] == "joined")

    lan.cli("hosts", "deploy", "hosts.toml", "--target", "temp", "--reader", READER)
    assert list(healthy(n0=1, n1=1, n2=1)) == ["0", "1", "2"]
    assert lan.cli("hosts", "deploy", "hosts.toml").stderr.count("kept lmsnet-node") == 3
    until(lambda: min(map(saved_round, range(3))) > 5)
    assert files.read_records(folders[1] / "runs/node-1/predictions.jsonl")[-1]["forecast"] == pytest.approx(20, abs=2)

    os.kill(int(managers[2].systemctl("show", "--property=MainPID", "--value", "lmsnet-node-1")), signal.SIGKILL)
    healthy(n0=1, n1=2, n2=1)
    assert resumed_at(1) > 5

    (folders[0] / "broken").touch()
    nodes = until(lambda: (found := status())[0] and found[1])
    assert (nodes["0"]["status"], nodes["0"]["reason"]) == ("silent", "the reader failed with status 3")
    (folders[0] / "broken").unlink()
    healthy(n0=1)

    for manager in managers.values():
        manager.cut_power()
    saved = list(map(saved_round, range(3)))
    assert [node["status"] for node in status()[1].values()] == ["unreachable"] * 3
    for manager in managers.values():
        manager.boot()
    healthy(n0=2, n1=3, n2=2)
    assert list(map(resumed_at, range(3))) == saved

    # From a workstation that has nothing but the hosts file.
    secret = Path("lab.key").read_text()
    for name in ("lab.key", "hosts.deployed.json"):
        Path(name).unlink()
    assert lan.cli("hosts", "deploy", "hosts.toml").stderr.count("kept lmsnet-node") == 3
    Path("hosts.toml").write_text(tomli_w.dumps(raw | {"host": raw["host"][::2]}))
    assert "removed lmsnet-node-1" in lan.cli("hosts", "deploy", "hosts.toml").stderr
    assert {k: list(node["peers"]) for k, node in healthy(n0=3, n2=3).items()} == {"0": ["2"], "2": ["0"]}
    assert (Path("lab.key").read_text(), managers[2].processes()) == (secret, {managers[2]._process.pid})

    for package in PACKAGES:
        shutil.copytree(
            next(ROOT.glob(f"*/{package}") if "_" in package else ROOT.glob(package)), Path("next", package)
        )
    Path("next/lmsnet/news.txt").write_text("a later release")
    cli("hosts", "deploy", "hosts.toml", prefix=[*lan.offline, f"PYTHONPATH={Path('next').absolute()}"])
    healthy(n0=4, n2=4)
    assert all(next(folders[k].glob("env/lib/*/*/lmsnet/news.txt")) and resumed_at(k) > saved[k] for k in (0, 2))

    lan.cli("hosts", "remove", "hosts.toml")
    assert [len(manager.processes()) for manager in managers.values()] == [1, 1, 1]
    assert not [*lan.folder.glob("home*/.config/systemd/user/**/lmsnet-*"), *lan.folder.glob("* 2/lab.key")]
    report = subprocess.run(["lmsnet", "report", folders[1] / "runs/node-1", "--json"], capture_output=True, check=True)
    assert len(json.loads(report.stdout)["weights"]) == 4
