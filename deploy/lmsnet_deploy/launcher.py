"""The launcher: the process that forks a job's members on one machine, and supervises them.

    python -m lmsnet_deploy.launcher RUN METHOD PARENT    a local run, which dies with the process PARENT
    python -m lmsnet_deploy.launcher RUN METHOD lan       one host's part of a run, with `LanOrders` on standard input

It forks the members after the imports and before any ZeroMQ context exists, which starts them ten times
faster than fresh interpreters and lets them share memory. It never writes the run's key down.
"""

import gc
import json
import os
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TypedDict

import numpy.random  # noqa: F401  (numpy loads it lazily, which every fork would repeat)

from lmsnet_deploy.folder import GO, LOCK, Job
from lmsnet_deploy.locks import hold
from lmsnet_deploy.member import run_member
from lmsnet_deploy.orphans import die_with
from lmsnet_deploy.supervisor import Change, Supervisor
from lmsnet_node.graph import NodeId
from lmsnet_node.runtime.addresses import EVERYWHERE, LOOPBACK, Address, Wiring
from lmsnet_node.runtime.keys import Key
from lmsnet_node.runtime.sockets import allow_descriptors
from lmsnet_node.settings import Plan

WAIT_FOR_RESTART_ON_LAN_S = 3600.0  # a host cannot know whether the others are still running
WAIT_FOR_OTHER_HOSTS_S = 900.0


class LanOrders(TypedDict):
    """What the workstation tells the launcher on a host, as JSON."""

    members: list[NodeId]  # those that run on this host
    addresses: dict[str, tuple[str, int]]  # the host and port of every member of the job, by its id
    key: str


@dataclass(frozen=True)
class Placement:
    """The members that run on this machine, and how they reach all the others."""

    members: list[NodeId]
    addresses: dict[NodeId, Address]
    key: Key
    is_on_lan: bool

    def wiring(self, plan: Plan, member: NodeId) -> Wiring:
        """Return where a member listens, and whom it dials."""
        listen = self.addresses[member]
        if self.is_on_lan:
            listen = listen._replace(host=EVERYWHERE)
        peers = {peer: self.addresses[peer] for peer in plan.peers(member)}
        return Wiring(listen, peers, self.key)


class Forks:
    """Starts members as forks of this process, and learns from the kernel what happens to them."""

    def __init__(self, job: Job, plan: Plan, placement: Placement, lock_fd: int) -> None:
        self._job = job
        self._plan = plan
        self._placement = placement
        self._lock_fd = lock_fd
        self._members_by_pid: dict[int, NodeId] = {}
        # The first members block on this pipe until all are forked, or their work would slow the forking of the rest.
        self._gate: tuple[int, int] | None = os.pipe()

    def start(self, member: NodeId) -> int:
        """Fork a member, and return its process id."""
        launcher_pid = os.getpid()
        # A stop that arrives before the child has its own handlers must end it, and not run the supervisor's handler.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        try:
            pid = os.fork()
            if pid == 0:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        if pid == 0:
            self._run_child(member, launcher_pid)
        self._members_by_pid[pid] = member
        return pid

    def _run_child(self, member: NodeId, launcher_pid: int) -> NoReturn:
        status = 1
        try:
            die_with(launcher_pid)
            os.close(self._lock_fd)
            _share_the_processor(member, self._placement.members)
            self._wait_at_gate()
            if self._placement.is_on_lan:
                _wait_for_other_hosts(self._job)
            os.dup2(2, 1)  # standard output is the launcher's line to its parent
            status = run_member(self._job, self._plan, member, self._placement.wiring(self._plan, member))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _wait_at_gate(self) -> None:
        if self._gate:
            read_end, write_end = self._gate
            os.close(write_end)
            os.read(read_end, 1)

    def _open_gate(self) -> None:
        if self._gate:
            for end in self._gate:
                os.close(end)
            self._gate = None

    def changes(self) -> list[Change]:
        """Return what has happened to the members since the last call. The first call lets them begin."""
        self._open_gate()
        changes = []
        while self._members_by_pid:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid == 0:
                break
            if os.WIFSTOPPED(status):
                changes.append(Change(self._members_by_pid[pid], "paused"))
            elif os.WIFCONTINUED(status):
                changes.append(Change(self._members_by_pid[pid], "running"))
            else:
                changes.append(Change(self._members_by_pid.pop(pid), "ended", os.waitstatus_to_exitcode(status)))
        return changes


def _share_the_processor(member: NodeId, members: list[NodeId]) -> None:
    """Pin this process to a core and give it the batch policy, if `members` must take turns on the cores anyway.

    Switching less often is then worth a quarter more speed.
    """
    cores = sorted(os.sched_getaffinity(0))
    if len(members) >= 4 * len(cores):
        core = cores[members.index(member) * len(cores) // len(members)]
        with suppress(OSError):
            # Not pre-empted by ZeroMQ's thread between two sends, and on one core with it and most neighbours.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            os.sched_setaffinity(0, {core})


def _wait_for_other_hosts(job: Job) -> None:
    gives_up_at = time.monotonic() + WAIT_FOR_OTHER_HOSTS_S
    while not (job.control / GO).exists() and time.monotonic() < gives_up_at:
        time.sleep(0.02)


def _reserve_port() -> socket.socket:
    """Return a socket that is bound to a free port, but does not listen.

    The kernel gives the port to nobody else, yet the member can listen on it, also after a restart.
    While the member is dead, its peers' connections are refused.
    """
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind((LOOPBACK, 0))
    return reserved


def _supervise(job: Job, plan: Plan, placement: Placement, patience_s: float) -> None:
    """Run the members to their end, and print any problem as JSON."""
    with hold(job.control / LOCK) as lock:
        supervisor = Supervisor(job, plan, Forks(job, plan, placement, lock.fileno()), patience_s)
        gc.freeze()  # or the collector would copy the shared pages into every fork
        gc.set_threshold(20_000)  # rounds make many short-lived tuples and no cycles
        supervisor.run(placement.members)
    print(json.dumps(supervisor.problem))  # a full disk leaves no other way to tell


def run_locally(job: Job) -> None:
    """Run all members on free loopback ports, with a key that never leaves this memory."""
    plan = job.plan()
    reserved = {member: _reserve_port() for member in plan.members}
    addresses = {member: Address(*held.getsockname()) for member, held in reserved.items()}
    placement = Placement(plan.members, addresses, Key.generate(), is_on_lan=False)
    _supervise(job, plan, placement, plan.run.start_timeout_s)


def run_on_lan(job: Job, orders: LanOrders) -> None:
    """Run this host's members, on the ports and with the key that the workstation has chosen."""
    addresses = {int(member): Address(*address) for member, address in orders["addresses"].items()}
    placement = Placement(orders["members"], addresses, Key(orders["key"]), is_on_lan=True)
    _supervise(job, job.plan(), placement, WAIT_FOR_RESTART_ON_LAN_S)


def main() -> None:
    root, method, parent = sys.argv[1:]
    job = Job(Path(root), method)
    allow_descriptors()
    if parent == "lan":
        run_on_lan(job, json.load(sys.stdin))
    else:
        die_with(int(parent))
        run_locally(job)


if __name__ == "__main__":
    main()
