"""What happened in which round, in a word or two."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from lmsnet.results.tables import ABSENT
from lmsnet_node.faults.kinds import ProcessFault
from lmsnet_node.settings import Plan


def struck_by(fault: dict[str, Any]) -> str:
    """The node or link of a recorded fault."""
    return f"{fault['node']}\u2013{fault['peer']}" if "peer" in fault else str(fault["node"])


def fault_marks(plan: Plan, recorded: list[dict[str, Any]]) -> list[tuple[int, str]]:
    marks = [(fault["round"], f"{fault['kind']} {struck_by(fault)}") for fault in recorded]
    for fault in plan.faults:
        if not fault.is_a(ProcessFault) and (fault.round or fault.until):
            marks.append((fault.round, fault.kind if fault.node is None else f"{fault.kind} {fault.node}"))
            marks += [(fault.until, f"{fault.kind} ends")] if fault.until else []
    marks += [(round_, "flip") for round_ in (plan.signal.flips if plan.signal else ()) if round_]
    marks += [(plan.run.recall_from, "recall")] if plan.run.recall_from else []
    return sorted(mark for mark in marks if mark[0] <= (plan.run.rounds or 0))


def event_cells(event: dict[str, Any]) -> list[str]:
    """When an entry of events.jsonl was made, in which round, and what it says."""
    when = ABSENT
    with suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
        when = f"{datetime.fromtimestamp(event['time'], UTC):%Y-%m-%d %H:%M:%S}"
    shown = {key: value for key, value in event.items() if key not in ("event", "round", "time", "memory", "boot")}
    details = (
        v if key in ("text", "reason", "why") else f"{key} {json.dumps(v)}" for key, v in shown.items() if v != []
    )
    said = ", ".join(map(str, details))
    return [when, str(event.get("round")), f"{event.get('event')}: {said}" if said else str(event.get("event"))]
