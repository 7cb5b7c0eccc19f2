"""The shape of summary.json, which docs/run-folder.md explains. Levels are in dB, and None where there is none."""

from typing import Any, NotRequired, TypedDict

Summary = dict[str, Any]  # any of these, for a reader that picks its keys as it goes


class Levels(TypedDict, total=False):
    mse_db: float | None
    left_out: float | None  # the largest share of a sensor's rows that the figures leave out, if that is over 1%
    persistence_mse_db: float | None
    steady_mse_db: float | None
    steady_emse_db: float | None
    steady_msd_db: float | None
    # In place of those three, while the curve still falls.
    unsteady_mse_db: float | None
    unsteady_emse_db: float | None
    unsteady_msd_db: float | None
    recall_mse_db: float | None


class NodeSummary(Levels):
    """Of a run's node, and of one that was started by hand."""

    name: str
    status: str
    boots: int
    rounds: int
    missed: int
    refused_rows: int
    refused_messages: int
    weights: Any
    longest_stall_s: NotRequired[float]
    undelivered: NotRequired[int]
    heard_nobody: NotRequired[bool]
    ended_in_round: NotRequired[int]
    reason: NotRequired[str]
    barred: NotRequired[dict[str, int]]
    waited_for: NotRequired[dict[str, float]]
    dropped: NotRequired[dict[str, int]]
    blend: NotRequired[dict[str, float]]
    application: NotRequired[dict[str, Any]]
    data: NotRequired[dict[str, Any]]


class Beside(Levels):
    """The same method by another way: simulated, or predicted."""

    status: str
    note: str | None
    gap_db: dict[str, float]


class MethodSummary(Levels):
    status: str
    protocol: str | None
    schedule: str
    filter: str | None
    rounds: int
    trials: int | None
    rounds_per_s: float | None
    longest_stall_s: float | None
    messages: int | None
    bytes: int | None
    bits: int | None
    multiplications_per_sample: float | None
    application: dict[str, Any] | None
    batch: dict[str, Any] | None
    inputs: list[str]
    note: str | None
    nodes: dict[str, NodeSummary]
    held_up_by: NotRequired[list[int | str]]
    coordinator: NotRequired[NodeSummary]
    simulated: NotRequired[Beside]
    predicted: NotRequired[Beside]
    largest_difference: NotRequired[float | None]  # of a replay
    stability: NotRequired[dict[str, float | None]]  # this and the rest, of a prediction
    two_nodes: NotRequired[dict[str, Any]]
    best_step: NotRequired[dict[str, Any]]


class RunSummary(TypedDict):
    format: int
    kind: str
    folder: str
    methods: dict[str, MethodSummary]
    sweep: NotRequired[dict[str, Any]]
    largest_difference: NotRequired[float | None]
