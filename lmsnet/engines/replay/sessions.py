"""What the logs say of each node's lives."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from lmsnet.engines.simulated_node import SimulatedNode
from lmsnet_node import limits
from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import from_json
from lmsnet_node.errors import require
from lmsnet_node.graph import NodeId
from lmsnet_node.member.events import Combined, Hearing, Joined, LeftBehind
from lmsnet_node.runtime import files


@dataclass(eq=False)
class Session:
    """A node from one join until it ended or joined again."""

    node: NodeId
    boot: int
    start: int
    memory: files.Record | None
    stop: int  # where its own log ends
    counts_from: int  # the rounds before were done by an earlier session
    hearing: dict[tuple[int, int], Hearing] = field(default_factory=dict)  # from a round and an exchange on
    combined: dict[int, Combined] = field(default_factory=dict)  # the same by round, if it ran free
    saved: tuple[int, Array] | None = None  # the round and weights of its last model
    heard: Hearing = field(default_factory=lambda: Hearing(0, {}, []))  # at present
    seat: SimulatedNode = field(init=False)


def read_sessions(node: NodeId, folder: Path) -> list[Session]:
    sessions: list[Session] = []
    for boot in files.boots(folder):
        require(
            not any(files.older_part(boot / log).exists() for log in (files.EVENTS, files.MAIL)),
            f"{boot} has lost its early events to log_limit_mb; only a whole log can be replayed",
        )
        logged, first = files.logged_rounds(boot), len(sessions)
        for event in files.read_records(boot / files.EVENTS) + files.read_records(boot / files.MAIL):
            if event["event"] == Joined.name:
                done = max((session.stop for session in sessions), default=0)
                sessions.append(Session(node, event["boot"], event["round"], event["memory"], logged, done))
            elif len(sessions) == first:
                continue
            elif event["event"] == Hearing.name:
                boots = {int(k): heard for k, heard in event["boots"].items()}
                hearing = Hearing(event["round"], boots, event.get("down", []))
                sessions[-1].hearing[event["round"], event.get("exchange", 0)] = hearing
            elif event["event"] == Combined.name:
                combined = msgspec.convert(event, Combined, str_keys=True)
                require(0 <= combined.skips <= limits.NODE_ROUNDS, f"{files.MAIL} is damaged; restore it from a copy")
                sessions[-1].combined[combined.round] = combined
            elif event["event"] == LeftBehind.name:
                sessions[-1].stop = event["round"]
        if model := files.read_model(boot):
            for session in sessions[first:]:
                if session.start < model["round"] <= session.stop and model["weights"] is not None:
                    session.saved = model["round"], from_json(model["weights"])
    return sessions
