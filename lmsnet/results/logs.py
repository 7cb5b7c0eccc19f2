"""Reads the measured course of a method from its nodes' logs, however they ended."""

import io
from pathlib import Path

import numpy as np

from lmsnet.results.ledger import Ledger
from lmsnet.results.outcome import FAILURES, Course, NodeFate, blend_shares
from lmsnet_deploy.folder import FAULTS, Job
from lmsnet_node.arrays import Array
from lmsnet_node.memory import from_json
from lmsnet_node.runtime import files, tally
from lmsnet_node.settings import Plan
from lmsnet_node.settings.fault import member_id


def read_course(job: Job, plan: Plan, states: dict[int, str]) -> Course:
    """`states` says which members are "running" or "unreachable" now, which their logs cannot."""
    ledger, fates, paces = Ledger.of(plan), {}, []
    faults = [fault for fault in files.read_records(job.root / FAULTS) if fault["method"] == plan.method.name]
    for member in plan.members:
        boots = files.boots(job.member(member))
        by_boot = [_read_rows(boot) for boot in boots]
        restarts = (fault for fault in faults if fault["kind"] == "restart" and member_id(fault["node"]) == member)
        for restart, rows in zip(restarts, by_boot[1:], strict=False):
            # The keeper could only go by the others' logs, which lag.
            restart["round"] = int(max([restart["round"], *rows[:1, tally.ROUND]]))
        paces += [_pace(rows, plan) for rows in by_boot]
        rows = np.concatenate([*by_boot, np.empty((0, len(files.COLUMNS)))])
        # A node that resumed from its saved model has done some rounds twice; the later time counts.
        _, latest = np.unique(rows[::-1, tally.ROUND], return_index=True)
        ledger.add(member, rows[::-1][latest])
        fates[member] = _fate(
            job.member(member), int(rows[-1, tally.ROUND]) + 1 if len(rows) else 0, states.get(member)
        )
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
