"""The parts of a run folder that processes are started from and controlled through."""

import json
from dataclasses import dataclass
from pathlib import Path

from lmsnet_node.graph import NodeId
from lmsnet_node.runtime import files
from lmsnet_node.settings import Plan

PLAN, FAULTS, SAMPLES, CONTROL = "plan.json", "faults.jsonl", "samples", "control"
GO = "go"  # in a host's control folder: all hosts are ready, so the members may begin
LAUNCHER_LOG = "launcher.log"  # there too: what the detached launcher prints
CUTS = "cuts.json"  # there too: the links cut by hand, each as [a, b, the round in which it was healed or null]
WATCHED, STEPS = ".watched", ".steps"  # someone looks at this member, and what it shows them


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
