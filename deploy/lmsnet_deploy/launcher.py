"""The local launcher: `python -m lmsnet_deploy.launcher RUN METHOD PARENT`.

It forks the members after the imports and before any ZeroMQ context exists, which starts them ten times
faster than fresh interpreters and lets them share memory. The run's key never leaves this memory.
"""

import gc
import json
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import numpy.random  # noqa: F401  (numpy loads it lazily, which every fork would repeat)

from lmsnet_deploy.folder import Job
from lmsnet_deploy.locks import hold
from lmsnet_deploy.member import run_member
from lmsnet_deploy.orphans import die_with
from lmsnet_deploy.supervisor import LOCK, Supervisor
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime.addresses import LOOPBACK, Address, Wiring
from lmsnet_node.runtime.keys import Key
from lmsnet_node.runtime.sockets import allow_descriptors
from lmsnet_node.settings import Plan


class Forks:
    def __init__(self, job: Job, plan: Plan, lock: int) -> None:
        self._job, self._plan, self._lock, self._key = job, plan, lock, Key.generate()
        self._members: dict[int, NodeId] = {}  # by process id
        # The first members wait at the gate, or their work would slow the forking of the rest.
        self._gate: tuple[int, ...] = os.pipe()
        self._reserved = {member: _reserve_port() for member in plan.members}
        self._addresses = {member: Address(*held.getsockname()) for member, held in self._reserved.items()}

    def start(self, member: NodeId) -> int:
        supervisor = os.getpid()
        # A stop that arrives before the child has its own handlers must end it, not reach the keeper's.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        pid = os.fork()
        if pid == 0:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        if pid == 0:
            self._become(member, supervisor)
        self._members[pid] = member
        return pid

    def _become(self, member: NodeId, supervisor: int) -> None:
        status = 1
        try:
            die_with(supervisor)
            os.close(self._lock)
            _share_the_processor(member, len(self._plan.members))
            if self._gate:
                os.close(self._gate[1])
                os.read(self._gate[0], 1)
            os.dup2(2, 1)  # standard output is the keeper's line to its parent
            peers = {peer: self._addresses[peer] for peer in self._plan.peers(member)}
            status = run_member(self._job, self._plan, member, Wiring(self._addresses[member], peers, self._key))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def changes(self) -> list[tuple[NodeId, str, int]]:
        for end in self._gate:
            os.close(end)
        self._gate, changes = (), []
        while self._members:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid == 0:
                break
            if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                changes.append((self._members[pid], "paused" if os.WIFSTOPPED(status) else "running", 0))
            else:
                changes.append((self._members.pop(pid), "ended", os.waitstatus_to_exitcode(status)))
        return changes


def _share_the_processor(member: NodeId, members: int) -> None:
    """Where members must take turns on the cores anyway, switching less often is worth a quarter more speed."""
    cores = sorted(os.sched_getaffinity(0))
    if members >= 4 * len(cores):
        with suppress(OSError):
            # Not pre-empted by ZeroMQ's thread between two sends, and on one core with it and most neighbours.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            os.sched_setaffinity(0, {cores[member * len(cores) // members]})


def _reserve_port() -> socket.socket:
    """Bound but not listening: the kernel gives the port to nobody else, yet the member can listen on it,
    also after a restart, and while the member is dead its peers' connections are refused."""
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind((LOOPBACK, 0))
    return held


def main() -> None:
    root, method, parent = sys.argv[1:]
    die_with(int(parent))
    allow_descriptors()
    job = Job(Path(root), method)
    plan = job.plan()
    with hold(job.control / LOCK) as lock:
        supervisor = Supervisor(job, plan, Forks(job, plan, lock.fileno()), patience_s=plan.run.start_timeout_s)
        gc.freeze()  # or the collector would copy the shared pages into every fork
        gc.set_threshold(20_000)  # rounds make many short-lived tuples and no cycles
        supervisor.run(plan.members)
    print(json.dumps(supervisor.problem))  # a full disk leaves no other way to tell


if __name__ == "__main__":
    main()
