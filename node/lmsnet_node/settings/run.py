"""The [run] table: length, pace and patience."""

from dataclasses import dataclass

from lmsnet_node import limits
from lmsnet_node.errors import require, require_choice, require_positive, require_range
from lmsnet_node.table import Table

DEFAULT_ROUNDS = 4000
DEFAULT_RATE_HZ = 200.0
TIMEOUT_S = 1.0
LAN_TIMEOUT_S = 3.0
IDLE_TIMEOUT_S = 10.0  # of live nodes that wait for nobody, and so can spare their heartbeats
# The values of score_against: each node's own true weights, or the optimum of the whole network.
OWN = "own"
NETWORK = "network"


@dataclass(frozen=True)
class Run(Table):
    """How long and how fast an experiment runs, how long its nodes wait, and what of it is scored and kept."""

    rounds: int | None = None
    seed: int = 1
    trials: int = 100
    trials_per_batch: int | None = None
    steady_from: int | None = None
    recall_from: int | None = None
    rate_hz: float | None = None
    samples_per_round: int = 1
    timeout_s: float | None = None
    start_timeout_s: float = 30.0
    log_limit_mb: float | None = None
    score_nodes: list[int] | None = None
    score_against: str | None = None
    history: int | None = None  # keeps every such round

    def __post_init__(self) -> None:
        require_range("rounds", self.rounds, 1, limits.ROUNDS)
        require_range("seed", self.seed, 0, 2**32 - 1)
        require_range("trials", self.trials, 1, limits.TRIALS)
        require_range("trials_per_batch", self.trials_per_batch, 1, 10_000)
        require_range("samples_per_round", self.samples_per_round, 1, limits.SAMPLES_PER_ROUND)
        last = self.rounds - 1 if self.rounds else float("inf")
        require_range("recall_from", self.recall_from, 1, last)
        last_trained = self.recall_from - 1 if self.recall_from else last
        require_range("steady_from", self.steady_from, 0, last_trained)
        require_range("timeout_s", self.timeout_s, 0.05, 3600)
        require_range("rate_hz", self.rate_hz, 0)  # 0 is flat out
        require(
            not self.rate_hz or self.rate_hz * limits.SECONDS >= 1,
            f"rate_hz is {self.rate_hz}, which is less than a round a year; raise it, or give 0 for flat out",
        )
        require_positive("start_timeout_s", self.start_timeout_s)
        require_range("start_timeout_s", self.start_timeout_s, 0, limits.SECONDS)
        require_positive("log_limit_mb", self.log_limit_mb)
        require_choice("score_against", self.score_against or OWN, (OWN, NETWORK))
        require_range("history", self.history, 0)
        require(self.score_nodes != [], "score_nodes is empty; list some ids, or remove the key to score all nodes")

    @property
    def silence_s(self) -> float:
        """How long a neighbour may be silent before it counts as gone."""
        return self.timeout_s or TIMEOUT_S

    @property
    def training_rounds(self) -> int | None:
        """The number of rounds in which nodes learn, or None if there is no end to them."""
        return self.recall_from or self.rounds
