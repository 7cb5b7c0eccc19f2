"""Sums up the simulator's rounds as they are done, a cache-full at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from lmsnet.results.error_sums import ErrorSums, Spread
from lmsnet.results.history import History
from lmsnet.results.timing import Timing
from lmsnet_node.arrays import Array
from lmsnet_node.filters import Filter
from lmsnet_node.graph import COORDINATOR, NodeId
from lmsnet_node.metrics import measure, settle
from lmsnet_node.round.runner import RoundDone
from lmsnet_node.runtime import binned_sums, files
from lmsnet_node.settings import Plan

MEASURED_AT_ONCE = 65_536  # numbers
MOST_KEPT_ROWS = 50_000  # of all nodes together


class MetricsCollector:
    def __init__(self, plan: Plan, trials: int, progress: Callable[[float], None], reached: int | None = None) -> None:
        self.sums, self.spread, self.timing = ErrorSums.of(plan, reached), Spread(plan, trials), Timing(plan)
        self.history = History.of(plan)
        self.plan, self.trials, self._progress = plan, trials, progress
        self.reported = 0.0  # the share of the whole
        self._gauges: dict[NodeId, NodeMetrics] = {}

    def gauge(self, nodes: Sequence[NodeId], filter_: Filter) -> "NodeMetrics":
        if nodes[0] not in self._gauges:
            self._gauges[nodes[0]] = NodeMetrics(self, nodes, filter_)
        return self._gauges[nodes[0]]

    def report(self, node_rounds: int) -> None:
        share = node_rounds / (len(self.plan.members) * (self.plan.run.rounds or 1))
        self.reported += share
        self._progress(share)

    def finish(self) -> None:
        with np.errstate(all="ignore"):
            for gauge in self._gauges.values():
                gauge.flush(is_last=True)
        self._gauges.clear()  # they refer back to this meter, and so would keep its sums alive


class NodeMetrics:
    """A meter's input for one node or group."""

    def __init__(self, meter: MetricsCollector, nodes: Sequence[NodeId], filter_: Filter) -> None:
        self._meter, self._nodes, self._filter, plan = meter, list(nodes), filter_, meter.plan
        lanes = len(nodes) * meter.trials
        numbers = plan.most_samples * (lanes * max(plan.model.taps // 16, 1) if lanes > 1 else plan.model.taps)
        self._enough, self._has_lanes = min(max(MEASURED_AT_ONCE // numbers, 1), 256), lanes > 1
        self._kept_rounds, self._mean = MOST_KEPT_ROWS // len(plan.members), np.full(meter.trials, 1 / meter.trials)
        scored = [k != COORDINATOR and k in (plan.run.score_nodes or [k]) for k in nodes]
        self._scored = slice(None) if all(scored) else np.array(scored)
        self._next_round = 0
        self._rounds: list[RoundDone] = []
        self._rows: list[Array] = []

    def add(self, done: RoundDone) -> None:
        if done.round >= self._next_round:  # after a resume, some rounds come twice
            self._next_round = done.round + 1
            self._rounds.append(done)
            if (
                self._meter.history
                and done.weights is not None
                and not done.round % (self._meter.plan.run.history or 1)
            ):
                self._keep(self._meter.history, done)
            if self._has_lanes:
                settle(done, self._filter)
            if len(self._rounds) >= self._enough:
                self.flush()

    def _keep(self, history: History, done: RoundDone) -> None:
        lanes = len(self._nodes), self._meter.trials
        weights, given = done.weights.reshape(*lanes, -1).mean(axis=1), done.combination
        given = None if given is None else given.reshape(len(given), *lanes).mean(axis=2)
        for at, node in enumerate(self._nodes):
            history.add(
                done.round, node, weights[at], self._meter.plan.peers(node), None if given is None else given[:, at]
            )

    def flush(self, is_last: bool = False) -> None:
        if self._rounds:
            self._rows.append(self._measured(self._rounds))
            self._meter.report(len(self._nodes) * len(self._rounds))
            self._rounds = []
        if self._rows and (is_last or len(self._rows) * self._enough >= self._kept_rounds):
            self._meter.sums.add(self._nodes, np.concatenate(self._rows, axis=1) if self._rows[1:] else self._rows[0])
            self._rows = []

    def _measured(self, rounds: list[RoundDone]) -> Array:
        """(nodes, rounds, columns), as in rounds.csv, in the mean over trials."""
        counts, *by_lane = measure(rounds, self._filter)
        errors = [each.reshape(len(rounds), len(self._nodes), -1) for each in by_lane]
        rows = np.empty((len(files.COLUMNS), len(rounds), len(self._nodes)))
        rows[: binned_sums.MISSED] = np.array([(done.round, done.time_s, done.wait_s) for done in rounds]).T[..., None]
        sent = [(done.missed, done.messages, done.bytes, done.bits) for done in rounds]
        if not any(type(count) is np.ndarray for counts_of_round in sent for count in counts_of_round):
            rows[binned_sums.MISSED : binned_sums.SAMPLES] = np.array(sent).T[..., None]
        else:
            for at, of_round in enumerate(sent):
                for column, count in enumerate(of_round, binned_sums.MISSED):
                    rows[column, at] = count
        rows[binned_sums.SAMPLES] = counts.reshape(len(rounds), -1)
        for at, each in enumerate(errors):
            rows[binned_sums.MSE + at] = each.reshape(-1, len(self._mean)).dot(self._mean).reshape(len(rounds), -1)
        self._meter.spread.add(rows[binned_sums.ROUND, :, 0], [each[:, self._scored] for each in errors])
        if rounds[-1].time_s:
            self._meter.timing.add_rounds(self._nodes[0], rows[binned_sums.ROUND, :, 0], rows[binned_sums.TIME, :, 0])
        return rows.T
