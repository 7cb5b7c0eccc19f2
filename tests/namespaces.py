"""A LAN of three hosts and a workstation: network namespaces on a bridge, with a real sshd on each host.

Each machine is known by a number, which is also the last part of its address.
"""

import os
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import tomli_w

from support import cli, until

HOSTS = (1, 2, 3)
WORKSTATION = 9
SWITCH = "switch"
# Where each host installs: names that a shell, ssh or systemd would take for something else.
FOLDERS = {1: "plain", 2: 'it\'s a "folder" ;#$(x) %(here)s', 3: "-dash"}


def output_of(*words):
    """Run a command that must succeed, and return what it prints."""
    return subprocess.run([str(word) for word in words], check=True, capture_output=True, text=True).stdout


class NamespaceLan:
    """The machines, with their keys, ssh config, hosts file and installations all in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self.hosts_file = folder / "hosts.toml"
        self.ssh_config = folder / "ssh config"
        self.sshd_pids = {}
        self._prefix = f"lmsnet{os.getpid()}-"

    def namespace(self, machine):
        return f"{self._prefix}{machine}"

    def inside(self, machine):
        """Return the prefix that runs a command on a machine."""
        return ["ip", "netns", "exec", self.namespace(machine)]

    def cli(self, *words, **options):
        """Run `lmsnet` on the workstation."""
        return cli(*words, prefix=self.inside(WORKSTATION), **options)

    def hosts_tables(self):
        """Return the content of the hosts file, fit to be changed and saved in another folder."""
        return tomllib.loads(self.hosts_file.read_text()) | {"ssh_config": str(self.ssh_config)}

    def set_firewall(self, machine, rule):
        """Make this nftables rule the only one for the packets that reach a machine."""
        table = f"table inet f {{ chain i {{ type filter hook input priority 0; {rule}\n }}; }}"
        output_of(*self.inside(machine), "nft", f"table inet f; delete table inet f\n{table}")

    def clear_firewall(self, machine):
        self.set_firewall(machine, "")

    def processes(self, machine):
        """Return the ids of the processes on a machine."""
        return [int(pid) for pid in output_of("ip", "netns", "pids", self.namespace(machine)).split()]

    def build(self):
        """Make the machines, start sshd on the hosts, and write the workstation's files."""
        Path("/run/sshd").mkdir(exist_ok=True)
        for key in ("host", "user"):
            output_of("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self.folder / key)
        output_of("ip", "netns", "add", self.namespace(SWITCH))
        self._ip(SWITCH, "link add br0 up type bridge")
        for machine in (*HOSTS, WORKSTATION):
            self._plug_in(machine)
        self.sshd_pids = {machine: self.start_sshd(machine) for machine in HOSTS}
        self._write_ssh_config()
        python = os.path.realpath(sys.executable)
        hosts = [{"ssh": f"root@pi{k}", "dir": f"{self.folder}/{FOLDERS[k]}", "python": python} for k in HOSTS]
        self.hosts_file.write_text(tomli_w.dumps({"ssh_config": self.ssh_config.name, "host": hosts}))

    def _ip(self, machine, command):
        output_of("ip", "-n", self.namespace(machine), *command.split())

    def _plug_in(self, machine):
        output_of("ip", "netns", "add", self.namespace(machine))
        self._ip(SWITCH, f"link add p{machine} type veth peer name eth0 netns {self.namespace(machine)}")
        self._ip(SWITCH, f"link set p{machine} master br0 up")
        self._ip(machine, f"addr add 10.77.0.{machine}/24 dev eth0")
        self._ip(machine, "link set eth0 up")
        self._ip(machine, "link set lo up")

    def _write_ssh_config(self):
        known_hosts = self.folder / "known"
        known_hosts.write_text("10.77.0.* " + (self.folder / "host.pub").read_text())
        aliases = "".join(f"Host pi{machine}\n HostName 10.77.0.{machine}\n" for machine in HOSTS)
        common = f"Host *\n IdentityFile {self.folder}/user\n UserKnownHostsFile {known_hosts}\n ConnectTimeout 2\n"
        self.ssh_config.write_text(aliases + common)

    def session_of(self, machine):
        """Return the variables that give a login to this machine folders of its own, and make those."""
        folders = {"HOME": self.folder / f"home{machine}", "XDG_RUNTIME_DIR": self.folder / f"run{machine}"}
        for folder in folders.values():
            folder.mkdir(0o700, exist_ok=True)
        return folders

    def start_sshd(self, machine, prefix=(), environment=None):
        """Start a host's sshd, and return its process id."""
        pid_file = self.folder / f"pid{machine}"
        pid_file.unlink(missing_ok=True)
        # With a home of its own, no shell start-up file of this machine is read.
        variables = self.session_of(machine) | (environment or {})
        settings = {
            "ListenAddress": f"10.77.0.{machine}",
            "PidFile": pid_file,
            "AuthorizedKeysFile": self.folder / "user.pub",
            "StrictModes": "no",
            "UsePAM": "no",
            "PasswordAuthentication": "no",
            "SetEnv": " ".join(f"{name}={value}" for name, value in variables.items()),
        }
        sshd = [shutil.which("sshd"), "-f", "/dev/null", "-h", self.folder / "host"]
        sshd += [f"-o{key}={value}" for key, value in settings.items()]
        output_of(*(prefix or self.inside(machine)), *sshd)
        return int(until(lambda: pid_file.exists() and pid_file.read_text()))

    def destroy(self):
        """Kill every process on the machines, and delete them."""
        for machine in (SWITCH, *HOSTS, WORKSTATION):
            if Path("/run/netns", self.namespace(machine)).exists():
                for pid in self.processes(machine):
                    os.kill(pid, signal.SIGKILL)
                output_of("ip", "netns", "del", self.namespace(machine))
