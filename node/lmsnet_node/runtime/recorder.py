"""Writes one boot of one member: its rounds, its events and its model."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.figures import measure
from lmsnet_node.filters import Filter
from lmsnet_node.memory import to_json
from lmsnet_node.protocols.messages import Event, Outcome, Snapshot
from lmsnet_node.runtime import files
from lmsnet_node.settings import Plan

ROW = "%d,%.4f,%.4f,%d,%d,%d,%d,%.12g,%.12g,%.12g\n"


class Recorder:
    def __init__(self, boot_folder: Path, plan: Plan, now: float) -> None:
        self.folder, self._plan, self._started_at = boot_folder, plan, now
        limit = plan.run.log_limit_mb and plan.run.log_limit_mb * 1e6
        self._rounds = files.Log(boot_folder / files.ROUNDS, ",".join(files.COLUMNS) + "\n", limit and 0.9 * limit)
        self._events = files.Log(boot_folder / files.EVENTS, "", limit and 0.1 * limit)

    def event(self, event: Event) -> None:
        record = {"event": event.kind, "round": event.round, "time": round(time.time(), 3), **event.details}
        if record.get("memory"):
            record["memory"] = to_json(record["memory"])
        self._events.append(json.dumps(record) + "\n")

    def rounds(self, outcomes: Sequence[Outcome], filter_: Filter) -> Array:
        """Returns the rows, in the order of `files.COLUMNS`."""
        rows = np.column_stack([[outcome[:6] for outcome in outcomes], *measure(outcomes, filter_)])
        rows[:, 1] -= self._started_at
        self._rounds.append((ROW * len(rows) % tuple(rows.ravel().tolist())).replace("nan", ""))
        return rows

    def model(self, snapshot: Snapshot, dropped: Counter[str]) -> None:
        model = {
            "format": 1,
            "round": snapshot.round,
            "inputs": self._plan.model.inputs,
            "weights": to_json(snapshot.weights),
            "dropped": dropped,
            "method": asdict(self._plan.method),
            "settings": self._plan.agreement(),
            "memory": to_json(snapshot.memory),
        }
        files.write_whole(self.folder / files.MODEL, json.dumps(model))

    def close(self) -> None:
        self._rounds.close()
        self._events.close()
