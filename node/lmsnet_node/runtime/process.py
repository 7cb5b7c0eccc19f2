"""One life of a member's process, from loading its model to recording how it ended."""

import errno
import os
import secrets
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import numpy as np

from lmsnet_node.assembly import Assembly
from lmsnet_node.errors import BadInput, Diverged, require, traceback_of
from lmsnet_node.faults.kinds import ProcessFault
from lmsnet_node.graph import NodeId
from lmsnet_node.member.events import Started, Warned
from lmsnet_node.member.member import Member
from lmsnet_node.memory import from_json
from lmsnet_node.protocols.base import Reach
from lmsnet_node.runtime import files
from lmsnet_node.runtime.addresses import Wiring
from lmsnet_node.runtime.agent import Agent, Observer
from lmsnet_node.runtime.descriptors import allow_descriptors
from lmsnet_node.runtime.links import Links
from lmsnet_node.runtime.recorder import Recorder
from lmsnet_node.runtime.wire import Wire
from lmsnet_node.settings import Fault, Plan
from lmsnet_node.sources.samples import Source

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
EXIT_STATUS = {"finished": 0, "stopped": 0, "diverged": 1, "crashed": 1, "refused": 2}


class Ending(NamedTuple):
    kind: str  # one of files.ENDINGS
    round: int
    reason: str = ""


def run_node(
    assembly: Assembly,
    node: NodeId,
    wiring: Wiring,
    folder: Path,
    source: Source | None = None,
    resume: bool = False,
    observer: Observer | None = None,
    capture_stderr: bool = False,
) -> Ending:
    """Adds a boot to `folder`. Raises BadInput if the member cannot start, and OSError if it cannot write."""
    plan = assembly.plan
    if plan.users_classes:
        np.random.seed()  # or all that were forked from one launcher would draw the same
    warnings: list[str] = []
    saved = files.last_model(folder, warnings.append) if resume else None
    if resume and not saved:
        warnings.append(f"{folder} holds no model to resume, so this node starts afresh")
    if saved:
        _require_same_model(saved, plan, folder)
    faults = _faults_to_come(plan, node, folder if resume else None)
    links_at_once = min(len(wiring.peers), 16 if plan.reach is Reach.RING else len(wiring.peers))
    allow_descriptors(32 + links_at_once * (5 if wiring.by_hand else 3))  # two connections, a socket, and its monitor
    with closing(Links(wiring, plan.largest_message_bytes, plan.run.silence_s)) as links:
        boot_folder = files.new_boot(folder)
        if capture_stderr:
            os.dup2(os.open(boot_folder / files.STDERR, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644), 2)
            sys.stdout = sys.stderr  # for what a user's class prints
        with closing(Recorder(boot_folder, plan, monotonic())) as recorder, np.errstate(all="ignore"):
            member: Member | None = None
            reason = ""
            try:
                member = assembly.member(node, secrets.randbelow(2**31) + 1, monotonic(), source)
                if saved:
                    _resume(member, saved, plan)
                packer = member.protocol if member.protocol.packs else None
                wire = Wire(plan.model.dtype, wiring.reply_address if wiring.by_hand else "", packer)
                agent = Agent(member, links, wire, recorder, observer or Observer(), faults)
                agent.record(Started(0, os.getpid(), str(wiring.listen)))
                for text in warnings:
                    agent.record(Warned(0, text))
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, agent.stop)
                kind = agent.run()
            except Diverged as error:
                kind, reason = "diverged", str(error)
            except BadInput as error:
                kind, reason = "refused", str(error)
            except Exception as error:
                if isinstance(error, OSError) and error.errno in DISK_FULL:
                    raise
                kind, reason = "crashed", traceback_of(error, bool(plan.users_classes))
                with suppress(OSError), (boot_folder / files.STDERR).open("a") as log:
                    log.write(reason)
            ending = Ending(kind, member.position.round if member else 0, reason)
            recorder.ending(*ending)
            return ending


def _require_same_model(saved: files.Record, plan: Plan, folder: Path) -> None:
    ours = plan.agreement()
    for key in ("protocol", "filter", "taps", "numbers", "target", "inputs"):
        require(
            saved["settings"][key] == ours[key],
            f"the model saved in {folder} has {key} = {saved['settings'][key]}, and this node has {ours[key]}; "
            "drop --resume or choose another --out",
        )


def _resume(member: Member, saved: files.Record, plan: Plan) -> None:
    """The scaling follows the rounds that are trained on, so it may have changed. The weights in raw units hold."""
    weights = None
    if saved["settings"]["scaling"] != plan.agreement()["scaling"] and saved["weights"] is not None:
        weights = from_json(saved["weights"])
        require(weights.shape == member.learner.state.shape, "the saved model has another scaling; drop --resume")
    member.resume(saved["round"], from_json(saved["memory"]), weights)


def _faults_to_come(plan: Plan, node: NodeId, earlier_lives: Path | None) -> dict[int, Fault]:
    faults = {i: f for i, f in enumerate(plan.faults) if f.is_a(ProcessFault) and f.target == node}
    for boot in files.boots(earlier_lives) if earlier_lives and faults else ():
        for event in files.read_records(boot / files.EVENTS):
            if event["event"] == "fault":
                faults.pop(event["index"], None)
    return faults
