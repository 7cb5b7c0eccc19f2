"""What a host receives and stores, how its installation is replaced, and what `hosts check` finds there."""

import json
import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import tomli_w

import lmsnet
from lmsnet_deploy import bundle
from lmsnet_deploy.hosts import Host, Hosts
from lmsnet_deploy.install import install
from lmsnet_deploy.on_host import unpack
from lmsnet_node.errors import BadInput
from mock_hosts import MockHosts
from namespaces import FOLDERS, output_of
from support import cli, save, until

pytestmark = pytest.mark.xdist_group("lan")
ADVICE = "add its package to `packages` in the hosts file"


class SpareHost:
    """The first host with a `dir` of its own, which begins as a copy of its installation."""

    def __init__(self, lan, folder):
        self.lan = lan
        self.folder = folder
        self.environment = folder / "env"
        self.site_packages = self.environment / unpack.SITE_PACKAGES
        shutil.copytree(lan.folder / FOLDERS[1] / "env", self.environment, symlinks=True)
        self.write_hosts_file()

    def write_hosts_file(self, **keys):
        tables = self.lan.hosts_tables()
        tables["host"] = [tables["host"][0] | {"dir": str(self.folder)} | keys]
        Path("hosts.toml").write_text(tomli_w.dumps(tables))

    def install(self, *variables, status=0):
        """Run `hosts install`, and return what it says."""
        return cli("hosts", "install", "hosts.toml", prefix=[*self.lan.offline, *variables], status=status).stderr

    def check(self, status):
        """Return the text of each of the host's findings."""
        (found,) = json.loads(self.lan.cli("hosts", "check", "hosts.toml", "--json", status=status).stdout)
        return {name: finding["text"] for name, finding in found.items() if name != "host"}

    def command(self, *words):
        """Return the command that runs lmsnet on the host, as a unit does."""
        return [*self.lan.inside(1), self.environment / "bin/python", "-I", "-m", "lmsnet", *map(str, words)]

    def run(self, *words, stdin=""):
        return subprocess.run(self.command(*words), input=stdin, capture_output=True, text=True)

    def received_bytes(self):
        """Return how much the host's network interface has received so far."""
        return int(output_of(*self.lan.inside(1), "cat", "/sys/class/net/eth0/statistics/rx_bytes"))

    def names(self):
        return sorted(path.name for path in self.folder.iterdir())

    def stored_bytes(self):
        return int(output_of("du", "-sB1", self.folder).split()[0])


@pytest.fixture
def host(lan):
    spare = SpareHost(lan, lan.folder / "spare")
    yield spare
    shutil.rmtree(spare.folder)


def another_build(last_line=""):
    """Copy lmsnet with one more line of code, and return the variable with which a command runs that copy."""
    for package in bundle.PACKAGES:
        shutil.copytree(Path(find_spec(package).origin).parent, Path("next", package), dirs_exist_ok=True)
    with Path("next/lmsnet_deploy/host_agent.py").open("a") as file:
        file.write(f"{last_line}\n")
    return f"PYTHONPATH={Path('next').absolute()}"


def program(name, script):
    Path(name).write_text(f"#!/bin/bash\n{script}\n")
    Path(name).chmod(0o755)
    return str(Path(name).absolute())


@pytest.mark.long
def test_an_earlier_releases_installation_shrinks_and_an_upgrade_then_sends_only_lmsnet(host):
    # Such a release, killed in an upgrade, has left the good installation aside, a torn one, and its wheels.
    (host.environment / unpack.CONTENTS_FILE).unlink()
    (host.site_packages / "scipy.py").touch()
    host.environment.rename(host.folder / "env.last")
    for debris in ("env/build.txt", "tmpa1b2c3d4/lmsnet-0.3.0-py3-none-any.whl", "tmp_of_mine/notes.txt"):
        (host.folder / debris).parent.mkdir()
        (host.folder / debris).touch()
    at_first = host.received_bytes()
    assert host.install().count(": sent ") == 4
    installed = host.received_bytes()
    assert host.names() == ["env", "tmp_of_mine"]
    assert not (host.site_packages / "scipy.py").exists()

    assert "sending 1 of" in host.install(another_build())
    sizes = installed - at_first, host.received_bytes() - installed, host.stored_bytes()
    print("received {:,}, then {:,}, and stores {:,}".format(*sizes))
    assert sizes[0] < 35e6
    assert sizes[1] < 2e6
    assert sizes[2] < 150e6
    assert output_of(host.environment / "bin/lmsnet", "--version").startswith("lmsnet ")


@pytest.mark.long
def test_an_upgrade_that_is_killed_or_does_not_start_leaves_the_old_one_working(host, spawn):
    hang = f"import os, time; open({str(Path('pid').absolute())!r}, 'w').write(str(os.getpid())); time.sleep(200)"
    upgrade = spawn(*host.lan.offline, another_build(hang), "lmsnet", "hosts", "install", "hosts.toml")
    starting = int(until(lambda: Path("pid").exists() and Path("pid").read_text(), 120))
    os.killpg(os.getpgid(starting), signal.SIGKILL)
    assert upgrade.wait() == 2
    assert host.names() == ["env", "env.new"]
    assert "up to date" in host.install()  # which it is only if it starts
    assert host.names() == ["env"]

    said = host.install(another_build("raise ImportError('no such luck')"), status=2)
    assert "the new installation does not start, so nothing was changed: ImportError: no such luck" in said
    assert host.names() == ["env"]
    assert host.check(status=0)["lmsnet"] == bundle.build()


@pytest.mark.long
def test_a_damaged_installation_fails_the_check_and_is_mended(host):
    (host.site_packages / "zmq/__init__.py").write_text("raise ImportError('libzmq.so.5: cannot open')")
    assert "does not start (ImportError: libzmq.so.5: cannot open); run" in host.check(status=2)["lmsnet"]
    (host.environment / "bin/python").unlink()
    (host.environment / "bin/python").symlink_to("python2.7")  # as when the system's Python has moved on
    assert "its Python cannot be run" in host.check(status=2)["lmsnet"]
    assert "sending 1 of" in host.install()
    assert host.check(status=0)["lmsnet"] == bundle.build()


@pytest.mark.long
def test_a_full_disk_and_a_wrong_clock_are_found_and_nothing_is_left_behind(host):
    # The scripts that hosts are sent come third among Python's arguments.
    late = f'exec "{os.path.realpath(sys.executable)}" -I -c "${{3/time.time()/time.time() - 90}}" "${{@:4}}"'
    small = host.folder / "small"
    small.mkdir()
    on_host = ["nsenter", "--mount", f"--target={host.lan.sshd_pids[1]}"]
    output_of(*on_host, "mount", "-t", "tmpfs", "-o", "size=60M", "tmpfs", small)
    try:
        host.write_hosts_file(dir=str(small), python=program("python", late))
        found = host.check(status=2)
        assert "it has only 62 MB free" in found["space"]
        assert "its clock is 90 s behind" in found["clock"]
        assert "has 63 MB free, and the installation needs" in host.install(status=2)
        assert output_of(*on_host, "ls", "-A", small) == ""
    finally:
        output_of(*on_host, "umount", small)


@pytest.mark.long
def test_a_missing_library_is_named_and_packages_adds_it(host):
    Path("level.csv").write_text("level\n" + "1\n2\n" * 50)
    refused = host.run("node", "start", "--id", 0, "--data", "level.csv", "--target", "level")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert ADVICE in refused.stderr

    Path("mine.py").write_text("import wheel\nclass Half:\n    def weights(self, own, heard):\n        return {}\n")
    experiment = lmsnet.Experiment(run={"rounds": 20}, network={"nodes": 2}, method=[{"weights": "mine:Half"}])
    words = "run", save(experiment), "--hosts", "hosts.toml", "--no-report"
    refused = host.lan.cli(*words, status=2)
    assert f"lacks wheel; {ADVICE}" in refused.stderr

    output_of(sys.executable, "-m", "pip", "download", "--dest", host.lan.folder / "wheels", "wheel")
    host.write_hosts_file(packages=["wheel"])
    assert "the hosts file asks for ['wheel']" in host.lan.cli(*words, status=2).stderr
    host.install()
    host.lan.cli(*words)


@pytest.mark.long
def test_a_live_node_works_on_a_host_and_only_a_deployed_ones_port_passes_the_check(host, spawn):
    def start(port, folder):
        words = "node", "start", "--id", 0, "--listen", f"0.0.0.0:{port}", "--key", Path("lab.key").absolute()
        live = "--data", "-", "--target", "t", "--predictions"
        node = spawn(*host.command(*words, *live), stdin=subprocess.PIPE, cwd=folder)
        node.stdin.write('{"t": 20.5}\n' * 20)
        node.stdin.flush()
        assert "forecast" in json.loads(node.stdout.readline())

    cli("keygen", "lab.key")
    start(5600, host.folder)
    start(5601, ".")
    asked = host.run("status", "--peers", "0=127.0.0.1:5600", "--key", "lab.key", "--json")
    assert json.loads(asked.stdout)["nodes"]["0"]["round"] > 0
    host.write_hosts_file(nodes=[0])
    assert "the deployment is on 5600" in host.check(status=0)["ports"]
    host.write_hosts_file(nodes=[0, 1])
    assert host.check(status=2)["ports"].startswith("port 5601 is in use")


def test_a_host_is_ready_while_another_has_yet_to_answer(monkeypatch):
    mocks = MockHosts("hosts", bundle.build())
    mocks.write_hosts_file("hosts.toml", slow=None, quick=None)
    monkeypatch.setenv("PATH", mocks.path_variable)
    go = Path("go").absolute()
    waits = f'for _ in $(seq 600); do [ -e "{go}" ] && exec python3 "$@"; sleep 0.1; done; exit 1'
    ready = []

    def on_ready(host):
        ready.append(host.ssh)
        go.touch()

    hosts = Hosts([Host("slow", "127.0.0.1", python=program("waits", waits)), Host("quick", "127.0.0.1")])
    assert install(hosts, print, on_ready) == {}
    assert ready == ["quick", "slow"]


def test_a_host_stays_full_until_it_is_told_otherwise(monkeypatch):
    def gather(folder, python, machine, glibc, say, packages, full):
        raise BadInput(f"full is {full}")

    mocks = MockHosts("hosts", "an earlier build")
    mocks.write_hosts_file("hosts.toml", big=None, small=None)
    contents = {"python": "3.11", "packages": [], "is_full": True}
    (mocks.installation("big") / "env" / unpack.CONTENTS_FILE).write_text(
        json.dumps({"contents": contents, "wheels": []})
    )
    monkeypatch.setenv("PATH", mocks.path_variable)
    monkeypatch.setattr(bundle, "gather", gather)
    hosts = Hosts([Host("big", "127.0.0.1"), Host("small", "127.0.0.1")])
    assert list(install(hosts, print).values()) == ["big: full is True", "small: full is False"]
    assert list(install(hosts, print, full=False).values()) == ["big: full is False", "small: full is False"]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_the_switch_works_on_any_file_system(monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(unpack, "exchange", lambda one, other: False)
    monkeypatch.setattr(os, "sync", lambda: None)
    for name in ("env", "env.new"):
        Path("dir", name).mkdir(parents=True)
        Path("dir", name, "build.txt").write_text(name)
    unpack.switch(Path("dir"))
    unpack.clear_leftovers(Path("dir"))
    assert {str(path): path.read_text() for path in Path("dir").glob("*/*")} == {"dir/env/build.txt": "env.new"}
