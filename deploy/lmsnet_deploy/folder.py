"""The parts of a run folder that processes are started from and controlled through."""

import fcntl
import json
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from lmsnet_node.graph import NodeId
from lmsnet_node.runtime import files
from lmsnet_node.settings import Plan

PLAN, FAULTS, SAMPLES, CONTROL = "plan.json", "faults.jsonl", "samples", "control"


@dataclass(frozen=True)
class Job:
    """One method of a run."""

    root: Path
    method: str  # its folder's name

    @property
    def path(self) -> Path:
        return self.root / self.method

    @property
    def control(self) -> Path:
        return self.root / CONTROL / self.method

    def plan(self) -> Plan:
        return Plan.from_json(json.loads((self.path / PLAN).read_bytes()))

    def member(self, member: NodeId) -> Path:
        return files.member_folder(self.path, member)

    def last_events(self, member: NodeId) -> list[files.Record]:
        """The end of the member's present boot."""
        boots = files.boots(self.member(member))
        return files.read_records(boots[-1] / files.EVENTS, 2**18) if boots else []


def hold(lock: Path) -> IO[str]:
    """Shows that this process is alive, until it closes the file or dies. Process ids get reused; locks do not."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    file = lock.open("a")
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def is_held(lock: Path) -> bool:
    try:
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
