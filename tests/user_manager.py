"""A real `systemd --user` inside a network namespace, which can lose its power."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from support import need, until

SYSTEMD = "/lib/systemd/systemd"
# It refuses to run unless the machine seems to have been booted by systemd.
START = f"""
for group in "$@"; do echo $$ > "$group/cgroup.procs"; done
mkdir -p /run/systemd && mount -t tmpfs tmpfs /run/systemd && mkdir /run/systemd/system && exec {SYSTEMD} --user
"""


def own_cgroups():
    """In the hierarchies that systemd uses."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    found = [
        (at, paths.get("" if kind == "cgroup2" else "name=systemd", ""))
        for _, at, kind, how, *_ in mounts
        if kind == "cgroup2" or "name=systemd" in how
    ]
    return [Path(at + path) if Path(at + path).exists() else Path(at) for at, path in found]


class UserManager:
    def __init__(self, namespace, session):
        need(Path(SYSTEMD).exists() and own_cgroups(), "systemd and cgroups")
        self._namespace, self._session = namespace, {name: str(path) for name, path in session.items()}
        self._groups = [parent / namespace for parent in own_cgroups()]
        self._process = None

    def boot(self):
        for group in self._groups:
            group.mkdir()
        inside = ["nsenter", f"--net=/run/netns/{self._namespace}", "unshare", "--mount"]
        environment = self._session | {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        self._process = subprocess.Popen([*inside, "sh", "-ec", START, "-", *self._groups], env=environment)
        until(lambda: self._process.poll() is not None or self.systemctl("is-active", "default.target") == "active")
        assert self._process.poll() is None

    def systemctl(self, *words):
        command = ["systemctl", "--user", *words]
        return subprocess.run(command, env=os.environ | self._session, capture_output=True, text=True).stdout.strip()

    def processes(self):
        return {
            int(pid)
            for group in self._groups
            for file in group.rglob("cgroup.procs")
            for pid in file.read_text().split()
        }

    def cut_power(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        while pids := self.processes():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for group in filter(Path.exists, self._groups):
            for folder in [*sorted(group.rglob("*/"), reverse=True), group]:
                until(lambda folder=folder: removed(folder))
        shutil.rmtree(Path(self._session["XDG_RUNTIME_DIR"]) / "systemd", ignore_errors=True)


def removed(cgroup):
    with suppress(OSError):  # while its last process dies
        cgroup.rmdir()
    return not cgroup.exists()
