"""Hosts that are known by .local names, with a real avahi in namespaces of its own."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import cli, events, last_round, need, until

SET_UP = """
set -e
mkdir upper work
mount -t overlay overlay -o lowerdir=/etc,upperdir=upper,workdir=work /etc
mount -t tmpfs tmpfs /run
echo 'hosts: files mdns4_minimal [NOTFOUND=return]' > /etc/nsswitch.conf
printf '[server]\\nenable-dbus=no\\nuse-ipv6=no\\nallow-interfaces=lan0\\n' > /etc/avahi/avahi-daemon.conf
cp names /etc/avahi/hosts
ip link set lo up
ip link add lan0 type veth peer name lan1
ip addr add 10.77.1.1/24 dev lan0
for host in 0 1 2 9; do ip addr add 10.77.1.1$host/32 dev lo; done
ip link set lan0 up
ip link set lan1 up
exec avahi-daemon --no-drop-root --no-chroot --no-rlimits
"""
TIMEOUT_S = 3


class Avahi:
    """An avahi that publishes pi0.local to pi2.local. Hosts are given as {number: the last digit of its address}."""

    def __init__(self, spawn):
        Path("names").write_text(self.hosts_text({0: 0, 1: 1, 2: 2}))
        self.daemon = spawn("unshare", "--net", "--mount", "sh", "-c", SET_UP, stderr=subprocess.DEVNULL)
        self.inside = ["nsenter", "--target", str(self.daemon.pid), "--net", "--mount", f"--wd={Path.cwd()}"]
        until(lambda: Path(f"/proc/{self.daemon.pid}/comm").read_text() == "avahi-daemon\n")
        until(lambda: subprocess.run([*self.inside, "getent", "hosts", "pi2.local"]).returncode == 0)

    @staticmethod
    def hosts_text(hosts):
        return "".join(f"10.77.1.1{last} pi{k}.local\n" for k, last in hosts.items())

    def publish(self, hosts):
        subprocess.run([*self.inside, "tee", "/etc/avahi/hosts"], input=self.hosts_text(hosts).encode(), check=True)
        self.daemon.send_signal(signal.SIGHUP)


@pytest.fixture
def avahi(spawn):
    need(os.geteuid() == 0 and shutil.which("avahi-daemon"), "root and avahi")
    need(list(Path("/usr/lib").glob("*/libnss_mdns4_minimal.so*")), "libnss-mdns")
    return Avahi(spawn)


@pytest.mark.long
def test_an_unplugged_host_takes_nobody_down_and_is_found_at_its_new_address(avahi, spawn):
    def start(k, last_digit):
        peers = ",".join(f"{other}=pi{other}.local" for other in {0, 1, 2} - {k})
        options = "--peers", peers, "--listen", f"10.77.1.1{last_digit}", "--key", "lab.key", "--rate-hz", 50, "--json"
        return spawn(*avahi.inside, "node", "start", "--id", k, *options)

    def most_open_files():
        return max(len(list(Path(f"/proc/{node.pid}/fd").iterdir())) for node in nodes[:2])

    cli("keygen", "lab.key")
    nodes = [start(k, k) for k in range(3)]
    until(lambda: last_round("runs") > 50)
    before = most_open_files()

    # Unplug pi2: its name goes, and its port and its node fall silent.
    avahi.publish({0: 0, 1: 1})
    subprocess.run(
        [*avahi.inside, "nft", "table inet f { chain i { type filter hook input priority 0; tcp dport 5602 drop; }; }"],
        check=True,
    )
    nodes[2].send_signal(signal.SIGSTOP)
    for _ in range(20):
        time.sleep(1)
        assert most_open_files() <= before + 2  # a look-up under way holds a socket
    changes = events("runs/node-0", "neighbours") + events("runs/node-1", "neighbours")
    assert {peer for change in changes for peer in change["lost"]} == {2}

    # Plug it in again, at another address.
    nodes[2].kill()
    subprocess.run([*avahi.inside, "nft", "delete table inet f"], check=True)
    avahi.publish({0: 0, 1: 1, 2: 9})
    start(2, 9)
    until(lambda: events("runs/node-0", "neighbours")[-1]["alive"] == [1, 2])
    for node in nodes[:2]:
        node.terminate()
    for node in nodes[:2]:
        assert json.loads(node.communicate()[0])["longest_stall_s"] < TIMEOUT_S + 0.5
