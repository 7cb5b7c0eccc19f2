"""The Python API. Every call blocks, and none touches an event loop, so all work in a notebook."""

import tempfile
import weakref
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from shutil import rmtree
from typing import TYPE_CHECKING, Any

from lmsnet.experiment.definition import Experiment
from lmsnet.workflows import tasks
from lmsnet.workflows.publishing import Result
from lmsnet_node.errors import BadInput, require

if TYPE_CHECKING:
    import networkx

Source = Experiment | str | PathLike[str] | None
Folder = str | PathLike[str] | None
Sweep = tuple[str, Sequence[Any]] | None


class RunFailed(RuntimeError):
    """A node crashed, or the disk is full. `result` holds what had been done by then."""

    def __init__(self, text: str, result: Result) -> None:
        super().__init__(text)
        self.result = result


def run(
    experiment: Source = None,
    *,
    graph: "networkx.Graph | None" = None,
    data: Any = None,
    out: Folder = None,
    hosts: Folder = None,
    report: bool = True,
) -> Result:
    """Run on real processes and sockets. The run folder is `out`, or a new one under runs/.

    `experiment` is an Experiment, a TOML file or an example's name. `graph` replaces its network, and
    `data` its files: either (u, d) with shapes (nodes, steps, taps) and (nodes, steps), or a list or dict
    with one series, one dict of columns or one (u, d) per sensor.
    """
    job = tasks.Task(_complete(experiment, graph, data), data, Path(out) if out else None, report)
    return _checked(job.run(hosts_file=Path(hosts) if hosts else None))


def simulate(
    experiment: Source = None,
    *,
    graph: "networkx.Graph | None" = None,
    data: Any = None,
    trials: int | None = None,
    sweep: Sweep = None,
    workers: int | None = None,
    scheduler: str | None = None,
    out: Folder = None,
    report: bool = True,
) -> Result:
    """Simulate in virtual time. `sweep` is (key, values). Files and a report are kept only if `out` is given."""
    complete = _complete(experiment, graph, data)
    complete = complete if trials is None else complete.set("run.trials", trials)
    return _kept_if_asked(
        out,
        lambda path: tasks.Task(complete, data, path, report and bool(out)).simulate(
            _listed(sweep), workers, scheduler
        ),
    )


def predict(
    experiment: Source = None,
    *,
    graph: "networkx.Graph | None" = None,
    data: Any = None,
    sweep: Sweep = None,
    best_step: bool = False,
    out: Folder = None,
    report: bool = True,
) -> Result:
    """Predict from theory. Where none applies, a method's status is "no theory" and its figures are None."""
    complete = _complete(experiment, graph, data)
    return _kept_if_asked(
        out, lambda path: tasks.Task(complete, data, path, report and bool(out)).predict(_listed(sweep), best_step)
    )


def load(folder: str | PathLike[str]) -> Result:
    """Open a run folder."""
    return Result.load(Path(folder))


def _listed(sweep: Sweep) -> tuple[str, list[Any]] | None:
    return sweep and (sweep[0], [value.tolist() if hasattr(value, "tolist") else value for value in sweep[1]])


def _complete(source: Source, graph: "networkx.Graph | None", data: Any) -> Experiment:
    experiment = source if isinstance(source, Experiment) else Experiment.load(source) if source else Experiment()
    if graph is None:
        return experiment
    require(not graph.is_directed(), "the graph is directed, and links work both ways; use graph.to_undirected()")
    has_data = data is not None or "data" in experiment.raw
    ids = {node: index for index, node in enumerate(sorted(graph))}
    # Named nodes are sensors of the data. Other labels, such as a grid's pairs, count in sorted order.
    ends = [[node if has_data and isinstance(node, str) else ids[node] for node in edge[:2]] for edge in graph.edges]
    return experiment.set("network.edges", ends).set("network.nodes", len(ids))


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
