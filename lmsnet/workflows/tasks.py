"""The commands' work, shared by the command line and the Python API.

What starts processes is imported where it is used, since it needs Linux, and `simulate` and `predict` do not.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lmsnet.engines.monte_carlo import require_bounded_time, simulate_all
from lmsnet.engines.replay.asynchronous import FreeReplay
from lmsnet.engines.replay.base import Replay
from lmsnet.engines.replay.lockstep import LockStepReplay
from lmsnet.engines.replay.sessions import read_sessions
from lmsnet.engines.replay.undisturbed import UndisturbedReplay, is_undisturbed
from lmsnet.experiment.definition import Experiment
from lmsnet.experiment.resolved import ResolvedExperiment, require_one_trial, resolve, slow_down
from lmsnet.experiment.sweep import Sweep
from lmsnet.results.predicted import THEORY_BESIDE_UP_TO, predicted_run
from lmsnet.results.result import PREDICTED, REPLAYED, SIMULATED, run_file
from lmsnet.store.folder import NOT_OWN, Entry, RunFolder
from lmsnet.store.trust import reading
from lmsnet.workflows.progress import Progress
from lmsnet.workflows.publishing import Result, publish
from lmsnet_coordinator.build import NetworkAssembly
from lmsnet_deploy.folder import CONTROL
from lmsnet_node import limits
from lmsnet_node.errors import require, require_choice, require_range
from lmsnet_node.graph import label
from lmsnet_node.plugins.loading import CODE, require_portable
from lmsnet_node.settings.method import protocols_that


@dataclass
class Task:
    """An experiment, and where its results and its progress go."""

    experiment: Experiment
    arrays: Any = None
    out: Path | None = None
    with_report: bool = True
    progress: Progress = field(default_factory=Progress)

    def _studies(self, sweep: Sweep, on_lan: bool = False) -> list[ResolvedExperiment]:
        studies = [resolve(variant, self.arrays, on_lan) for variant in sweep.variants(self.experiment)]
        for remark in dict.fromkeys(remark for resolved in studies for remark in resolved.remarks):
            self.progress.say(remark)
        return studies

    def prepare_run(self, kind: str = "run", hosts_file: Path | None = None, is_watched: bool = False) -> RunFolder:
        require(sys.platform == "linux", f"{kind} needs Linux; on this machine, use simulate or predict")
        from lmsnet.workflows.hosts_file import load_hosts, require_ready

        hosts = hosts_file and load_hosts(hosts_file)
        (resolved,) = self._studies(Sweep(), on_lan=bool(hosts))
        if is_watched:
            slow_down(resolved, self.progress.say)
        require_portable(name for plan in resolved.plans for name in plan.users_classes)
        if kind == "compare":
            _require_simulable(resolved)
        if hosts:
            for plan in resolved.plans:
                hosts.place(plan.members)
            require_ready(hosts)
        else:
            require(
                len(resolved.names) <= limits.LOCAL_NODES,
                f"{len(resolved.names)} processes are over the limit of {limits.LOCAL_NODES} for one machine; "
                "spread them with --hosts, or use lmsnet simulate",
            )
        return RunFolder.create(self.out, kind, [resolved], hosts=hosts)

    def run(self, kind: str = "run", hosts_file: Path | None = None) -> Result:
        return attend(self.prepare_run(kind, hosts_file), self.progress, self.with_report)

    def simulate(self, sweep: Sweep, workers: int | None = None, scheduler: str | None = None) -> Result:
        require_range("workers", workers, 1)
        studies = self._studies(sweep)
        for resolved in studies:
            _require_simulable(resolved)
        folder = RunFolder.create(self.out, "simulate", studies, sweep.points)
        problem = _simulate(folder, self.progress, workers, scheduler)
        if self.with_report:
            _predict_beside(folder)
        result = Result(folder)
        result.problem = problem
        return publish(result, self.with_report)

    def predict(self, sweep: Sweep, best_step: bool = False) -> Result:
        folder = RunFolder.create(self.out, "predict", self._studies(sweep), sweep.points)
        for entry in folder.entries:
            predicted_run(entry.plan, True, best_step).write(run_file(entry, PREDICTED))
        return publish(Result(folder), self.with_report)


def _require_simulable(resolved: ResolvedExperiment) -> None:
    require_one_trial(resolved)
    for plan in resolved.plans:
        require_bounded_time(plan)


def attend(folder: RunFolder, progress: Progress, with_report: bool) -> Result:
    from lmsnet.workflows.launch import Launch

    launch = Launch(folder, trust=True)
    with launch.attending():
        problem = launch.run_methods(progress)
        if folder.kind == "compare" and not problem:
            problem = _simulate(folder, progress)  # afterwards, so as not to disturb the measurement
        try:
            if folder.kind == "compare" or (with_report and not problem):
                _predict_beside(folder, most_nodes=limits.NODES if folder.kind == "compare" else THEORY_BESIDE_UP_TO)
            result = launch.gather()
            result.problem = problem
            return publish(result, with_report)
        except OSError as error:
            if problem and problem["kind"] == "disk":
                error.strerror = problem["text"]
            raise


def _simulate(
    folder: RunFolder, progress: Progress, workers: int | None = None, scheduler: str | None = None
) -> dict[str, str] | None:
    """Returns what ended it early, if anything did."""
    code = folder.path.absolute() / CODE
    alike: dict[str, list[Entry]] = {}  # a sweep may leave some methods as they are
    for entry in folder.entries:
        alike.setdefault(repr((entry.plan, entry.samples)), []).append(entry)
    tasks = [(entry.plan, code, entry.recording()) for entry, *_ in alike.values()]
    problem = None
    try:
        for entries, run in zip(alike.values(), simulate_all(tasks, progress.advance, workers, scheduler), strict=True):
            for entry in entries:
                run.write(run_file(entry, SIMULATED))
            for node, node_result in run.node_results.items():
                if node_result.status == "crashed" and not problem:
                    text = f"{entry.name}: {label(node)} crashed in round {node_result.round}:\n{node_result.reason}"
                    problem = {"kind": "crashed", "text": text}
    except KeyboardInterrupt:
        return {"kind": "interrupted", "text": "stopped by Ctrl-C; methods that were complete are kept"}
    finally:
        progress.clear()
    return problem


def _predict_beside(folder: RunFolder, most_nodes: int = THEORY_BESIDE_UP_TO) -> None:
    for entry in folder.entries:
        if len(entry.sensors) <= most_nodes:
            predicted_run(entry.plan).write(run_file(entry, PREDICTED))


def gather(folder: RunFolder, trust: bool) -> Result:
    """The result as it stands, with any logs that are still on hosts."""
    if not (folder.path / CONTROL).exists():
        return Result(folder)
    from lmsnet.workflows.launch import Launch

    return Launch(folder, trust).gather()


def replay(
    source: RunFolder, names: Sequence[str], out: Path | None, progress: Progress, with_report: bool, trust: bool
) -> Result:
    require(source.kind in ("run", "compare"), f"{source.path} comes from {source.kind}; replay needs a real run")
    measured = gather(source, trust)
    for warning in measured.warnings:
        progress.say(warning)
    for name in names:
        require_choice("method", name, measured)
    chosen = []
    for name in names or measured:
        protocol, status = measured[name].plan.method.protocol_class, measured[name].run.status
        if not protocol.is_replayable or status in ("not run", "running"):
            others = protocols_that(lambda each: not each.is_replayable)
            why = f"it is {status}" if protocol.is_replayable else f"no run of {others} can be replayed"
            progress.say(f"{name} is left out: {why}")
        else:
            chosen.append(measured[name])
    require(chosen, f"{source.path} holds no method that can be replayed")
    classes = sorted({name for method in chosen for name in method.plan.users_classes})
    require(
        trust or not classes or source.is_own(),
        f"replaying {source.path} would run {', '.join(classes)}, and {NOT_OWN}. Read its {CODE}/ folder and "
        "its plans; if you trust them, add --trust",
    )
    runs = []
    for method in chosen:
        entry, plan = method.entry, method.plan
        with reading(entry.job.path):
            sessions = [
                session for node in plan.layout.nodes for session in read_sessions(node, entry.job.member(node))
            ]
        if plan.method.is_async:
            kind: type[Replay] = FreeReplay
        else:
            kind = UndisturbedReplay if is_undisturbed(plan, sessions) else LockStepReplay
        again = kind(NetworkAssembly(plan, source.path / CODE), sessions, dict(enumerate(entry.recording())))
        runs.append(again.run(method.run))
    folder = source.derive(out, "replay", [method.name for method in chosen])
    for entry, run in zip(folder.entries, runs, strict=True):
        run.write(run_file(entry, REPLAYED))
    return publish(Result(folder), with_report)
