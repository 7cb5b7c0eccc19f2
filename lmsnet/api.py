"""The Python API. Every call blocks, and none touches an event loop, so all work in a notebook."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from shutil import rmtree
from typing import Any

from lmsnet.experiment.definition import Experiment
from lmsnet.experiment.sweep import Sweep
from lmsnet.store.folder import RunFolder
from lmsnet.workflows import tasks
from lmsnet.workflows.progress import Progress
from lmsnet.workflows.publishing import Result
from lmsnet_node.errors import BadInput

Source = Experiment | str | PathLike[str] | None
Folder = str | PathLike[str] | None
Swept = Mapping[str, Iterable[Any]] | tuple[str, Iterable[Any]] | None


class RunFailed(RuntimeError):
    """A node crashed, or the disk is full. `result` holds what had been done by then."""

    def __init__(self, text: str, result: Result) -> None:
        super().__init__(text)
        self.result = result


def run(
    experiment: Source = None,
    *,
    graph: Any = None,
    data: Any = None,
    out: Folder = None,
    hosts: Folder = None,
    report: bool = True,
) -> Result:
    """Run on real processes and sockets. The run folder is `out`, or a new one under runs/.

    `experiment` is an Experiment, a TOML file or an example's name. `graph`, a networkx graph or an adjacency matrix,
    replaces its network. `data` replaces its files: either (u, d) or (u, d, truth), with shapes (nodes, steps, taps)
    and (nodes, steps), or a list or dict with one series, one dict of columns or one such tuple per sensor.
    """
    job = tasks.Task(_complete(experiment, graph, data), data, Path(out) if out else None, report)
    return _checked(job.run(hosts_file=Path(hosts) if hosts else None))


def simulate(
    experiment: Source = None,
    *,
    graph: Any = None,
    data: Any = None,
    trials: int | None = None,
    sweep: Swept = None,
    workers: int | None = None,
    scheduler: str | None = None,
    out: Folder = None,
    report: bool = True,
) -> Result:
    """Simulate in virtual time. `sweep` is {key: values}. Files and a report are kept only if `out` is given."""
    complete = _complete(experiment, graph, data)
    complete = complete if trials is None else complete.set("run.trials", trials)
    return _kept_if_asked(
        out,
        lambda path: tasks.Task(complete, data, path, report and bool(out)).simulate(Sweep(sweep), workers, scheduler),
    )


def predict(
    experiment: Source = None,
    *,
    graph: Any = None,
    data: Any = None,
    sweep: Swept = None,
    best_step: bool = False,
    out: Folder = None,
    report: bool = True,
) -> Result:
    """Predict from theory. Where none applies, a method's status is "no theory" and its figures are None."""
    complete = _complete(experiment, graph, data)
    return _kept_if_asked(
        out, lambda path: tasks.Task(complete, data, path, report and bool(out)).predict(Sweep(sweep), best_step)
    )


def replay(folder: str | PathLike[str], *, out: Folder = None, report: bool = True, trust: bool = False) -> Result:
    """Repeat a real run in the simulator. Its summary has the `largest_difference` from the saved weights."""
    source = RunFolder(Path(folder))
    return _kept_if_asked(out, lambda path: tasks.replay(source, (), path, Progress(), report and bool(out), trust))


def load(folder: str | PathLike[str]) -> Result:
    """Open a run folder."""
    return Result.load(Path(folder))


def _complete(source: Source, graph: Any, data: Any) -> Experiment:
    experiment = source if isinstance(source, Experiment) else Experiment.load(source) if source else Experiment()
    if graph is None:
        return experiment
    from lmsnet.experiment.graphs import with_graph  # networkx is slow to load

    return with_graph(experiment, graph, data is not None or "data" in experiment.raw)


def _kept_if_asked(out: Folder, work: Callable[[Path], Result]) -> Result:
    if out:
        return _checked(work(Path(out)))
    scratch = tempfile.mkdtemp(prefix="lmsnet-")
    try:
        result = _checked(work(Path(scratch)))
    except BaseException:
        rmtree(scratch)
        raise
    weakref.finalize(result, rmtree, scratch, ignore_errors=True)
    return result


def _checked(result: Result) -> Result:
    match result.problem:
        case {"kind": "interrupted"}:
            raise KeyboardInterrupt(f"the rounds so far are in {result.folder}")
        case {"kind": "refused", "text": text}:
            raise BadInput(text)
        case {"text": text}:
            raise RunFailed(text, result)
    return result
