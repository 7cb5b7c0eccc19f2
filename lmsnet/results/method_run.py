"""What one method did: the same shape for a measurement, a simulation and a prediction."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from lmsnet.results.error_sums import ErrorSums, plotted_width
from lmsnet.results.history import History
from lmsnet.results.timing import NOTABLE_SHARE, Timing, Waits
from lmsnet_node.arrays import Array
from lmsnet_node.checkpoint import StateDict
from lmsnet_node.filters.blend import saved_shares
from lmsnet_node.graph import NodeId
from lmsnet_node.round.send import payload_bits
from lmsnet_node.runtime.files import write_whole
from lmsnet_node.settings import Plan

KEPT_TRIALS = 100
FAILURES = ("crashed", "refused", "diverged")


@dataclass
class NodeResult:
    status: str  # finished, stopped, killed, diverged, crashed, running, unreachable, not run
    boots: int = 1
    round: int = 0  # at which it ended
    reason: str = ""
    dropped: dict[str, int] = field(default_factory=dict)
    blend: dict[str, float] | None = None
    refused_rows: float = 0
    skipped_rounds: int = 0
    barred: dict[str, float] = field(default_factory=dict)  # how many messages it refused, by sender
    waited_for: dict[str, float] = field(default_factory=dict)  # the share of the run's time, by peer
    weights: Array | None = None  # the last; of several trials, their mean
    by_trial: Array | None = None

    def with_weights(self, weights: Array | None) -> "NodeResult":
        return replace(self, weights=weights, by_trial=None)

    def read_learner(self, learner: StateDict, lanes: slice = slice(None)) -> None:
        """Take from a saved learner what it refused, and how far it leans on each model."""

        def mean(by_lane: Any) -> float:
            return float(by_lane[lanes].mean() if np.ndim(by_lane) else by_lane)

        self.refused_rows = mean(learner.get("refused_rows", 0.0))
        self.skipped_rounds = int(learner.get("skipped_rounds", 0))
        counts = learner.get("gate", {}).get("refused", {})
        self.barred = {str(int(sender)): count for sender, each in counts.items() if (count := mean(each))}
        if "scores" in (blend := learner.get("filter", {})) and "own_counts_from" in blend:
            shares = np.atleast_2d(saved_shares(blend))[lanes][0].tolist()
            self.blend = dict(zip(("shared", "own", "persistence"), shares, strict=False))


@dataclass
class MethodRun:
    sums: ErrorSums
    node_results: dict[NodeId, NodeResult]
    faults: list[dict[str, Any]] = field(default_factory=list)
    trials: int = 1
    moments: Array | None = None  # see Spread
    rounds_per_s: float | None = None
    remark: str = ""
    extras: dict[str, Any] = field(default_factory=dict)  # further entries of the summary
    seconds: Array | None = None  # see Timing
    held_up_by: list[NodeId] = field(default_factory=list)
    scored: Collection[NodeId] | None = None  # the plan's `score_nodes`
    history: History | None = None

    @property
    def status(self) -> str:
        states = {node_result.status for node_result in self.node_results.values()}
        for state, status in (("refused", "crashed"), *((s, s) for s in ("crashed", "diverged", "running"))):
            if state in states:
                return status
        if "finished" in states:
            return "ok"
        return states.pop() if states in ({"not run"}, {"no theory"}, {"unreachable"}) else "stopped"

    @property
    def sound(self) -> list[NodeId]:
        """The nodes that have figures."""
        return [k for k, node_result in self.node_results.items() if k >= 0 and node_result.status not in FAILURES]

    @property
    def counted(self) -> list[NodeId]:
        """Those of them that global figures cover."""
        return [k for k in self.sound if self.scored is None or k in self.scored]

    @property
    def waits(self) -> Waits:
        return {k: {int(peer): share for peer, share in r.waited_for.items()} for k, r in self.node_results.items()}

    def plotted(self, plan: Plan, metric: str) -> tuple[Array, Array]:
        """Return the network-wide curve at the resolution of a figure."""
        return self.sums.curve(metric, self.counted, plotted_width(plan))

    def take_timing(self, timing: Timing) -> None:
        self.seconds = timing.seconds()
        for member, result in self.node_results.items():
            result.waited_for = timing.waited_for(member)
        if np.mean([sum(shares.values()) for shares in self.waits.values()]) >= NOTABLE_SHARE:
            self.held_up_by = timing.culprits()

    def merge(self, other: "MethodRun") -> None:
        """Take in another batch of trials."""
        self.trials += other.trials
        share = other.trials / self.trials
        self.sums.merge(other.sums, share)
        if self.history and other.history:
            self.history.merge(other.history, share)
        if self.moments is not None and other.moments is not None:
            self.moments = (1 - share) * self.moments + share * other.moments
        for k, theirs in other.node_results.items():
            ours = self.node_results[k]
            if theirs.status in FAILURES and ours.status not in FAILURES:
                self.node_results[k] = theirs
            elif ours.weights is not None and theirs.weights is not None:
                ours.weights = (1 - share) * ours.weights + share * theirs.weights
                if ours.by_trial is not None and theirs.by_trial is not None:
                    ours.by_trial = np.concatenate([ours.by_trial, theirs.by_trial])[:KEPT_TRIALS]
                ours.refused_rows = (1 - share) * ours.refused_rows + share * theirs.refused_rows
                ours.barred = {
                    sender: (1 - share) * ours.barred.get(sender, 0) + share * theirs.barred.get(sender, 0)
                    for sender in ours.barred | theirs.barred
                }

    def write(self, path: Path) -> None:
        """An .npz of plain arrays, with the rest as JSON text in the entry "facts"."""
        arrays = self.sums.arrays() | {
            name: part for name in ("moments", "seconds") if (part := getattr(self, name)) is not None
        }
        if self.history:
            arrays |= {f"history:{name}": part for name, part in vars(self.history).items() if part is not None}
        node_results = {}
        for k, node_result in self.node_results.items():
            node_results[k] = {
                name: value for name, value in vars(node_result).items() if not isinstance(value, np.ndarray)
            }
            arrays |= {f"{name}:{k}": value for name, value in vars(node_result).items() if name not in node_results[k]}
        facts = {
            name: getattr(self, name) for name in ("faults", "trials", "rounds_per_s", "held_up_by", "remark", "extras")
        } | {"fates": node_results}
        text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        write_whole(path, lambda file: np.savez(file, facts=text, allow_pickle=False, **arrays))

    @classmethod
    def read(cls, path: Path) -> "MethodRun":
        with np.load(path, allow_pickle=False) as stored:
            facts = json.loads(stored["facts"].tobytes())
            node_results = {
                int(k): NodeResult(
                    **node_result | {name: stored.get(f"{name}:{k}") for name in ("weights", "by_trial")}
                )
                for k, node_result in facts.pop("fates").items()
            }
            sums = ErrorSums(**{key.name: stored[key.name] for key in fields(ErrorSums) if key.name in stored})
            if sums.counts.shape[1] == 4:  # release 0.1.0 stored no count of bits
                sums.counts = np.column_stack([sums.counts, payload_bits(*sums.counts.T[2:])])
            if kept := {name.partition(":")[2]: stored[name] for name in stored if name.startswith("history:")}:
                facts["history"] = History(**kept)
            return cls(sums, node_results, moments=stored.get("moments"), seconds=stored.get("seconds"), **facts)
