"""Brings the plans and the state that an earlier release saved into today's form, at the point of loading."""

from dataclasses import dataclass

import numpy as np

from lmsnet_node.checkpoint import StateDict, from_json

# Earlier releases saved every array that an object held, and so also these, which are worked out anew in each round.
CACHES_OF_A_RUNNER = ("_row",)
CACHES_OF_A_LEARNER = ("_tolerated",)
CACHES_OF_A_LEARNT_RULE = ("before", "_distances")

REVISION = 4  # of the plans that this release writes


@dataclass(frozen=True)
class Behaviour:
    """The ways in which releases compute differently. A stored run replays and reports as it did when it was made."""

    trusts_few_rows: bool  # silence wore a model down to nothing, and the blend trusted an empty one
    withholds_unsteady_figures: bool
    withdraws_on_bias: bool  # a node under adaptive-distance weights
    remembers_largest_sums: bool  # the gate on moments
    sends_on_unweighted_links: bool

    @classmethod
    def of(cls, revision: int) -> "Behaviour":
        """Return how the release that wrote plans of this revision computed."""
        return cls(
            trusts_few_rows=revision < 2,
            withholds_unsteady_figures=revision >= 2,
            withdraws_on_bias=revision >= 3,
            remembers_largest_sums=revision >= 4,
            sends_on_unweighted_links=revision < 4,
        )


def read_memory(stored: StateDict) -> StateDict:
    """Return the `memory` of a model or of an event, as any release wrote it, in the form that `load` takes."""
    memory = from_json(stored)
    _drop(memory, CACHES_OF_A_RUNNER)
    _drop(memory, CACHES_OF_A_LEARNER)  # a member of a ring saves its learner alone
    for name, part in memory.items():
        if name == "learner" or name.startswith("sensor_"):
            _drop(part, CACHES_OF_A_LEARNER)
    if "flatness" in memory.get("rule", {}):
        _drop(memory["rule"], CACHES_OF_A_LEARNT_RULE)
    if "past" in memory.get("source", {}):
        memory["source"] = _nested_source(memory["source"])
    return memory


def _nested_source(source: StateDict) -> StateDict:
    """Return the state of a live source in today's nesting. It used to save its gate's numbers beside its own."""
    rows = {name: source.pop(name) for name in ("past", "has_learnt")}
    kept = {name: source.pop(name) for name in ("scale", "sensor", "timeline") if name in source}
    if source:  # all that is left belongs to the gate
        rows["gate"] = _completed_gate(source)
    return kept | {"rows": rows}


def _completed_gate(gate: StateDict) -> StateDict:
    """Add what the gate of a live source did not yet keep, such as its range and its levels, and return it."""
    for name in ("seen", "changed_at", "target_changes"):
        if not gate[name].size:  # as under may_be_flat
            gate[name] = np.zeros(1)
    gate["low"] = gate["centre"] - gate["reach"]
    gate["high"] = gate["centre"] + gate["reach"]
    gate["silent_steps"] = np.zeros(len(gate["centre"]))
    gate["levels"] = {"table": np.empty(0)}
    gate["last_change"] = np.array(0.0)
    usual_change = gate["reach"][0] / 10 or 1.0  # a guess, which later readings outweigh
    gate["log_changes"] = np.array(gate["target_changes"][0] * np.log(usual_change))
    return gate


def _drop(memory: StateDict, names: tuple[str, ...]) -> None:
    for name in names:
        memory.pop(name, None)
