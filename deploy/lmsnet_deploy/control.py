"""Reads a job's state, and asks its keeper to act, through files on the keeper's own machine."""

import json
import time
from contextlib import suppress
from math import isfinite
from pathlib import Path
from typing import Any

from lmsnet_deploy.curves import CurveFollower
from lmsnet_deploy.folder import CUTS, FAULTS, LOCK, REQUEST, STATE, STEPS, WATCHED, Job, is_held
from lmsnet_node.errors import BadInput, require
from lmsnet_node.graph import NodeId, label
from lmsnet_node.member.events import Barred, Hearing, LetBack, NeighboursChanged
from lmsnet_node.runtime import files
from lmsnet_node.runtime.binned_sums import MSD, MSE, ROUND
from lmsnet_node.runtime.status import RECENT_EVENTS

SiteStatus = dict[str, Any]  # plain JSON, since it also crosses ssh
ANSWER_S = 15.0


def read_status(job: Job, detail: bool = True, curves: CurveFollower | None = None) -> SiteStatus:
    """{"is_kept": whether the keeper lives, "problem": why it gave up, "members": [...], "cuts": [...]}.

    With `curves`, it has those and the faults so far.
    """
    is_kept = is_held(job.control / LOCK)
    try:
        state = json.loads((job.control / STATE).read_bytes())
    except FileNotFoundError:
        state = {"members": {}, "problem": None}
    except ValueError:
        raise BadInput(f"{job.control / STATE} is damaged; delete it") from None
    members = []
    for name, (pid, condition, boots, is_awaited) in state["members"].items():
        has_process = condition in ("running", "paused")
        member = {
            "id": int(name),
            "state": "killed" if has_process and not is_kept else condition,
            "pid": pid if has_process and is_kept else None,
            "boots": boots,
            "is_awaited": is_awaited and is_kept,
        }
        members.append(member | (_progress(job, int(name)) if detail else {}))
    seen = {"is_kept": is_kept, "problem": state["problem"], "members": members, "cuts": []}
    with suppress(FileNotFoundError, ValueError):
        seen["cuts"] = json.loads((job.control / CUTS).read_bytes())
    if curves and members:
        seen["curves"] = curves.look([member["id"] for member in members])
        seen["faults"] = files.read_records(job.root / FAULTS, 2**16)
    return seen


def inspect(job: Job, member: NodeId) -> dict[str, Any]:
    """One member's last saved weights and latest events. On real data, asking again brings its latest steps."""
    with suppress(OSError):
        (job.control / f"{member}{WATCHED}").touch()
    boots = files.boots(job.member(member))[-3:]
    events = [event for boot in boots for event in files.read_records(boot / files.EVENTS, 2**18)]
    return {
        "weights": (files.last_model(job.member(member)) or {}).get("weights"),
        "events": [event | {"memory": None} for event in events if event["event"] != Hearing.name][-RECENT_EVENTS:],
        "steps": files.read_records(job.control / f"{member}{STEPS}"),
    }


def _progress(job: Job, member: NodeId) -> dict[str, Any]:
    boots = files.boots(job.member(member))
    rows = files.last_rows(boots[-1], 4096).tolist() if boots else []
    mse, msd = ([row[at] for row in rows if isfinite(row[at])] for at in (MSE, MSD))
    events = job.last_events(member)
    alive = [event["alive"] for event in events if event["event"] == NeighboursChanged.name]
    verdicts = {event["peer"]: event["event"] for event in events if event["event"] in (Barred.name, LetBack.name)}
    return {
        "round": int(rows[-1][ROUND]) + 1 if rows else 0,
        "mse": sum(mse) / len(mse) if mse else None,
        "msd": sum(msd) / len(msd) if msd else None,
        "neighbours": alive[-1] if alive else [],
        "barred": [peer for peer, verdict in verdicts.items() if verdict == Barred.name],
        "waiting_for": _waiting_for(boots[-1]) if boots else {},
    }


def _waiting_for(boot: Path) -> dict[str, float]:
    """The share of its time by peer, if it has lately been waiting."""
    with suppress(LookupError, TypeError, ValueError, AttributeError, ArithmeticError):  # it has none, or is damaged
        last = files.read_records(boot / files.WAITS, 2**14)[-1]
        if time.time() - last["time"] < 2 * last["span_s"]:
            return {str(int(k)): round(min(s / last["span_s"], 1.0), 3) for k, s in last["seconds"].items()}
    return {}


def request(job: Job, action: str, member: Any = None) -> None:
    """Returns once the keeper has acted, so that a following look shows the effect. A link is a pair of members."""
    if not is_held(job.control / LOCK):
        return
    before = _entry(job, member)
    path = job.control / f"{time.time_ns()}{REQUEST}"
    files.write_whole(path, json.dumps({"action": action, "member": member}), sync=False)
    gives_up_at = time.monotonic() + ANSWER_S
    while is_held(job.control / LOCK) and time.monotonic() < gives_up_at:
        after = _entry(job, member)
        has_acted = action != "stop" and not path.exists() and (after != before or action in ("cut", "heal"))
        if has_acted and (action != "restart" or after["boots"] > before["boots"]):
            return
        time.sleep(0.01)
    if member is not None:
        path.unlink(missing_ok=True)
        require(isinstance(member, int), f"could not {action} that link, as the run has ended or hangs")
        state = _entry(job, member)["state"]
        require(state in files.ENDINGS, f"could not {action} {label(member)}, which is {state}; see {job.control}")


def _entry(job: Job, member: NodeId | None) -> dict[str, Any]:
    return next((entry for entry in read_status(job, detail=False)["members"] if entry["id"] == member), {})
