"""Reads the measured course of a method from its nodes' logs, however they ended."""

import io
from pathlib import Path

import numpy as np

from lmsnet.results.course import FAILURES, Course, NodeFate, blend_shares
from lmsnet.results.ledger import Ledger
from lmsnet_deploy.folder import FAULTS, Job
from lmsnet_node.arrays import Array
from lmsnet_node.memory import from_json
from lmsnet_node.runtime import files, tally
from lmsnet_node.settings import Plan
from lmsnet_node.settings.fault import member_id


def read_course(job: Job, plan: Plan, states: dict[int, str]) -> Course:
    """`states` says which members are "running" or "unreachable" now, which their logs cannot."""
    by_member = {k: [_read_rows(boot) for boot in files.boots(job.member(k))] for k in plan.members}
    faults = [fault for fault in files.read_records(job.root / FAULTS) if fault["method"] == plan.method.name]
    reached = max((int(rows[-1, 0]) + 1 for by_boot in by_member.values() for rows in by_boot if len(rows)), default=0)
    ledger, fates, paces = Ledger.of(plan, reached), {}, []
    for member, by_boot in by_member.items():
        restarts = (fault for fault in faults if fault["kind"] == "restart" and member_id(fault["node"]) == member)
        for restart, rows in zip(restarts, by_boot[1:], strict=False):
            # The keeper could only go by the others' logs, which lag.
            restart["round"] = int(max([restart["round"], *rows[:1, tally.ROUND]]))
        paces += [_pace(rows, plan) for rows in by_boot]
        done = 0
        for rows in filter(len, by_boot):
            ledger.add(member, rows[rows[:, tally.ROUND] >= done])  # after a resume, some rounds come twice
            done = max(done, int(rows[-1, tally.ROUND]) + 1)
        fates[member] = _fate(job.member(member), done, states.get(member))
    longest = max((rounds for rounds, _ in paces), default=0)
    rates = [rounds / seconds for rounds, seconds in paces if seconds > 0 and rounds > longest / 2]
    return Course(ledger, fates, faults, rounds_per_s=float(np.median(rates)) if rates else None)


def _read_rows(boot: Path) -> Array:
    path = boot / files.ROUNDS
    text = b"".join(files.whole_lines(part).partition(b"\n")[2] for part in (files.older_part(path), path))
    if not text:
        return np.empty((0, len(files.COLUMNS)))
    filled = text.replace(b",\n", b",nan\n").replace(b",,", b",nan,").replace(b",,", b",nan,")
    return np.loadtxt(io.BytesIO(filled), delimiter=",", ndmin=2)


def _pace(rows: Array, plan: Plan) -> tuple[int, float]:
    """Rounds and seconds, leaving out the start-up and the recall phase."""
    rows = rows[rows[:, tally.ROUND] < (plan.run.training_rounds or 0)]
    rows = rows[min(plan.layout.diameter + 1, len(rows) // 2) :]
    return (len(rows) - 1, rows[-1, tally.TIME] - rows[0, tally.TIME]) if len(rows) else (0, 0.0)


def _fate(folder: Path, rounds_done: int, state: str | None) -> NodeFate:
    boots = files.boots(folder)
    if not boots:
        return NodeFate(state or "not run", boots=0)
    last = (files.read_records(boots[-1] / files.EVENTS, 2**18) or [{"event": ""}])[-1]
    if last["event"] in files.ENDINGS:
        fate = NodeFate(last["event"], len(boots), last["round"], last.get("reason", ""))
    else:
        fate = NodeFate(state or "killed", len(boots), rounds_done)
    if fate.status not in FAILURES and (model := files.last_model(folder)):
        memory = model["memory"]
        fate.weights, fate.dropped = from_json(model["weights"]), model["dropped"]
        fate.blend = blend_shares(from_json(memory.get("learner", memory)))
    return fate
