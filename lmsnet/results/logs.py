"""Reads the measured run of a method from its nodes' logs, however they ended."""

from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import numpy as np

from lmsnet.basics.text import counted
from lmsnet.results.error_sums import ErrorSums
from lmsnet.results.history import History
from lmsnet.results.method_run import FAILURES, MethodRun, NodeResult
from lmsnet.results.timing import Timing
from lmsnet_deploy.folder import FAULTS, Job
from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import from_json
from lmsnet_node.faults.kinds import member_id
from lmsnet_node.member.events import Waited
from lmsnet_node.runtime import binned_sums, files
from lmsnet_node.settings import Plan

BYTES_AT_ONCE, ROWS_AT_ONCE = 2**21, 2**15
Tell = Callable[[str], None]


def read_measured(job: Job, plan: Plan, states: dict[int, str]) -> MethodRun:
    """`states` says which members are "running" or "unreachable" now, which their logs cannot."""
    boots = {k: files.boots(job.member(k)) for k in plan.members}
    faults = [fault for fault in files.read_records(job.root / FAULTS) if fault["method"] == plan.method.name]
    reached = max((files.logged_rounds(boot) for of_member in boots.values() for boot in of_member), default=0)
    sums, node_results, paces = ErrorSums.of(plan, reached), {}, []
    damage: list[str] = []
    timing, history = Timing(plan), History.of(plan)
    for member, of_member in boots.items():
        restarts = (fault for fault in faults if fault["kind"] == "restart" and member_id(fault["node"]) == member)
        done = 0
        for boot in of_member:
            restart, pace = next(restarts, None) if boot != of_member[0] else None, Pace(plan)
            for rows in filter(len, read_rows(boot, damage.append)):
                if restart:  # the keeper could only go by the others' logs, which lag
                    restart["round"], restart = int(max(restart["round"], rows[0, binned_sums.ROUND])), None
                sums.add(member, rows[rows[:, binned_sums.ROUND] >= done])  # after a resume, some rounds come twice
                done = max(done, int(rows[-1, binned_sums.ROUND]) + 1)
                pace.add(rows)
                if boot == of_member[0]:
                    timing.add_rounds(member, rows[:, binned_sums.ROUND], rows[:, binned_sums.TIME])
            for path in (files.older_part(boot / files.WAITS), boot / files.WAITS):
                for event in files.read_records(path):
                    timing.add_wait(member, msgspec.convert(event, Waited, str_keys=True))
            if history:
                _read_history(history, boot, member, plan.peers(member))
            paces.append(pace)
        node_results[member] = _node_result(job.member(member), done, states.get(member), damage.append)
    longest = max((pace.rounds for pace in paces), default=0)
    rates = [pace.rounds / pace.seconds for pace in paces if pace.seconds > 0 and pace.rounds > longest / 2]
    remark = "; ".join(damage[:5]).replace(f"{job.root}/", "") + ("." if damage else "")
    run = MethodRun(sums, node_results, faults, rounds_per_s=float(np.median(rates)) if rates else None, remark=remark)
    run.take_timing(timing)
    run.history = history
    return run


def _read_history(history: History, boot: Path, member: int, peers: list[int]) -> None:
    for path in (files.older_part(boot / files.HISTORY), boot / files.HISTORY):
        for kept in files.read_records(path):
            given = None if kept["combination"] is None else from_json(kept["combination"])
            history.add(kept["round"], member, from_json(kept["weights"]), peers, given)


class Pace:
    """The rounds and seconds of one boot, leaving out the start-up and the recall phase."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._began_s = plan, 0.0
        self.rounds, self.seconds = -1, 0.0

    def add(self, rows: Array) -> None:
        rows = rows[
            (rows[:, binned_sums.ROUND] < (self._plan.run.training_rounds or 0)) & (rows[:, binned_sums.TIME] >= 0)
        ]
        if self.rounds < 0 and len(rows):
            rows = rows[min(self._plan.layout.diameter + 1, len(rows) // 2) :]
            self._began_s = rows[0, binned_sums.TIME]
        if len(rows):
            self.rounds, self.seconds = self.rounds + len(rows), rows[-1, binned_sums.TIME] - self._began_s


def read_rows(boot: Path, tell_damage: Tell) -> Iterator[Array]:
    """In pieces of bounded size. A round that the log limit has removed gets the means of its stretch, and no time."""
    digest = boot / files.DIGEST
    for *means, length in files.read_rounds(files.whole_lines(digest), files.header_of(digest)):
        for start in range(0, int(length), ROWS_AT_ONCE):
            rows = np.tile(means, (min(int(length) - start, ROWS_AT_ONCE), 1))
            rows[:, binned_sums.ROUND] += start + np.arange(len(rows))
            rows[:, binned_sums.TIME] = np.nan
            yield rows
    for path in filter(Path.exists, (files.older_part(boot / files.ROUNDS), boot / files.ROUNDS)):
        damaged = 0
        header = files.header_of(path)
        with path.open("rb") as file:
            file.readline()
            while text := file.read(BYTES_AT_ONCE) + file.readline():
                rows = files.read_rounds(text, header)
                damaged += text.count(b"\n") - len(rows)
                yield rows
        if damaged:
            tell_damage(f"{path} has {counted(damaged, 'damaged line')}, left out of the figures")


def _node_result(folder: Path, rounds_done: int, state: str | None, tell_damage: Tell) -> NodeResult:
    boots = files.boots(folder)
    if not boots:
        return NodeResult(state or "not run", boots=0)
    last = (files.read_records(boots[-1] / files.EVENTS, 2**18) or [{"event": ""}])[-1]
    if last["event"] in files.ENDINGS:
        node_result = NodeResult(last["event"], len(boots), last["round"], last.get("reason", ""))
    else:
        node_result = NodeResult(state or "killed", len(boots), rounds_done)
    if node_result.status not in FAILURES and (model := files.last_model(folder, tell_damage)):
        node_result.weights = model["weights"] and from_json(model["weights"])
    if node_result.status not in FAILURES and (counts := files.last_counts(folder)):
        node_result.dropped = counts["dropped"]
        node_result.read_learner(from_json(counts["learner"]))
    return node_result
