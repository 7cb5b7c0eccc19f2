"""What a member has dropped, refused and skipped, and where its folder keeps those counts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import StateDict, from_json, to_json
from lmsnet_node.runtime import files

ALL_LANES = slice(None)


@dataclass
class Counters:
    """The counts with which a member ends. Over several trials they are means, and so may be fractions.

    The learner's counts are saved with its model, so they go on across a resume. `dropped` starts anew in each boot.
    """

    dropped: dict[str, int] = field(default_factory=dict)  # frames that it rejected, by reason
    refused_rows: float = 0  # that the guard kept from being learnt
    skipped_rounds: int = 0  # that came too fast for an asynchronous node
    barred: dict[str, float] = field(default_factory=dict)  # messages that the guard refused, by sender

    @property
    def refused_messages(self) -> int:
        return round(sum(self.barred.values()))

    def whole_barred(self) -> dict[str, int]:
        """Return `barred` in whole messages, without the senders whose count rounds to 0."""
        return {sender: round(count) for sender, count in self.barred.items() if round(count)}

    def read_learner(self, learner: StateDict, lanes: slice = ALL_LANES) -> None:
        """Take on the counts of a saved learner, averaged over some of its lanes."""

        def mean(by_lane: Array) -> float:
            return float(by_lane[lanes].mean() if np.ndim(by_lane) else by_lane)

        self.refused_rows = mean(learner.get("refused_rows", 0.0))
        self.skipped_rounds = int(learner.get("skipped_rounds", 0))
        by_sender = {str(int(sender)): mean(counts) for sender, counts in _refused_by_gate(learner).items()}
        self.barred = {sender: count for sender, count in by_sender.items() if count}


def learner_in(memory: StateDict) -> StateDict:
    """Return the learner's part of a member's memory. A member of a ring saves its learner alone."""
    return memory.get("learner", memory)


def write_counters(boot: Path, memory: StateDict, dropped: Mapping[str, int]) -> None:
    """Save the counts without the model, for a boot whose last model is not fit to be saved."""
    learner = learner_in(memory)
    counts: StateDict = {name: learner[name] for name in ("refused_rows", "skipped_rounds") if name in learner}
    counts["gate"] = {"refused": _refused_by_gate(learner)}
    line = json.dumps({"dropped": dropped, "learner": to_json(counts)})
    files.write_whole(boot / files.COUNTS, line + "\n")


def read_counters(folder: Path, model: files.SavedModel | None) -> Counters:
    """Return the last counts in a member's folder. `model` is the last whole model in it.

    The counts are saved with every model, and early folders of format 1 have them nowhere else. If the last boot has
    written them by themselves, those are later than any model's.
    """
    boots = files.boots(folder)
    records = files.read_records(boots[-1] / files.COUNTS) if boots else []
    if records:
        counters = Counters(dropped=records[0]["dropped"])
        counters.read_learner(from_json(records[0]["learner"]))
    elif model:
        counters = Counters(dropped=model["dropped"])
        counters.read_learner(from_json(learner_in(model["memory"])))
    else:
        counters = Counters()
    return counters


def _refused_by_gate(learner: StateDict) -> dict[str, Array]:
    """Return how many messages the gate has refused from each sender. Without the guard there is no gate."""
    return learner.get("gate", {}).get("refused", {})
