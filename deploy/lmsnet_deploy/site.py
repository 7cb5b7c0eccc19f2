"""A place where members run. This machine is one; each host of a LAN is another."""

import json
import os
import subprocess
import sys
from typing import Protocol

from lmsnet_deploy import control
from lmsnet_deploy.control import Glance
from lmsnet_deploy.folder import Job
from lmsnet_node.graph import NodeId
from lmsnet_node.threads import ONE_THREAD


class Unreachable(Exception):
    """A host did not answer. The text says which, why, and what to try."""


class Site(Protocol):
    name: str

    def start(self, job: Job) -> None: ...

    def glance(self, job: Job) -> Glance:
        """May raise Unreachable, as may the others."""

    def request(self, job: Job, action: str, member: NodeId | None = None) -> None: ...

    def collect(self, job: Job) -> None:
        """Bring the members' files into the run folder."""

    def close(self) -> None: ...


class ThisMachine:
    name = "this machine"

    def __init__(self) -> None:
        self._keeper: subprocess.Popen[str] | None = None
        self._problem: dict[str, str] | None = None

    def start(self, job: Job) -> None:
        # -P: a user's numpy.py in the working folder must not be imported. A session of its own keeps
        # Ctrl-C for the command line, which then stops the run in order.
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", "lmsnet_deploy.forks", job.root, job.method, str(os.getpid())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | ONE_THREAD,
            start_new_session=True,
        )

    def glance(self, job: Job) -> Glance:
        if self._keeper and self._keeper.poll() is not None:
            told, status = self._keeper.communicate()[0], self._keeper.returncode
            died = {"kind": "crashed", "text": f"the launcher ended with status {status}, and its nodes with it"}
            self._keeper, self._problem = None, json.loads(told) if told else died
        seen = control.glance(job)
        return seen | {"is_kept": seen["is_kept"] or bool(self._keeper), "problem": seen["problem"] or self._problem}

    def request(self, job: Job, action: str, member: NodeId | None = None) -> None:
        if self._keeper and action == "stop":
            self._keeper.terminate()  # needs no room on the disk
            self._keeper.wait()
        else:
            control.request(job, action, member)

    def collect(self, job: Job) -> None:
        pass

    def close(self) -> None:
        if self._keeper:
            self._keeper.terminate()
            self._keeper.communicate()
            self._keeper = None
