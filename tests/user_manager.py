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
    """Return this process's cgroup in each hierarchy that systemd uses, or the hierarchy's root if that is hidden."""
    path_by_controller = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, path = line.split(":", 2)
        path_by_controller[controller] = path
    groups = []
    for line in Path("/proc/mounts").read_text().splitlines():
        _, root, kind, options, *_ = line.split()
        if kind == "cgroup2" or "name=systemd" in options:
            controller = "" if kind == "cgroup2" else "name=systemd"
            own = Path(root + path_by_controller.get(controller, ""))
            groups.append(own if own.exists() else Path(root))
    return groups


class UserManager:
    """The systemd of one host. `session` has the variables of a login there."""

    def __init__(self, namespace, session):
        need(Path(SYSTEMD).exists() and own_cgroups(), "systemd and cgroups")
        self._namespace = namespace
        self._session = {name: str(path) for name, path in session.items()}
        self._groups = [parent / namespace for parent in own_cgroups()]
        self._process = None

    @property
    def pid(self):
        return self._process.pid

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
        """Return the ids of systemd itself and of all that it has started."""
        return {
            int(pid)
            for group in self._groups
            for file in group.rglob("cgroup.procs")
            for pid in file.read_text().split()
        }

    def cut_power(self):
        """Kill all its processes with no warning, and remove what a reboot would."""
        if self._process:
            self._process.kill()
            self._process.wait()
        while pids := self.processes():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for group in filter(Path.exists, self._groups):
            for folder in [*sorted(group.rglob("*/"), reverse=True), group]:
                until(lambda folder=folder: try_to_remove(folder))
        shutil.rmtree(Path(self._session["XDG_RUNTIME_DIR"]) / "systemd", ignore_errors=True)


def try_to_remove(cgroup):
    """Remove a cgroup, and return whether it has gone."""
    with suppress(OSError):  # while its last process dies
        cgroup.rmdir()
    return not cgroup.exists()
