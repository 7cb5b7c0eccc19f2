"""A job's processes on a LAN host, under a supervisord of their own.

Its socket, its settings and the run's key are in a private folder with a short, plain name. Links from
there to the installation and the run keep users' paths out of supervisor's own quoting rules.

    python -m lmsnet_deploy.supervised PRIVATE keeper | ID
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from xmlrpc.client import Fault, ServerProxy

from supervisor.xmlrpc import SupervisorTransport

from lmsnet_deploy.folder import GO, READY, Job
from lmsnet_deploy.locks import hold
from lmsnet_deploy.member import run_member
from lmsnet_deploy.supervisor import LOCK, Supervisor
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime.addresses import EVERYWHERE, Address, Wiring
from lmsnet_node.runtime.keys import Key
from lmsnet_node.runtime.sockets import allow_descriptors
from lmsnet_node.threads import ONE_THREAD

WAIT_FOR_RESTART_S = 3600.0  # this host cannot know whether the others are still running
WAIT_FOR_OTHER_HOSTS_S = 900.0

SERVER = """\
[supervisord]
logfile={private}/supervisord.log
pidfile={private}/supervisord.pid
childlogdir={private}
directory={private}
[unix_http_server]
file={private}/socket
chmod=0700
[rpcinterface:supervisor]
supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface
"""
PROGRAM = """\
[program:{name}]
command={private}/env/bin/python -m lmsnet_deploy.supervised {private} {role}
autostart={autostart}
autorestart=false
startsecs=0
startretries=0
redirect_stderr=true
stdout_logfile={private}/run/control/{method}/{name}.log
"""


def launch(job: Job, members: list[NodeId], addresses: dict[str, Any], key: Key) -> None:
    """Returns once supervisord has detached itself."""
    private = Path(tempfile.mkdtemp(prefix="lmsnet-", dir="/tmp"))
    (private / "env").symlink_to(sys.prefix)
    (private / "run").symlink_to(job.root.resolve())
    key.write(private / "key")
    (private / "job.json").write_text(json.dumps({"method": job.method, "members": members, "addresses": addresses}))
    job.control.mkdir(parents=True, exist_ok=True)
    roles = {"keeper": "keeper"} | {_program(member): str(member) for member in members}
    programs = [
        PROGRAM.format(private=private, name=name, role=role, autostart=name == "keeper", method=job.method)
        for name, role in roles.items()
    ]
    (private / "supervisord.conf").write_text(SERVER.format(private=private) + "".join(programs))
    allow_descriptors()  # supervisord holds three for each member
    command = [sys.executable, "-m", "supervisor.supervisord", "-c", str(private / "supervisord.conf")]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, cwd=private, env=os.environ | ONE_THREAD)


def _program(member: NodeId) -> str:
    return f"member{member}"


class Supervised:
    def __init__(self, private: Path) -> None:
        transport = SupervisorTransport(None, None, f"unix://{private}/socket")
        self.supervisor: Any = ServerProxy("http://localhost", transport).supervisor
        self._running: dict[NodeId, tuple[int, str]] = {}  # process id and state

    def start(self, member: NodeId) -> int:
        try:
            self.supervisor.startProcess(_program(member), False)
        except Fault as fault:
            raise OSError(fault.faultString) from None
        pid = self.supervisor.getProcessInfo(_program(member))["pid"]
        self._running[member] = pid, "running"
        return pid

    def changes(self) -> list[tuple[NodeId, str, int]]:
        """Supervisor does not notice a stopped process, so the kernel is asked."""
        changes = []
        for member, (pid, known) in list(self._running.items()):
            state = _kernel_state(pid)
            if state == "ended":
                info = self.supervisor.getProcessInfo(_program(member))
                if not info["pid"]:
                    del self._running[member]
                    changes.append((member, state, info["exitstatus"]))
            elif state != known:
                self._running[member] = pid, state
                changes.append((member, state, 0))
        return changes


def _kernel_state(pid: int) -> str:
    try:
        letter = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "ended"
    return {"T": "paused", "Z": "ended", "X": "ended"}.get(letter, "running")


def _wait_for_other_hosts(job: Job, member: NodeId) -> None:
    (job.control / f"{member}{READY}").touch()
    gives_up_at = time.monotonic() + WAIT_FOR_OTHER_HOSTS_S
    while not (job.control / GO).exists() and time.monotonic() < gives_up_at:
        time.sleep(0.02)


def main() -> None:
    private, role = Path(sys.argv[1]), sys.argv[2]
    orders = json.loads((private / "job.json").read_bytes())
    job = Job((private / "run").resolve(), orders["method"])
    plan = job.plan()
    if role != "keeper":
        member = int(role)
        addresses = {int(k): Address(*address) for k, address in orders["addresses"].items()}
        peers = {peer: addresses[peer] for peer in plan.peers(member)}
        wiring = Wiring(addresses[member]._replace(host=EVERYWHERE), peers, Key.read(private / "key"))
        _wait_for_other_hosts(job, member)
        sys.exit(run_member(job, plan, member, wiring))
    fcntl.flock(os.open(private, os.O_RDONLY), fcntl.LOCK_EX)  # systemd-tmpfiles leaves a locked folder alone
    processes = Supervised(private)
    try:
        with hold(job.control / LOCK):
            Supervisor(job, plan, processes, WAIT_FOR_RESTART_S).run(orders["members"])
    finally:
        processes.supervisor.shutdown()
        shutil.rmtree(private)


if __name__ == "__main__":
    main()
