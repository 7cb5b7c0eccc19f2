"""A place where members run. This machine is one; each host of a LAN is another."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, Protocol

from lmsnet_deploy import control
from lmsnet_deploy.control import SiteStatus
from lmsnet_deploy.curves import CurveFollower
from lmsnet_deploy.folder import Job
from lmsnet_deploy.supervisor import STOP_PATIENCE_S
from lmsnet_node.graph import NodeId
from lmsnet_node.threads import ONE_THREAD


class Unreachable(Exception):
    """A host did not answer. The text says which, why, and what to try."""


class Site(Protocol):
    name: str

    def prepare(self, job: Job) -> None:
        """Start the members' processes. On a LAN they then wait for `release`."""

    def release(self) -> None: ...

    def read_status(self, job: Job) -> SiteStatus:
        """May raise Unreachable, as may the others."""

    def inspect(self, job: Job, member: NodeId) -> dict[str, Any]: ...

    def request(self, job: Job, action: str, member: Any = None) -> None: ...

    def idle(self, seconds: float) -> None:
        """Let time pass, but no more once the job is known to be over."""

    def collect(self, job: Job) -> None:
        """Bring the members' files into the run folder."""

    def close(self) -> None: ...


class ThisMachine:
    name = "this machine"

    def __init__(self, curves: CurveFollower | None) -> None:
        self._curves = curves
        self._supervisor: subprocess.Popen[str] | None = None
        self._problem: dict[str, str] | None = None

    def prepare(self, job: Job) -> None:
        # -P: a user's numpy.py in the working folder must not be imported. A session of its own keeps
        # Ctrl-C for the command line, which then stops the run in order.
        self._supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "lmsnet_deploy.launcher", job.root, job.method, str(os.getpid())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | ONE_THREAD,
            start_new_session=True,
        )

    def release(self) -> None:
        pass

    def read_status(self, job: Job) -> SiteStatus:
        if self._supervisor and self._supervisor.poll() is not None:
            told, status = self._supervisor.communicate()[0], self._supervisor.returncode
            died = {"kind": "crashed", "text": f"the launcher ended with status {status}, and its nodes with it"}
            self._supervisor, self._problem = None, json.loads(told) if told else died
        seen = control.read_status(job, curves=self._curves)
        return seen | {
            "is_kept": seen["is_kept"] or bool(self._supervisor),
            "problem": seen["problem"] or self._problem,
        }

    def inspect(self, job: Job, member: NodeId) -> dict[str, Any]:
        return control.inspect(job, member)

    def request(self, job: Job, action: str, member: Any = None) -> None:
        if self._supervisor and action == "stop":
            _end(self._supervisor)
        else:
            control.request(job, action, member)

    def idle(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._supervisor.wait(seconds) if self._supervisor else time.sleep(seconds)

    def collect(self, job: Job) -> None:
        pass

    def close(self) -> None:
        if self._supervisor:
            _end(self._supervisor)
            self._supervisor.communicate()
            self._supervisor = None


def _end(supervisor: "subprocess.Popen[str]") -> None:
    """By signal, which needs no room on the disk. If it hangs, or at a second Ctrl-C, it dies with its members."""
    try:
        supervisor.terminate()
        supervisor.send_signal(signal.SIGCONT)
        supervisor.wait(3 * STOP_PATIENCE_S)
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        supervisor.kill()
        supervisor.wait()
