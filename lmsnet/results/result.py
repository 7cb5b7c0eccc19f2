"""A run folder as numbers: what the Python API returns, and what the summary and the report are made from."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any, Self

import numpy as np

from lmsnet.basics.text import listed, percent
from lmsnet.results import baselines
from lmsnet.results.error_sums import METRICS, WEIGHTS, WHOLE, ErrorSums
from lmsnet.results.history import History
from lmsnet.results.instability import mark_unstable
from lmsnet.results.logs import read_measured
from lmsnet.results.method_run import MethodRun
from lmsnet.results.summary import summarise_method, summarise_run
from lmsnet.store.folder import Entry, RunFolder
from lmsnet.store.trust import reading
from lmsnet_node.arrays import Array
from lmsnet_node.errors import require, require_choice
from lmsnet_node.metrics import trend_of
from lmsnet_node.settings import Plan
from lmsnet_node.sources.samples import Coverage

MEASURED, SIMULATED, PREDICTED, REPLAYED = "measured", "simulated", "predicted", "replayed"
MAIN_SOURCE = {"run": MEASURED, "compare": MEASURED, "simulate": SIMULATED, "predict": PREDICTED, "replay": REPLAYED}
AXES = ("rounds", "bits", "seconds", "samples")
MOST_NAMED = 5  # in one sentence


@dataclass
class MethodResult:
    """Curves are in linear units, one point per round, with NaN where there is no value."""

    entry: Entry
    runs: dict[str, MethodRun]
    main: str
    persistence: ErrorSums | None
    fit: baselines.BatchFit | None
    swept: dict[str, Any]  # each swept key's value
    coverage: list[Coverage]  # of each sensor of a recording

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def own_name(self) -> str:
        """Without the values of a sweep."""
        return self.entry.swept[0] if self.entry.swept else self.name

    @property
    def plan(self) -> Plan:
        return self.entry.plan

    @property
    def run(self) -> MethodRun:
        return self.runs[self.main]

    @property
    def rounds(self) -> Array:
        """Beyond two million node-rounds, a point is the mean of several rounds."""
        return self.run.sums.curve("mse", [])[0]

    @property
    def mse(self) -> Array:
        return self.curve("mse")

    @property
    def emse(self) -> Array:
        return self.curve("emse")

    @property
    def msd(self) -> Array:
        return self.curve("msd")

    @property
    def bits(self) -> Array:
        """The payload that all members have sent up to the end of each round."""
        return self.axis("bits", self.rounds, self.main)

    @property
    def seconds(self) -> Array:
        return self.axis("seconds", self.rounds, self.main)

    @property
    def history(self) -> History | None:
        """If `[run] history` asked for one."""
        return self.run.history

    def curve(self, metric: str, node: int | str | None = None) -> Array:
        """Of one node, by its id or its sensor's name, or else the mean over all. -1 is the last."""
        require_choice("metric", metric, METRICS)
        names = self.entry.sensors
        if isinstance(node, str):
            require_choice("node", node, names)
            node = names.index(node)
        require(node is None or -len(names) <= node < len(names), f"node is {node}; the ids are 0 to {len(names) - 1}")
        return self.run.sums.curve(metric, self.run.counted if node is None else [node % len(names)])[1]

    def axis(self, against: str, rounds: Array, source: str) -> Array:
        """These rounds in one of AXES, or NaN. A source that lacks that axis takes the main one's."""
        if against in ("rounds", "samples"):
            return rounds if against == "rounds" else (rounds + 1) * self.plan.run.samples_per_round
        for run in (self.runs[each] for each in (source, self.main) if each != PREDICTED):
            if against == "bits":
                return run.sums.bits_until(rounds)
            if run.seconds is not None:
                return _interpolated(rounds, self.plotted(self.main, "mse")[0], run.seconds)
        is_paced = against == "seconds" and self.plan.rate_hz and self.main != REPLAYED
        return rounds / (self.plan.rate_hz if is_paced and self.plan.rate_hz else np.nan)

    @property
    def sources(self) -> list[str]:
        """Those of `runs` that have figures."""
        return [source for source, run in self.runs.items() if run.sums.windows[run.counted].any()]

    @property
    def weights(self) -> Array:
        """(nodes, taps): each node's last, in raw units; NaN for a node that has none."""
        lacking = np.full(self.plan.model.taps, np.nan)
        node_results = (self.run.node_results[node] for node in self.plan.layout.nodes)
        return np.array(
            [lacking if node_result.weights is None else node_result.weights for node_result in node_results]
        )

    @property
    def has_truth(self) -> bool:
        plan = self.plan
        if plan.has_users_signal:  # only its figures can tell
            return bool(self.run.sums.windows[:, WHOLE, WEIGHTS, METRICS.index("msd")].any())
        return plan.has_truth

    @cached_property
    def trend(self) -> str | None:
        """How its steady rounds are not steady, if so, by any run in which nothing is meant to change there."""
        plan = self.plan
        changes = [
            *(plan.signal.flips if plan.signal else ()),
            *(at for f in plan.faults for at in (f.round, f.until)),
        ]
        trends = (
            trend_of(run.sums.steady_totals(run.counted), inf if source == PREDICTED else run.trials)
            for source, run in self.runs.items()
            if max(filter(None, [*changes, *(f["round"] for f in run.faults)]), default=-1) < run.sums.steady_from
        )
        return next(filter(None, trends), None)

    def plotted(self, source: str, metric: str) -> tuple[Array, Array]:
        """A run's network-wide curve at the resolution of a figure."""
        return self.runs[source].plotted(self.plan, metric)

    def band(self, metric: str) -> Array | None:
        """(2, points): the 95% confidence interval of the simulated mean."""
        run = self.runs.get(SIMULATED)
        if run is None or run.moments is None or run.trials < 3 or run.status != "ok":
            return None
        mean, square = run.moments[..., METRICS.index(metric)]
        freedom = run.trials - 1
        student = 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3  # the series for t at 97.5%
        half = student * np.sqrt(np.maximum(square - mean**2, 0) / freedom)
        return np.array([np.maximum(mean - half, mean / 10), mean + half])

    @cached_property
    def summary(self) -> dict[str, Any]:
        """A MethodSummary."""
        return dict(summarise_method(self, self.main))


class Analysis(Mapping[str, MethodResult]):
    """The results of a run folder's methods, by name."""

    _whole: "Analysis"

    def __init__(self, folder: RunFolder, states: Mapping[str, dict[int, str]] | None = None) -> None:
        """`states` tells, per method, which members are running or out of reach just now."""
        self.run_folder, self.folder = folder, folder.path
        self.problem: dict[str, str] | None = None  # what ended the run early
        self.warnings: list[str] = []
        self._methods: dict[str, MethodResult] = {}
        main, references = MAIN_SOURCE[folder.kind], {}
        for entry in folder.entries:
            plan, runs = entry.plan, {}
            for source in (PREDICTED, SIMULATED, REPLAYED):
                if (path := run_file(entry, source)).exists():
                    with reading(path):
                        runs[source] = MethodRun.read(path)
            if main not in runs:  # also a simulation that was interrupted: it has no logs, so "not run"
                with reading(entry.job.path):
                    runs[main] = read_measured(entry.job, plan, (states or {}).get(entry.name, {}))
            same_data = repr((entry.samples, plan.signal, plan.run, plan.faults, plan.method.guard, len(entry.sensors)))
            if same_data not in references:
                recording = entry.recording()
                naive = baselines.persistence(plan, recording) if recording else None
                steps = (plan.run.rounds or 0) * plan.run.samples_per_round
                coverage = [source.coverage(steps) for source in recording if main != PREDICTED]
                references[same_data] = naive, baselines.batch_fit(plan, recording), coverage
            naive, fit, coverage = references[same_data]
            method = MethodResult(entry, runs, main, naive, fit, folder.swept_values(entry), coverage)
            self._methods[entry.name] = method
            for run in runs.values():
                run.scored = plan.run.score_nodes
                mark_unstable(plan, run, method.fit)
        self.warnings += self.left_out_notes()

    def left_out_notes(self) -> list[str]:
        """Return a sentence on the sensors of which the error figures leave out a notable share of rows."""
        methods_by_note: dict[str, list[str]] = {}
        for name, method in self.items():
            sensors = zip(method.entry.sensors, method.coverage, strict=False)
            notable = sorted(
                ((share, sensor) for sensor, each in sensors if (share := each.notable_share)), reverse=True
            )
            named = [f"{percent(share)} of the rows of sensor {sensor}" for share, sensor in notable[:MOST_NAMED]]
            if len(notable) > MOST_NAMED:
                named.append(f"over 1% of those of {len(notable) - MOST_NAMED} more")
            if named:
                methods_by_note.setdefault(listed(named), []).append(name)
        return [
            f"The error figures{'' if len(names) == len(self) else ' of ' + listed(names)} leave out {note}, "
            "where an input is missing or a reading is impossible."
            for note, names in methods_by_note.items()
        ]

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        return cls(RunFolder(folder))

    def __getitem__(self, name: str) -> MethodResult:
        return self._methods[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._methods)

    def __len__(self) -> int:
        return len(self._methods)

    def __repr__(self) -> str:
        return f"<lmsnet {self.run_folder.kind} of {', '.join(self)}>"

    @cached_property
    def summary(self) -> dict[str, Any]:
        """A RunSummary, as in summary.json."""
        return dict(summarise_run(self))

    @cached_property
    def by_method(self) -> dict[str, list[MethodResult]]:
        """Each method's points of a sweep, or else itself."""
        points: dict[str, list[MethodResult]] = {}
        for method in self.values():
            points.setdefault(method.own_name, []).append(method)
        return points

    def only(self, names: Iterable[str]) -> Self:
        """With just these methods, or points of a sweep."""
        chosen = object.__new__(type(self))
        vars(chosen).update({key: value for key, value in vars(self).items() if key not in ("summary", "by_method")})
        chosen._methods, chosen._whole = {}, self  # whose files last as long as it does
        for name in names:
            require_choice("method", name, dict.fromkeys([*self.by_method, *self]))
            chosen._methods |= {method.name: method for method in self.by_method.get(name) or [self[name]]}
        return chosen

    @property
    def first(self) -> MethodResult:
        """Stands for all methods in what they share: the data, the signal and the run's settings."""
        return next(iter(self._methods.values()))

    @property
    def main_metric(self) -> str:
        """MSD where the true weights are known, else MSE."""
        return "msd" if all(method.has_truth for method in self.values()) else "mse"


def _interpolated(rounds: Array, known_rounds: Array, seconds: Array) -> Array:
    """Times are kept for the points of a figure alone. Round 0 is at 0, and the last pace goes on."""
    if len(seconds) < 2:
        return np.full(len(rounds), np.nan)
    end, pace = 2 * known_rounds[-1] - known_rounds[-2], seconds[-1] - seconds[-2]
    return np.interp(rounds, [min(0, known_rounds[0] - 0.5), *known_rounds, end], [0, *seconds, seconds[-1] + pace])


def run_file(entry: Entry, source: str) -> Path:
    return entry.job.path / f"{source}.npz"
