"""What a launched member does at others' request, which it finds in the control folder."""

import json
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lmsnet_deploy.folder import CUTS, STEPS, WATCHED, Job
from lmsnet_node.arrays import Array
from lmsnet_node.graph import NodeId
from lmsnet_node.live.forecast import RoundSteps, Step
from lmsnet_node.live.sensor import RECENT_STEPS
from lmsnet_node.round.runner import RoundDone
from lmsnet_node.runtime import files
from lmsnet_node.runtime.loop import Observer
from lmsnet_node.runtime.process import NodeProcess
from lmsnet_node.settings import Plan

WATCHED_FOR_S = 5.0


class ControlFileWatcher(Observer):
    """It applies the cuts that are made by hand, and while someone watches it, shows its latest steps."""

    def __init__(self, job: Job, plan: Plan, node: NodeId, life: NodeProcess) -> None:
        self._node, self._life = node, life
        self._cuts_path, self._cuts_version = job.control / CUTS, (0, 0)
        self._watched_path, self._steps_path = (job.control / f"{node}{suffix}" for suffix in (WATCHED, STEPS))
        kept = -(-2 * RECENT_STEPS // plan.run.samples_per_round) if plan.is_recorded and not plan.model.complex else 0
        self._untold: deque[RoundDone] = deque(maxlen=kept)
        self._steps: deque[Step] = deque(maxlen=RECENT_STEPS)
        self._teller = RoundSteps(node, None, None, self._steps.append)

    def look_around(self) -> None:
        if (version := _version(self._cuts_path)) != self._cuts_version and self._life.member:
            self._cuts_version, cuts = version, json.loads(self._cuts_path.read_bytes())
            self._life.member.set_cuts({a + b - self._node: healed for a, b, healed in cuts if self._node in (a, b)})

    def saw_rounds(self, rounds: Sequence[RoundDone], rows: Array) -> None:
        self._untold.extend(rounds)
        if self._untold and time.time() - _version(self._watched_path)[0] / 1e9 < WATCHED_FOR_S:
            self._teller.tell(list(self._untold))
            self._untold.clear()
            with suppress(OSError):  # which must not end the run
                files.write_whole(self._steps_path, "".join(map(Step.as_line, self._steps)), sync=False)


def _version(path: Path) -> tuple[int, int]:
    """When it was written, and as which file."""
    try:
        found = path.stat()
    except FileNotFoundError:
        return 0, 0
    return found.st_mtime_ns, found.st_ino
