"""A LAN of three hosts and a workstation: network namespaces on a bridge, with a real sshd on each host."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import tomli_w

from support import cli, until

HOSTS = (1, 2, 3)
WORKSTATION = 9
# Names that a shell, ssh or systemd would take for something else.
FOLDERS = {1: "plain", 2: 'it\'s a "folder" ;#$(x) %(here)s', 3: "-dash"}


def sh(*words, **options):
    return subprocess.run([str(word) for word in words], check=True, capture_output=True, text=True, **options).stdout


class Lan:
    def __init__(self, folder):
        self.folder, self.name = folder, f"lmsnet{os.getpid()}-"
        self.hosts_file = folder / "hosts.toml"

    def inside(self, machine):
        return ["ip", "netns", "exec", f"{self.name}{machine}"]

    def cli(self, *words, **options):
        return cli(*words, prefix=self.inside(WORKSTATION), **options)

    def drop(self, machine, rule=""):
        """Replaces the machine's firewall. An empty rule heals."""
        table = f"table inet f {{ chain i {{ type filter hook input priority 0; {rule}\n }}; }}"
        sh(*self.inside(machine), "nft", f"table inet f; delete table inet f\n{table}")

    def processes(self, machine):
        return [int(pid) for pid in sh("ip", "netns", "pids", f"{self.name}{machine}").split()]

    def build(self):
        switch = f"{self.name}switch"
        Path("/run/sshd").mkdir(exist_ok=True)
        for key in ("host", "user"):
            sh("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self.folder / key)
        sh("ip", "netns", "add", switch)
        sh("ip", "-n", switch, "link", "add", "br0", "up", "type", "bridge")
        for machine in (*HOSTS, WORKSTATION):
            space = f"{self.name}{machine}"
            sh("ip", "netns", "add", space)
            sh("ip", "-n", switch, "link", "add", f"p{machine}", "type", "veth", "peer", "name", "eth0", "netns", space)
            sh("ip", "-n", switch, "link", "set", f"p{machine}", "master", "br0", "up")
            sh("ip", "-n", space, "addr", "add", f"10.77.0.{machine}/24", "dev", "eth0")
            for device in ("eth0", "lo"):
                sh("ip", "-n", space, "link", "set", device, "up")
        self.sshd = {machine: self.start_sshd(machine) for machine in HOSTS}
        (self.folder / "known").write_text("10.77.0.* " + (self.folder / "host.pub").read_text())
        aliases = "".join(f"Host pi{machine}\n HostName 10.77.0.{machine}\n" for machine in HOSTS)
        common = (
            f"Host *\n IdentityFile {self.folder}/user\n UserKnownHostsFile {self.folder}/known\n ConnectTimeout 2\n"
        )
        (self.folder / "ssh config").write_text(aliases + common)
        python = os.path.realpath(sys.executable)
        hosts = [{"ssh": f"root@pi{m}", "dir": f"{self.folder}/{FOLDERS[m]}", "python": python} for m in HOSTS]
        self.hosts_file.write_text(tomli_w.dumps({"ssh_config": "ssh config", "host": hosts}))

    def session_of(self, machine):
        folders = {"HOME": self.folder / f"home{machine}", "XDG_RUNTIME_DIR": self.folder / f"run{machine}"}
        for folder in folders.values():
            folder.mkdir(0o700, exist_ok=True)
        return folders

    def start_sshd(self, machine, prefix=(), environment=None):
        """Returns its process id."""
        pid_file = self.folder / f"pid{machine}"
        settings = {
            "ListenAddress": f"10.77.0.{machine}",
            "PidFile": pid_file,
            "AuthorizedKeysFile": self.folder / "user.pub",
        }
        settings |= {"StrictModes": "no", "UsePAM": "no", "PasswordAuthentication": "no"}
        # With a home of its own, no shell start-up file of this machine is read.
        settings["SetEnv"] = " ".join(
            f"{name}={path}" for name, path in (self.session_of(machine) | (environment or {})).items()
        )
        options = [f"-o{key}={value}" for key, value in settings.items()]
        pid_file.unlink(missing_ok=True)
        sh(
            *(prefix or self.inside(machine)),
            shutil.which("sshd"),
            "-f",
            "/dev/null",
            "-h",
            self.folder / "host",
            *options,
        )
        return int(until(lambda: pid_file.exists() and pid_file.read_text()))

    def destroy(self):
        for machine in ("switch", *HOSTS, WORKSTATION):
            if Path(f"/run/netns/{self.name}{machine}").exists():
                for pid in self.processes(machine):
                    os.kill(pid, signal.SIGKILL)
                sh("ip", "netns", "del", f"{self.name}{machine}")
